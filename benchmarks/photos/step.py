"""One training step of each of our methods on photos, against one of the host's ERM on the same backbone.

    python -m benchmarks.photos.step
    python -m benchmarks.photos.step --image-size 224 --precision bfloat16 --device cuda

It needs a linked DomainBed. Target: at most 1.15 times ERM's step. The methods take turns on one batch of
random pixels, so reading photos does not enter the ratio. Times are CPU seconds, or wall time on a GPU.
"""

import argparse
import statistics
import time

import torch
from domainbed import algorithms, hparams_registry

METHODS = ("ERM", "CGUBayes", "CGUBayesPlusPlus", "CMBRL", "CMBRLJoint")
N_CLASSES, N_DOMAINS = 7, 3
UNTIMED = 4


def clock(device: torch.device) -> float:
    if device.type == "cpu":
        return time.process_time()
    torch.cuda.synchronize(device)
    return time.perf_counter()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="resnet18.tv_in1k")
    parser.add_argument("--backbone-weights", default="", metavar="FILE")
    parser.add_argument("--image-size", type=int, default=96)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=7)
    parser.add_argument("--device", type=torch.device, default="cpu")
    given = vars(parser.parse_args())
    device = given.pop("device")
    n_steps, rows, shape = given.pop("steps"), given["batch_size"], (3, *[given["image_size"]] * 2)
    # Our methods' first steps are cheaper, and the judge's is dearer, so those are not timed.
    given |= {
        "steps": UNTIMED + n_steps + 1,
        "data_augmentation": False,
        "warm_up": 0.0,
        "collection_share": 0.01,
    }
    models = {
        name: getattr(algorithms, name)(
            shape, N_CLASSES, N_DOMAINS, hparams_registry.default_hparams(name, "PACS") | given
        ).to(device)
        for name in METHODS
    }
    batches = [
        (torch.randn(rows, *shape, device=device), torch.randint(N_CLASSES, (rows,), device=device))
        for _ in range(N_DOMAINS)
    ]
    seconds: dict[str, list[float]] = {name: [] for name in METHODS}
    for _ in range(UNTIMED + n_steps):
        for name, model in models.items():
            start = clock(device)
            model.update(batches)
            seconds[name].append(clock(device) - start)
    typical = {name: statistics.median(times[UNTIMED:]) for name, times in seconds.items()}
    for name, each in typical.items():
        print(f"{name:<17} {1000 * each:.1f} ms a step, {each / typical['ERM']:.2f} times ERM's")


if __name__ == "__main__":
    main()

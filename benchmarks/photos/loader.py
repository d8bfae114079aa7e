"""CPU time for a training picture, with DomainBed's loader and with the cache. It needs a linked DomainBed.

    python -m benchmarks.photos.loader data

Target: under 1 ms before a cached picture reaches the device.
"""

import argparse
import time
from collections.abc import Callable

import torch
from domainbed import datasets
from torch.utils.data import default_collate

from benchmarks.markdown import markdown
from cgu_domainbed.plugin.fast_loader import cache_domains, gathered

BATCH, BATCHES = 32, 20


def milliseconds(domains: list, collate: Callable) -> float:
    start = time.process_time()
    for domain in domains * (BATCHES // len(domains)):
        collate([domain[index][0] for index in torch.randint(len(domain), (BATCH,)).tolist()])
    return 1000 * (time.process_time() - start) / (BATCH * BATCHES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir")
    dataset = datasets.PACS(parser.parse_args().data_dir, [], hparams := {"data_augmentation": True})
    times = {"DomainBed's": milliseconds(dataset.datasets, default_collate)}
    cache_domains(dataset, hparams)
    times["`fast_loader`, before the device"] = milliseconds(dataset.datasets, gathered)
    milliseconds(dataset.datasets, default_collate)  # The device's first calls are slow.
    times["`fast_loader`, augmenting on the CPU"] = milliseconds(dataset.datasets, default_collate)
    print(markdown([["Loader", "CPU ms a picture"], *([name, f"{ms:.1f}"] for name, ms in times.items())]))


if __name__ == "__main__":
    main()

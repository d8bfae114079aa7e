"""CGU-Bayes on coloured MNIST with many, few or noisy rows, at several held-out colour flips."""

import argparse
import warnings
from typing import Any

import numpy as np

from benchmarks.suite.shortcuts import recoloured
from benchmarks.suite.split import stacked
from cgu_domainbed import CGUBayesClassifier
from cgu_domainbed.data.digits.coloured import arjovsky_domains
from cgu_domainbed.data.digits.mnist import Digits, read_mnist

FLIPS = (0.9, 0.5, 0.1)


def accuracies(digits: Digits, rows: int, pixel_noise: float, seed: int, oracle: bool) -> list[float]:
    """One for each flip. The oracle gets each digit in one grey channel, with as much noise a pixel."""
    *training, (x_test, y_test) = arjovsky_domains(digits, seed, (rows, rows, 10_000))
    (x, y, domain), rng = stacked(training), np.random.default_rng([seed, 1])

    def shown(images: np.ndarray) -> np.ndarray:
        images = images.sum(1, keepdims=True) if oracle else images
        return images + pixel_noise**0.5 * rng.standard_normal(images.shape, dtype=np.float32)

    settings: dict[str, Any] = {"cut": "none", "align": False} if oracle else {}
    model = CGUBayesClassifier(random_state=seed, verbose=False, **settings).fit(shown(x), y, domain)
    return [model.score(shown(recoloured(x_test, y_test, flip, rng)), y_test) for flip in FLIPS]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", default="data")
    parser.add_argument("--rows", type=int, default=25_000, help="training rows a domain")
    parser.add_argument("--pixel-noise", type=float, default=0.0, help="a variance")
    parser.add_argument("--seeds", type=int, nargs="+", default=[201, 202, 203, 204, 205])
    parser.add_argument("--oracle", action="store_true", help="train and test on grey digits")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    digits = read_mnist(args.data_dir)
    print(f"| Rows | Noise | Seed | {' | '.join(f'Flip {flip}' for flip in FLIPS)} |\n" + "|---" * 6 + "|")
    for seed in args.seeds:
        scores = accuracies(digits, args.rows, args.pixel_noise, seed, args.oracle)
        cells = " | ".join(f"{100 * score:.1f}" for score in scores)
        print(f"| {args.rows} | {args.pixel_noise} | {seed} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

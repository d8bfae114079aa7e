"""The default classifier on few or noisy coloured digits, scored on the reversed colours."""

import argparse
import warnings

import numpy as np

from benchmarks.markdown import markdown
from benchmarks.suite.command import SEEDS
from benchmarks.suite.split import stacked
from cgu_domainbed import CGUBayesClassifier
from cgu_domainbed.data.digits.coloured import arjovsky_domains
from cgu_domainbed.data.digits.mnist import Digits, read_mnist

CASES = [(500, 0), (2000, 1), (25_000, 1)]
"""Rows a domain, and the variance of the noise on each pixel."""


def accuracy(digits: Digits, rows: int, pixel_noise: float, seed: int) -> float:
    *training, (x_test, y_test) = arjovsky_domains(digits, seed, (rows, rows, 10_000))
    (x, y, domain), rng = stacked(training), np.random.default_rng([seed, 1])

    def noisy(images: np.ndarray) -> np.ndarray:
        return images + pixel_noise**0.5 * rng.standard_normal(images.shape, dtype=np.float32)

    model = CGUBayesClassifier(random_state=seed, verbose=False).fit(noisy(x), y, domain)
    return 100 * model.score(noisy(x_test), y_test)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", default="data")
    digits = read_mnist(parser.parse_args().data_dir)
    warnings.simplefilter("ignore")
    table = [["Rows a domain", "Noise variance", "Held-out accuracy by seed, %"]]
    for rows, noise in CASES:
        scores = (accuracy(digits, rows, noise, seed) for seed in SEEDS)
        table.append([f"{rows:,}", str(noise), ", ".join(f"{score:.1f}" for score in scores)])
    print(markdown(table))


if __name__ == "__main__":
    main()

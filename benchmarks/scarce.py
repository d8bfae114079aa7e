"""CGU-Bayes against staged CMBRL on coloured MNIST with few or noisy rows. Both get the same iVAE."""

import argparse
import warnings

import numpy as np
import torch

from cgu_domainbed.data.coloured_digits import arjovsky_domains
from cgu_domainbed.data.mnist import Digits, read_mnist
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.methods import CGUBayesLearner, CMBRLLearner
from cgu_domainbed.methods.learner import Problem
from cgu_domainbed.settings import Settings


def compare(digits: Digits, rows: int, pixel_noise: float, seed: int) -> list[float]:
    """Accuracy on the reversed domain of CGU-Bayes and of CMBRL, and the share of graphs with a cut."""
    *training, (x_test, y_test) = arjovsky_domains(digits, seed, (rows, rows, 10_000), pixel_noise)
    x, y = (np.concatenate(parts) for parts in zip(*training, strict=True))
    domain = np.arange(2 * rows) // rows
    problem = Problem(x.shape[1:], Categorical(2), 2)
    bayes, single = CGUBayesLearner(problem, Settings(), seed), CMBRLLearner(problem, Settings(), seed)
    single.reuse_first_stage(bayes.fit(x, y, domain))
    scores = []
    for learner in (bayes, single.fit(x, y, domain)):
        logits = torch.cat([learner.predict(part).parameters for part in torch.tensor(x_test).split(256)])
        scores.append(float((logits.argmax(1).numpy() == y_test).mean()))
    return [*scores, float(bayes.cuts.any(1).float().mean())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", default="data")
    parser.add_argument("--rows", type=int, default=2000, help="training rows a domain")
    parser.add_argument("--pixel-noise", type=float, default=0.0, help="a variance")
    parser.add_argument("--seeds", type=int, nargs="+", default=[30, 31, 32])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    digits = read_mnist(args.data_dir)
    print("| Rows | Noise | Seed | CGU-Bayes | CMBRL | Graphs with a cut |\n" + "|---" * 6 + "|")
    for seed in args.seeds:
        cells = " | ".join(
            f"{100 * value:.1f}" for value in compare(digits, args.rows, args.pixel_noise, seed)
        )
        print(f"| {args.rows} | {args.pixel_noise} | {seed} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

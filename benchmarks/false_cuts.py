"""How often something is cut from simulated tables that have no shortcut."""

import argparse
import warnings
from collections import Counter

import numpy as np

from benchmarks.markdown import markdown
from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.data.simulated.tables import simulate_table


def outcome(seed: int) -> tuple[str, str]:
    """A random table's kind of shift, and the judge's outcome on it."""
    rng = np.random.default_rng(seed)
    causes_shift, labels_shift = seed % 2, seed // 2 % 2
    n_domains, classes = int(rng.integers(2, 6)), [None, None, 2, 2, 3][rng.integers(5)]
    table = simulate_table(
        seed,
        [[rng.uniform(0.5, 2)] * n_domains] * (rng.random() < 0.3),  # A stable child of y.
        n_domains=n_domains,
        rows=int(rng.choice([200, 500, 2000])),
        n_classes=classes,
        mixed=rng.random() < 0.3,
        nonlinear=rng.random() < 0.3,
        cause_shift=causes_shift * rng.uniform(0.3, 1),
        label_shift=labels_shift * rng.uniform(0.3, 1),
    )
    # The heads come after the decision, so they need no training here.
    kind = CGUBayesClassifier if classes else CGUBayesRegressor
    model = kind(random_state=seed, verbose=False, head_steps=1, refine_heads=False)
    found = model.fit(table.x, table.y, domains=table.domain).findings_["outcome"]
    return ("nothing", "causes", "labels", "causes and labels")[seed % 4], found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=50100)
    parser.add_argument("--tables", type=int, default=200)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    counts = Counter(map(outcome, range(args.first_seed, args.first_seed + args.tables)))
    outcomes = ("stable", "unmended", "undecided", "cut")
    shifts = dict.fromkeys(shift for shift, _ in counts)
    rows = ([shift.capitalize(), *(counts[shift, each] for each in outcomes)] for shift in shifts)
    print(markdown([["What shifts", *(f"`{each}`" for each in outcomes)], *rows]))


if __name__ == "__main__":
    main()

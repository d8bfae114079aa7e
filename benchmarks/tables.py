"""CGU-Bayes on simulated tables with known graphs, against an oracle on the true causes and against ERM.

The last domain is held out. The oracle and ERM are scikit-learn MLPs, stopped early on training rows.
"""

import argparse
import re
import time
import warnings

import numpy as np
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.data.simulated.tables import simulate_table

STRONG, WEAK = (2.0, 1.0, -2.0), (0.6, 0.3, -0.6)
SEVERAL = (STRONG, (0.5, 1.2, -1.0), (1.0, 0.5, -1.0))
SCENARIOS = {
    "one strong": {"shortcuts": [STRONG]},
    "one weak": {"shortcuts": [WEAK]},
    "one near-perfect": {"shortcuts": [(5.0, 3.0, -4.0)]},
    "several": {"shortcuts": SEVERAL},
    "several weak": {"shortcuts": [WEAK, (0.2, 0.6, -0.5), (0.7, 0.3, -0.5)]},
    "one, rotated": {"shortcuts": [STRONG], "mixed": True},
    "two two-valued, rotated": {
        "shortcuts": [(1.3, 0.8, -1.3), (0.5, 1.0, -1.0)],
        "two_valued": True,
        "mixed": True,
    },
    "two, rotated, 3 domains": {
        "shortcuts": [(2, 1, 1.5, -2), (1, 1, 0.2, -1)],
        "n_domains": 4,
        "mixed": True,
    },
    "one, nonlinear causes": {"shortcuts": [STRONG], "nonlinear": True},
    "one, shifting causes": {"shortcuts": [STRONG], "cause_shift": 1.0},
    "one, label shift": {"shortcuts": [STRONG], "label_shift": 0.5},
    "none": {"shortcuts": []},
    "none, stable child": {"shortcuts": [(1.0, 1.0, 1.0)]},
    "none, nonlinear causes": {"shortcuts": [], "nonlinear": True},
    "none, shifting causes": {"shortcuts": [], "cause_shift": 1.0},
    "none, shifting, rotated": {"shortcuts": [], "cause_shift": 1.0, "mixed": True, "nonlinear": True},
    "none, label shift": {"shortcuts": [], "label_shift": 0.5},
}


def compare(scenario: dict, classes: int | None, rows: int, seed: int) -> tuple[list[float], dict]:
    """Held-out scores of CGU-Bayes, the oracle and ERM, and what CGU-Bayes found."""
    table = simulate_table(seed, n_classes=classes, rows=max(rows, 5000), **scenario)
    test = table.domain == table.domain.max()
    train = ~test & (np.arange(len(test)) % max(rows, 5000) < rows)
    ours = (CGUBayesClassifier if classes else CGUBayesRegressor)(random_state=seed, verbose=False)
    ours.fit(table.x[train], table.y[train], domains=table.domain[train])
    scores = [ours.score(table.x[test], table.y[test])]
    for x in (table.causes, table.x):
        network = (MLPClassifier if classes else MLPRegressor)(
            hidden_layer_sizes=(64,), learning_rate_init=0.005, early_stopping=True, random_state=seed
        )
        scores.append(
            make_pipeline(StandardScaler(), network)
            .fit(x[train], table.y[train])
            .score(x[test], table.y[test])
        )
    return scores, ours.findings_


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=2, help="0 for regression")
    parser.add_argument("--rows", type=int, default=2000, help="training rows a domain")
    parser.add_argument("--seeds", type=int, nargs="+", default=[300, 301])
    parser.add_argument("--only", default="", help="run the scenarios whose name matches this pattern")
    parser.add_argument("--findings", action="store_true", help="print what each fit found")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        "| Shortcuts | CGU-Bayes | Oracle | ERM | Worst gap | Runs with a cut | CPU s |\n" + "|---" * 7 + "|"
    )
    for name, scenario in SCENARIOS.items():
        if not re.search(args.only, name):
            continue
        start = time.process_time()
        runs = [compare(scenario, args.classes or None, args.rows, seed) for seed in args.seeds]
        scores = np.array([run[0] for run in runs])
        gap = (scores[:, 0] - scores[:, 2 if name.startswith("none") else 1]).min()
        cuts = sum(found["outcome"] == "cut" for _, found in runs)
        cells = " | ".join(f"{value:.3f}" for value in (*scores.mean(0), gap))
        print(f"| {name} | {cells} | {cuts} | {(time.process_time() - start) / len(runs):.0f} |", flush=True)
        for _, found in runs if args.findings else []:
            print("   ", found["outcome"], found["views"])


if __name__ == "__main__":
    main()

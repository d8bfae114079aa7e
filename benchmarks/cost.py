"""Default fits: CPU seconds, their ratio to boosting, rows a second and memory."""

import argparse
import resource
import time
import warnings
from collections.abc import Callable

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from benchmarks.markdown import markdown
from benchmarks.suite.split import stacked
from cgu_domainbed import CGUBayesClassifier
from cgu_domainbed.data.digits.coloured import arjovsky_domains
from cgu_domainbed.data.digits.mnist import read_mnist
from cgu_domainbed.data.simulated.tables import simulate_table


def table(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Two domains with a shortcut, so that the whole search runs."""
    simulated = simulate_table(0, [(2, 1)], n_domains=2, rows=rows // 2, n_noise=columns - 5)
    return simulated.x, simulated.y, simulated.domain


def features(classes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """20,000 rows of 512 features in five domains, each of which moves the classes its own way."""
    rng = np.random.default_rng(0)
    y, domain = rng.integers(classes, size=20_000), rng.integers(5, size=20_000)
    means = 0.2 * rng.normal(size=(classes, 512)) + 0.1 * rng.normal(size=(5, classes, 512))
    return (means[domain, y] + rng.normal(size=(20_000, 512))).astype(np.float32), y, domain


def digits(data_dir: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return stacked(arjovsky_domains(read_mnist(data_dir), 0)[:2])


CASES = {
    "10,000 rows, 10 columns": lambda: table(10_000, 10),
    "100,000 rows, 10 columns": lambda: table(100_000, 10),
    "10,000 rows, 300 columns": lambda: table(10_000, 300),
    "20,000 rows, 512 columns, 35 classes": lambda: features(35),
}


def seconds(work: Callable[..., object], *data: np.ndarray) -> float:
    start = time.process_time()
    work(*data)
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the cases whose name holds this")
    parser.add_argument("--data-dir", default="data", help="where MNIST is")
    args = parser.parse_args()
    cases = CASES | {"50,000 coloured digits": lambda: digits(args.data_dir)}
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    CGUBayesClassifier(verbose=False).fit(*table(200, 6))  # Imports and compiles.
    HistGradientBoostingClassifier().fit(*table(200, 6)[:2])
    rows = [["Data", "Fit, s", "Times boosting's", "Rows predicted a second", "Peak memory so far, GB"]]
    for name in (name for name in cases if args.only in name):
        (x, y, domain), model = cases[name](), CGUBayesClassifier(random_state=0, verbose=False)
        fit, speed = seconds(model.fit, x, y, domain), len(x) / seconds(model.predict, x)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
        # Boosting grows a tree for each class, which would take long to little purpose.
        is_compared = y.max() == 1 and x.ndim == 2
        ratio = f"{fit / seconds(HistGradientBoostingClassifier().fit, x, y):.0f}" if is_compared else "–"
        rows.append([name, f"{fit:.0f}", ratio, f"{round(speed, -2):,.0f}", f"{peak:.1f}"])
    print(markdown(rows))


if __name__ == "__main__":
    main()

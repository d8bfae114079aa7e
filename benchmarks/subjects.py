"""Simulated patients with ten rows each: how 90% intervals cover new patients at the training sites."""

import argparse
import warnings

import numpy as np
import pandas as pd

from benchmarks.markdown import markdown
from cgu_domainbed import CGUBayesRegressor


def visits(n_patients: int, rng: np.random.Generator) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The dose and one of five fixed traits are causes. Half of y's variance is the patient's own level."""
    patient = np.arange(10 * n_patients) // 10
    x = pd.DataFrame(rng.normal(size=(n_patients, 5))[patient]).add_prefix("trait")
    x["dose"] = rng.normal(size=len(x))
    y = x["trait0"] + x["dose"] + 1.5 * rng.normal(size=n_patients)[patient] + 0.3 * rng.normal(size=len(x))
    return x.assign(patient=patient), y.to_numpy(), patient % 3


def measure(n_patients: int, groups: bool | None, seed: int) -> dict[str, float]:
    rng = np.random.default_rng(seed)
    (x, y, site), (x_new, y_new, _) = visits(n_patients, rng), visits(1000, rng)
    inputs = x if groups is None else x.drop(columns="patient")
    model = CGUBayesRegressor(random_state=seed, verbose=False).fit(inputs, y, site, groups)
    figures = {"R²": model.score(x_new, y_new), "Fits with a cut": 100 * float(model.cuts_.any(axis=None))}
    for name, new_domain in {"Default cover": None, "With `new_domain=False`": False}.items():
        lower, upper = model.predict_interval(x_new, new_domain=new_domain)
        figures[name] = 100 * np.mean((lower <= y_new) & (y_new <= upper))
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(501, 511))
    seeds = parser.parse_args().seeds
    warnings.simplefilter("ignore")
    rows = []
    for n_patients in (45, 150):
        for label, groups in {"By patient": None, "As independent": False}.items():
            means = pd.DataFrame(measure(n_patients, groups, seed) for seed in seeds).mean()
            rows.append([n_patients, label, f"{means.iloc[0]:.2f}", *(f"{x:.0f}%" for x in means.iloc[1:])])
    print(markdown([["Patients", "Rows are taken", *means.index], *rows]))


if __name__ == "__main__":
    main()

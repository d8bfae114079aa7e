"""Each domain held out in turn: relative MSE, interval coverage, and rejection.

`seoul FILE` trains on the bike rentals by season. `blt DIR` reads the models of sweeps/blt-synthetic.toml,
whose ERM rows `cgu report DIR` gives.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from cgu_domainbed import CGUBayesRegressor, load
from cgu_domainbed.data.blt.synthetic import simulate_blt
from cgu_domainbed.data.tables import read_table
from cgu_domainbed.methods.erm import ERMLearner
from cgu_domainbed.settings import BaseSettings

Split = tuple[np.ndarray | pd.DataFrame, np.ndarray]


def relative_mse(predicted: np.ndarray, y: np.ndarray) -> float:
    return 100 * np.square(predicted - y).sum() / np.square(y).sum()


def measure(model: CGUBayesRegressor, in_domain: Split, held_out: Split) -> dict[str, float]:
    x, y = held_out
    predicted, order = model.predict(x), model.uncertainty(x).total.argsort()
    figures = {"CGU-Bayes": relative_mse(predicted, y)}
    for share in (5, 10, 15):
        kept = order[: len(y) * (100 - share) // 100]
        figures[f"{share}% rejected"] = relative_mse(predicted[kept], y[kept])
    for name, (inputs, targets) in (("In-domain cover", in_domain), ("Held-out cover", held_out)):
        lower, upper = model.predict_interval(inputs, 0.9, new_domain=False)
        figures[name] = 100 * np.mean((lower <= targets) & (targets <= upper))
    lower, upper = model.predict_interval(x, 0.9)
    figures["New-domain cover"] = 100 * np.mean((lower <= y) & (y <= upper))
    figures["New-domain width"] = np.mean(upper - lower)
    return figures


def seoul(path: Path, seeds: list[int]) -> Iterator[dict]:
    table = read_table(path)
    y, season = table.pop("RentedBikeCount").to_numpy(float), table.pop("Season").to_numpy(str)
    for seed in seeds:
        is_spare = np.random.default_rng(seed).random(len(y)) < 0.2
        for name in np.unique(season):
            test = season == name
            train, spare = ~test & ~is_spare, ~test & is_spare
            model = CGUBayesRegressor(random_state=seed, verbose=False).fit(
                table[train], y[train], season[train]
            )
            x, domain = model.encoder_.transform(table), np.unique(season[train], return_inverse=True)[1]
            erm = ERMLearner(model.learner_.problem, BaseSettings(steps=1500), seed).fit(
                x[train], y[train], domain
            )
            baseline = relative_mse(erm.predict(torch.tensor(x[test])).parameters[:, 0].numpy(), y[test])
            figures = measure(model, (table[spare], y[spare]), (table[test], y[test]))
            yield {"Held out": name, "ERM": baseline, **figures, "Cut": float(model.cuts_.any(axis=None))}


def blt(folder: Path) -> Iterator[dict]:
    from domainbed.datasets import BLTSynthetic
    from domainbed.lib import misc

    from cgu_domainbed.plugin.datasets.tissue import Frames

    for path in sorted(folder.glob("*_CGUBayes_*/model.pkl")):
        model = load(path)
        job = model.metadata_["args"]
        data, (held_out,) = simulate_blt(seed=job["trial_seed"]), job["test_envs"]
        spare, test = [], []
        for index, (images, y) in enumerate(zip(data.images, data.stresses, strict=True)):
            count, seed = int(len(y) * job["holdout_fraction"]), misc.seed_hash(job["trial_seed"], index)
            out, kept = misc.split_dataset(y, count, seed)
            rows, parts = (kept.keys, test) if index == held_out else (out.keys, spare)
            parts.append((Frames(images)[rows].numpy(), y[rows]))
        splits = [tuple(map(np.concatenate, zip(*parts, strict=True))) for parts in (spare, test)]
        figures = measure(model, *splits)
        yield {
            "Held out": BLTSynthetic.ENVIRONMENTS[held_out],
            **figures,
            "Cut": float(model.cuts_.any(axis=None)),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", choices=["seoul", "blt"])
    parser.add_argument("path", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11], help="for seoul")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    runs = pd.DataFrame(seoul(args.path, args.seeds) if args.data == "seoul" else blt(args.path))
    table = runs.groupby("Held out").mean()
    table.loc["Mean"] = table.mean()
    print(table.round(2).to_string())


if __name__ == "__main__":
    main()

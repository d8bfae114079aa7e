"""Problems with a known shortcut. Each comes with a reference model that is told what it is."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.colors import hsv_to_rgb
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from benchmarks.suite.models import flat, linear_model, plain_error
from benchmarks.suite.split import Split, stacked
from cgu_domainbed.data.digits.coloured import arjovsky_domains
from cgu_domainbed.data.digits.mnist import read_mnist
from cgu_domainbed.data.photos.frozen import frozen_features
from cgu_domainbed.data.simulated.linear_unit_tests import EXAMPLES, WIDTH, linear_unit_test
from cgu_domainbed.settings import FROZEN_SETTINGS


def light_tunnel(rows: int, folder: Path, seed: int) -> Split:
    """The reference is boosting on the stable columns."""
    train, test = (pd.read_csv(folder / "light_tunnel" / f"{part}.csv") for part in ("train", "test"))
    train = train.groupby("E").sample(rows, random_state=seed)
    names = train.columns.drop(["Y", "E"])
    sites = [(site[names], site["Y"].to_numpy()) for _, site in test.groupby("E")]
    split = Split(train[names], train["Y"].to_numpy(), train["E"].to_numpy(), sites, has_classes=True)

    def reference(seed: int) -> float:
        model = HistGradientBoostingClassifier(random_state=seed)
        return plain_error(split, model, lambda x: x.drop(columns=["ir_3", "vis_3"]))

    return replace(split, reference=reference)


def linear_example(example: str, n_environments: int, folder: Path, seed: int) -> Split:
    """The reference is a linear model on the invariant inputs."""
    problem = linear_unit_test(example, seed, n_environments, rows=3000)
    tests = [stacked(problem.shuffled)[:2]]
    split = Split(*stacked(problem.training), tests, has_classes=example[0] != "1", squared=True)
    invariant = problem.unmixing[:, :WIDTH]
    return replace(
        split, reference=lambda _: plain_error(split, linear_model(split), lambda x: x @ invariant)
    )


def _with_grey_reference(split: Split) -> Split:
    def reference(seed: int) -> float:
        model = MLPClassifier((256,), early_stopping=True, random_state=seed)
        return plain_error(split, model, lambda x: flat(x.max(1)))

    return replace(split, reference=reference)


def two_colours(rows: int, folder: Path, seed: int) -> Split:
    """CMNISTArjovsky, scored on the reversed domain."""
    *training, test = arjovsky_domains(read_mnist(folder), seed, (rows, rows, 10_000))
    return _with_grey_reference(Split(*stacked(training), [test], has_classes=True))


def recoloured(x: np.ndarray, y: np.ndarray, flip: float, rng: np.random.Generator) -> np.ndarray:
    """Digits in two colours, coloured again so that the colour contradicts y with the chance `flip`."""
    is_red = y.astype(bool) ^ (rng.random(len(y)) < flip)
    return np.stack([is_red, ~is_red], 1)[:, :, None, None] * x.sum(1, keepdims=True)


def ten_colours(folder: Path, seed: int) -> Split:
    """Each digit has its own tint in most rows, and else a random one; held out, always a random one."""
    rng = np.random.default_rng(seed)
    images, values = read_mnist(folder)
    palette = hsv_to_rgb([(hue / 10, 1, 1) for hue in rng.permutation(10)]).astype(np.float32)
    domains = []
    for rows, share in zip(
        rng.permutation(len(values))[:40_000].reshape(4, -1), (1, 0.99, 0.95, 0), strict=True
    ):
        tint = np.where(rng.random(len(rows)) < share, values[rows], rng.integers(10, size=len(rows)))
        domains.append((palette[tint][:, :, None, None] * images[rows, None, ::2, ::2] / 255, values[rows]))
    return _with_grey_reference(Split(*stacked(domains[:3]), domains[3:], has_classes=True))


def photo_style(folder: Path, seed: int, rows: int = 1300, agreement: float = 0.05) -> Split:
    """Frozen PACS features, where being drawn goes with the label. The reference balances the groups."""
    data, rng = frozen_features(folder / "PACS", "resnet18.a1_in1k"), np.random.default_rng(seed)
    x, kind, style = stacked(list(zip(data.features, data.labels, strict=True)))
    kind, is_drawn = (
        np.array(data.classes)[kind],
        np.isin(np.array(data.domains)[style], ["sketch", "cartoon"]),
    )
    y = np.isin(kind, ["dog", "giraffe", "guitar"]).astype(int)
    group = np.where(kind == "person", -1, 2 * y + is_drawn)
    pools = [list(rng.permutation(np.flatnonzero(group == each))) for each in range(4)]

    def draw(count: int, share: float) -> np.ndarray:
        label = rng.integers(2, size=count)
        drawn = label ^ (rng.random(count) >= share)
        return np.array([pools[each].pop() for each in 2 * label + drawn])

    first, second, test = draw(1300, 0.98), draw(1300, 0.85), draw(rows, agreement)
    training = stacked([(x[part], y[part]) for part in (first, second)])
    split = Split(*training, [(x[test], y[test])], has_classes=True, settings=FROZEN_SETTINGS)

    def reference(seed: int) -> float:
        groups = group[np.concatenate([first, second])]
        weights = len(groups) / 4 / np.bincount(groups)[groups]
        return split.error(LogisticRegression(C=0.1, max_iter=500).fit(split.x, split.y, weights).predict)

    return replace(split, reference=reference)


PROBLEMS = {
    **{f"Light tunnel, {rows:,} rows": partial(light_tunnel, rows) for rows in (200, 2000)},
    **{f"Example {example}": partial(linear_example, example, 3) for example in EXAMPLES},
    "Example 3s, six environments": partial(linear_example, "3s", 6),
    **{f"Two colours, {rows:,} rows": partial(two_colours, rows) for rows in (2000, 25_000)},
    "Ten colours": ten_colours,
    "Photo style": photo_style,
}

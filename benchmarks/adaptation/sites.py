"""Each problem's training rows, and the named sites that a model is adapted to."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.suite import ordinary, shortcuts
from benchmarks.suite.split import Split, stacked
from cgu_domainbed.data.digits.coloured import arjovsky_domains
from cgu_domainbed.data.digits.mnist import read_mnist

Sites = dict[str, tuple[Any, np.ndarray]]
Problem = Callable[[Path, int], tuple[Split, Sites]]
FLIPS = [round(0.1 * tenths, 1) for tenths in range(11)]
REVERSED_DIGITS = "Two colours, 25,000 rows"


def held_out(problem: Any, folder: Path, seed: int) -> tuple[Split, Sites]:
    split = problem(folder, seed)
    return split, {"held out": split.tests[0]}


def light_tunnel(problem: Any, folder: Path, seed: int) -> tuple[Split, Sites]:
    """Its five test sites, and the first with the shortcut's columns shuffled among the rows."""
    split = problem(folder, seed)
    (x, y), names = split.tests[0], ["ir_3", "vis_3"]
    noise = x.copy()
    noise[names] = np.random.default_rng(seed).permutation(x[names].to_numpy())
    return split, {f"site {number}": site for number, site in enumerate(split.tests)} | {"noise": (noise, y)}


def two_colours(problem: Any, flips: list[float], folder: Path, seed: int) -> tuple[Split, Sites]:
    """The reversed domain, and its digits coloured again at other flips."""
    split, rng = problem(folder, seed), np.random.default_rng([seed, 1])
    x, y = split.tests[0]
    flipped = {f"flip {flip}": (shortcuts.recoloured(x, y, flip, rng), y) for flip in flips}
    return split, {"held out": (x, y)} | flipped


def digits_without(domain: int, folder: Path, seed: int) -> Split:
    """CMNISTArjovsky with one of its first two domains held out."""
    domains = arjovsky_domains(read_mnist(folder), seed)
    x, y = domains.pop(domain)
    return Split(*stacked(domains), [(x[:10_000], y[:10_000])], has_classes=True)


def photo_style(folder: Path, seed: int) -> tuple[Split, Sites]:
    split, noise = (
        shortcuts.photo_style(folder, seed),
        shortcuts.photo_style(folder, seed, 400, agreement=0.5),
    )
    return split, {"held out": split.tests[0], "noise": noise.tests[0]}


def _with_sites(name: str, problem: Any) -> Problem:
    if name.startswith("Light tunnel"):
        return partial(light_tunnel, problem)
    if name.startswith("Two colours"):
        return partial(two_colours, problem, FLIPS if name == REVERSED_DIGITS else [0.5])
    return photo_style if name == "Photo style" else partial(held_out, problem)


PROBLEMS: dict[str, Problem] = {
    **{name: _with_sites(name, problem) for name, problem in shortcuts.PROBLEMS.items()},
    **{
        f"Two colours, {name} held out": partial(held_out, partial(digits_without, domain))
        for domain, name in enumerate(("+90%", "+80%"))
    },
    **{name: partial(held_out, problem) for name, problem in ordinary.PROBLEMS.items()},
}

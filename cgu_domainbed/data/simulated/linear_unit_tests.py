"""The linear unit tests for invariance discovery of Aubin et al. (2021, arXiv:2102.10867). Simulated."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import ortho_group

from cgu_domainbed.errors import InputError, suggest

EXAMPLES = ("1", "1s", "2", "2s", "3", "3s")
WIDTH = 5  # Invariant inputs, and as many spurious ones.

Sample = tuple[np.ndarray, np.ndarray]
# From an environment and a number of rows to the invariant inputs, the spurious ones and the target.
Mechanism = Callable[[int, int], tuple[np.ndarray, np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class LinearProblem:
    training: list[Sample]
    """(x, y) for each environment."""
    shuffled: list[Sample]
    """Fresh rows of each environment, whose spurious inputs are permuted among the rows."""
    unmixing: np.ndarray
    """`x @ unmixing` holds the invariant inputs, then the spurious ones."""


def linear_unit_test(example: str, seed: int, n_environments: int = 3, rows: int = 10_000) -> LinearProblem:
    """A random problem of one of `EXAMPLES`. Example 1 is a regression, and "s" rotates the inputs."""
    if example not in EXAMPLES:
        raise InputError(f"There is no linear unit test {example!r}. {suggest(str(example), EXAMPLES)}")
    rng = np.random.default_rng(seed)
    family = {"1": _causes_and_effects, "2": _cows_and_camels, "3": _small_margin}[example[0]]
    mechanism = family(rng, n_environments)
    rotation = ortho_group.rvs(2 * WIDTH, random_state=rng)
    mixing = rotation if example.endswith("s") else np.eye(2 * WIDTH)

    def sample(environment: int, shuffle: bool) -> Sample:
        invariant, spurious, y = mechanism(environment, rows)
        return np.hstack([invariant, rng.permutation(spurious) if shuffle else spurious]) @ mixing, y

    training, shuffled = ([sample(each, flag) for each in range(n_environments)] for flag in (False, True))
    return LinearProblem(training, shuffled, mixing.T)


def _causes_and_effects(rng: np.random.Generator, count: int) -> Mechanism:
    """The causes and the target's noise grow with the environment; the effects' noise does not."""
    spreads = np.concatenate([[0.1, 1.5, 2.0], 10 ** rng.uniform(-2, 1, count)])
    forward, onward = rng.normal(size=(2, WIDTH, WIDTH)) / WIDTH

    def draw(environment: int, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        causes, noise = spreads[environment] * rng.normal(size=(2, rows, WIDTH))
        parts = causes @ forward + noise
        return causes, parts @ onward + rng.normal(size=(rows, WIDTH)), parts.sum(1)

    return draw


def _cows_and_camels(rng: np.random.Generator, count: int) -> Mechanism:
    """A faint animal decides the class, before a plain background that nearly always goes with it."""
    agreements = np.concatenate([[0.95, 0.97, 0.99], rng.uniform(0.9, 1, count)])
    cow_shares = np.concatenate([[0.3, 0.5, 0.7], rng.uniform(0.3, 0.7, count)])

    def draw(environment: int, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        kind = np.where(rng.random((rows, 1)) < cow_shares[environment], 1, -1)
        scene = np.where(rng.random((rows, 1)) < agreements[environment], kind, -kind)
        animal, background = rng.normal([kind, scene], 0.1**0.5, (2, rows, WIDTH))
        return animal / 100, background, (animal.sum(1) > 0).astype(np.int64)

    return draw


def _small_margin(rng: np.random.Generator, count: int) -> Mechanism:
    """The classes lie a little apart along a fixed direction, and far apart along each environment's own."""
    directions = rng.normal(size=(count, WIDTH))

    def draw(environment: int, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        y = rng.permutation(rows) % 2
        side = 1 - 2 * y[:, None]
        invariant, spurious = 0.1 * rng.normal(size=(2, rows, WIDTH))
        return invariant + 0.1 * side, spurious + side * directions[environment], y

    return draw

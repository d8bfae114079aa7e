"""Simulated tables whose graph is known: causes → y → shortcuts ← domain."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import ortho_group


@dataclass(frozen=True)
class SimulatedTable:
    x: np.ndarray
    y: np.ndarray
    domain: np.ndarray
    causes: np.ndarray
    """The true causes, for an oracle. Unless mixed they are the first columns of x, then the shortcuts."""


def simulate_table(
    seed: int,
    shortcuts: Sequence[Sequence[float]] = ((2.0, 1.0, -2.0),),
    *,
    n_domains: int = 3,
    rows: int = 2000,
    n_classes: int | None = 2,
    n_causes: int = 4,
    n_noise: int = 4,
    two_valued: bool = False,
    mixed: bool = False,
    nonlinear: bool = False,
    cause_shift: float = 0.0,
    label_shift: float = 0.0,
) -> SimulatedTable:
    """`rows` rows a domain. Each shortcut is its strength in that domain times a code of y, plus unit noise.

    `n_classes=None` gives a continuous target. `two_valued` keeps only each shortcut's sign, and `mixed`
    rotates all the columns. `cause_shift` moves and widens the causes from domain to domain, and
    `label_shift` thins out the low targets.
    """
    rng = np.random.default_rng(seed)
    shape = n_causes, n_classes or 1
    weights = rng.uniform(0.6, 1.4, shape) * rng.choice([-1, 1], shape)
    if n_classes == 2:
        weights[:, 0] = -weights[:, 1]
    movement = rng.normal(size=n_causes)
    codes = np.array([rng.permutation(np.linspace(-1, 1, n_classes or 2)) for _ in shortcuts])
    parts = []
    for domain in range(n_domains):
        spread = 1 + cause_shift * domain / 2 * (np.arange(n_causes) % 2)
        causes = spread * rng.normal(size=(20 * rows, n_causes)) + cause_shift * domain * movement / 2
        effects = causes.copy()
        if nonlinear:
            effects[:, 0] = 1.5 * np.abs(causes[:, 0]) - 1.2
            effects[:, 1] = np.tanh(causes[:, 1] * causes[:, 2]) * 2
        scores = effects @ weights / n_causes**0.5
        if n_classes:
            y = (1.5 * scores + rng.gumbel(size=scores.shape)).argmax(1)
        else:
            y = scores[:, 0] + 0.6 * rng.normal(size=len(scores))
        chances = np.exp(label_shift * domain * (y > y.mean()))
        kept = rng.choice(len(y), rows, replace=False, p=chances / chances.sum())
        causes, y = causes[kept], y[kept]
        signals = [
            strengths[domain] * (code[y] if n_classes else y) + rng.normal(size=rows)
            for strengths, code in zip(shortcuts, codes, strict=True)
        ]
        signals = [np.sign(signal) if two_valued else signal for signal in signals]
        x = np.column_stack([causes, *signals, rng.normal(size=(rows, n_noise))])
        parts.append((x, y, np.full(rows, domain), causes))
    x, y, domains, causes = map(np.concatenate, zip(*parts, strict=True))
    rotated = x @ ortho_group.rvs(x.shape[1], random_state=rng) if mixed else x
    return SimulatedTable(rotated, y, domains, causes)

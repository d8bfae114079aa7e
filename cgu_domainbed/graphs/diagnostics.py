"""How well independent runs agree, and how many independent draws they are worth."""

import numpy as np


def disagreement(runs: np.ndarray) -> float:
    """The largest standard error of an edge's probability, judged by the spread between runs.

    `runs` is (runs, draws, d, d), or (runs, draws, d) for the nodes of a blanket.
    """
    marginals = runs.mean(axis=1)
    return float(marginals.std(axis=0, ddof=1).max() / np.sqrt(len(runs)))


def effective_sample_size(traces: np.ndarray) -> float:
    """The multi-chain estimate for a scalar (chains, draws), cut by Geyer's initial positive sequence.

    Chains that settle at different levels count as about one draw each.
    """
    chains, n = traces.shape
    centred = traces - traces.mean(axis=1, keepdims=True)
    variance = centred.var() + traces.mean(axis=1).var(ddof=1)
    if variance < 1e-12:
        return float(traces.size)
    power = np.abs(np.fft.rfft(centred, 2 * n)) ** 2
    autocovariance = np.fft.irfft(power)[:, :n].mean(axis=0) / n
    correlation = 1 - (autocovariance[0] - autocovariance) / variance
    pairs = correlation[: n - n % 2].reshape(-1, 2).sum(axis=1)
    positive = pairs[np.cumprod(pairs > 0, dtype=bool)]
    return float(chains * n / max(1, 2 * np.minimum.accumulate(positive).sum() - 1))


def still_improving(objective: list[float]) -> str | None:
    """A complaint, unless the last two tenths of an optimisation reach nearly the same level."""
    tenth = len(objective) // 10
    if tenth < 5:
        return f"{len(objective)} steps are too few to tell"
    before, last = np.array(objective[-2 * tenth :]).reshape(2, tenth)
    rise, noise = last.mean() - before.mean(), np.sqrt((last.var() + before.var()) / tenth)
    if rise > max(3 * noise, 0.02 * abs(last.mean() - objective[0]), 1):
        return f"its objective rose by {rise:.3g} in the last tenth of the steps"
    return None

"""From encoded rows to aligned latents, and the chance that each aligned axis is a shortcut."""

import math
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import torch
from scipy.special import expit
from torch import Tensor

from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.cells import fit_cells
from cgu_domainbed.shortcuts.suspects import Suspect, find_suspects
from cgu_domainbed.shortcuts.trial import Trial

FEWEST_ROWS = 40
LEAST_CHANCE = 0.1
PROVEN = 0.9


@dataclass(frozen=True)
class Axis:
    latent: int
    kind: str
    """See `Suspect.kind`."""
    chance: float
    """That it is a shortcut."""
    shift_log_odds: float
    """That its dependence on y changes with the domain."""
    slope_log_odds: float
    """That y's dependence on it does, given the stable latents."""


@dataclass(frozen=True)
class Case:
    transform: Tensor
    """Standardised latents to aligned ones, again standardised."""
    verdict: str
    axes: list[Axis] = field(default_factory=list)
    use_offset: bool = False
    """Whether dropping the axes would not be enough, as the other latents recover them."""
    evidence: dict[str, Any] = field(default_factory=dict)


def investigate(rows: Rows, likelihood: Likelihood, noise: Noise, *, coordinates: bool, rotate: bool) -> Case:
    """`rows.mean` must be standardised, with no constant column. See `find_suspects` for the flags."""
    unchanged = torch.eye(rows.mean.shape[1])
    if len(rows.domain.unique()) < 2:
        return Case(unchanged, "one_domain")
    if len(rows) < FEWEST_ROWS or not rows.mean.shape[1]:
        return Case(unchanged, "too_few_rows")
    z, y, domain = rows.mean.double().numpy(), rows.y.double().numpy(), rows.domain.numpy()
    cells = fit_cells(z, y, domain)
    suspects = find_suspects(z, y, domain, cells, coordinates=coordinates, rotate=rotate)
    if not suspects:
        return Case(unchanged, "no_confined_shift")

    trial = Trial(rows, likelihood, cells, suspects, noise)
    verdict, together = trial.judge_together()
    if len(suspects) > 1 and verdict != "no_confined_shift" and (together > 0 or trial.is_blind()):
        slopes = trial.judge_each()
        # Acquitted suspects go back among the ordinary latents, where they may make the case clearer.
        guilty = still_suspected([suspect.kind for suspect in suspects], list(map(_chance, suspects, slopes)))
        if any(guilty) and not all(guilty):
            suspects, slopes = list(compress(suspects, guilty)), list(compress(slopes, guilty))
            trial = Trial(rows, likelihood, cells, suspects, noise)
            verdict, together = trial.judge_together()
    else:
        slopes = [together] * len(suspects)

    axes = [
        Axis(int(latent), suspect.kind, _chance(suspect, min(together, slope)), suspect.log_odds, slope)
        for latent, suspect, slope in zip(trial.axes, suspects, slopes, strict=True)
    ]
    if all(axis.chance < LEAST_CHANCE for axis in axes):
        verdict = verdict if verdict == "no_confined_shift" else "stable_target"
        return Case(unchanged, verdict, evidence=trial.evidence)
    return Case(trial.transform, verdict, axes, trial.needs_offset(), trial.evidence)


def still_suspected(kinds: list[str], chances: list[float]) -> list[bool]:
    """A doubtful clump beside a proven shortcut is mostly a part of it, and would bend that one's axis."""
    least_for_clumps = PROVEN if max(chances) >= PROVEN else LEAST_CHANCE
    return [
        chance >= (least_for_clumps if kind == "clumps" else LEAST_CHANCE)
        for kind, chance in zip(kinds, chances, strict=True)
    ]


def _chance(suspect: Suspect, slope_log_odds: float) -> float:
    """A shortcut both shifts and makes y's slope shift. The first without the second marks a cause."""
    shortfall = max(suspect.log_odds - max(slope_log_odds, 0), 0)
    doubt = min(0.5 + 0.5 * math.log1p(shortfall), 1.5)
    return float(expit(suspect.log_odds) * expit(slope_log_odds - doubt))

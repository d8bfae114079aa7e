"""Records of models that cannot predict yet, which no selection may choose."""

from collections.abc import Mapping
from typing import Any

UNSCORED = -1.0
"""Stands for each score of such a model. DomainBed's leave-one-out rule, too, reads it as missing."""
_FINISH_LAST = ("CGUBayes", "CGUBayesPlusPlus", "CMBRL", "CMBRLJoint", "ICaRL")


def is_unfinished(algorithm: str, hparams: Mapping[str, Any], step: float, score: float) -> bool:
    """By the mark, or by the step where a stored record holds the score of a constant in its place."""
    steps = hparams.get("steps", 0)
    if algorithm == "CTrans" and step < min(hparams.get("ctrans_vae_share", 0) * steps, steps - 1):
        return True
    return score == UNSCORED or (algorithm in _FINISH_LAST and step + 1 < steps)

"""Calibration, and the error that is left as uncertain rows are rejected."""

import numpy as np
from scipy.special import ndtri

N_BINS = 10


def reliability(confidence: np.ndarray, is_right: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Mean confidence and accuracy in bins of about equal count, and the expected calibration error."""
    n_bins = int(np.clip(len(confidence) // 20, 1, N_BINS))
    edges = np.quantile(confidence, np.linspace(0, 1, n_bins + 1)[1:-1])
    _, bins, counts = np.unique(np.searchsorted(edges, confidence), return_inverse=True, return_counts=True)
    claimed, actual = (np.bincount(bins, values) / counts for values in (confidence, is_right))
    return claimed, actual, float(np.average(np.abs(claimed - actual), weights=counts))


def coverage(standard_errors: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """The share of (y − mean) / σ that lies within a normal's central interval, at each level."""
    return np.array([(np.abs(standard_errors) <= ndtri(0.5 + level / 2)).mean() for level in levels])


def loss_after_rejecting(losses: np.ndarray, uncertainty: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The mean loss of the rows that are left when each share of the most uncertain ones goes."""
    _, ties, counts = np.unique(uncertainty, return_inverse=True, return_counts=True)
    # Equally uncertain rows share their losses, so that their order does not matter.
    ordered = np.repeat(np.bincount(ties, losses) / counts, counts)
    kept = np.maximum(len(losses) - np.round(shares * len(losses)).astype(int), 1)
    return ordered.cumsum()[kept - 1] / kept

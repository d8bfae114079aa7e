"""From a new domain's latents and stable predictions to an update of the heads, or to why there is none."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from cgu_domainbed.adaptation import updates
from cgu_domainbed.adaptation.link import SIGNIFICANCE, Link, link_without_labels, sharpened, whitening
from cgu_domainbed.errors import abridged
from cgu_domainbed.shortcuts.thresholds import USUAL

FEWEST_ROWS = 30
MOST_ROWS = 20_000  # More would not make the link any better known.
LEAST_SIGNAL = 0.02  # Of the target's variance. A trace of shortcut in a weaker anchor would pass for a link.
LEAST_POWER = 9.0  # The χ² that a perfect shortcut must be able to reach.
EM_STEPS = 2  # They refine C. The anchor alone still decides what the shortcuts say of y.
FENCE = 3.0  # Standard deviations beyond the middle 90% of the rows, or that range's width if it is more.

REASONS = {
    "nothing_cut": "Nothing is cut and no link is seen to fail, so there is nothing to learn again.",
    "too_few_rows": "The rows are too few to estimate a link from. Give at least {needed:,} ordinary ones.",
    "weak_anchor": (
        "The stable prediction is too weak to anchor the fit: on these rows it says too little of the target "
        "that the shortcuts could not take straight from the other inputs. More rows may help."
    ),
    "no_link": "These rows show no clear link between the shortcuts and the target, so they stay cut.",
}
LEARNT = {
    "weights": "the graphs' weights",
    "relinked": "the shortcuts' link to the target",
    "class_frequencies": "the class frequencies",
}
CHANGES = {"failed": "The likeliest graph there does without", "restored": "It reads again"}


@dataclass(frozen=True)
class Anchored:
    """A new domain's rows, as the model that was not adapted sees them."""

    z: np.ndarray
    """(rows, latents): aligned."""
    parameters: np.ndarray
    """The stable prediction."""
    discrete: bool
    is_cut: np.ndarray
    is_stable: np.ndarray
    """(latents,): those that the shortcuts may follow directly."""
    dependence: float | None
    """How much they did so in training, as a share of their variance, if that was measured."""


@dataclass(frozen=True)
class Adaptation:
    """`findings` holds plain values; docs/estimators.md says what each is."""

    findings: dict[str, Any]
    update: updates.Update | None = None
    site: updates.Site | None = None


def unadapted(outcome: str, n_rows: int, needed: int = FEWEST_ROWS) -> Adaptation:
    return Adaptation({"outcome": outcome, "rows": n_rows, "reason": REASONS[outcome].format(needed=needed)})


def summary(findings: Mapping[str, Any]) -> str:
    """What an adaptation did, in a sentence or two."""
    rows = f"{findings['rows']:,} unlabelled rows"
    if findings["outcome"] == "adapted":
        learnt = [name for key, name in LEARNT.items() if findings.get(key)] or [LEARNT["relinked"]]
        what, verb = " and ".join(learnt), "was" if learnt == [LEARNT["relinked"]] else "were"
        changed = {said: [*map(repr, findings.get(key, ()))] for key, said in CHANGES.items()}
        changes = [f" {said}: {abridged(names)}." for said, names in changed.items() if names]
        return f"{what.capitalize()} {verb} learnt again from {rows}.{''.join(changes)}"
    if "class_frequencies" in findings:
        return f"{findings['reason']} Only the class frequencies were learnt again, from {rows}."
    return f"{findings['reason']} No prediction changes from the model as it was fitted."


def fit_adaptation(rows: Anchored, trained_frequencies: np.ndarray | None = None) -> Adaptation:
    """Given the `trained_frequencies` of the classes, it estimates the new ones too."""
    n_rows, n_latents = rows.z.shape
    if n_rows < FEWEST_ROWS:
        return unadapted("too_few_rows", n_rows)
    chosen = np.random.default_rng(0).permutation(n_rows)[:MOST_ROWS] if n_rows > MOST_ROWS else slice(None)
    z, parameters = rows.z[chosen], rows.parameters[chosen]
    if not rows.discrete:
        mean, log_variance = np.hsplit(parameters, 2)
        findings, tensors = _relinked(rows, z, mean, np.exp(log_variance.clip(max=20)))
        return Adaptation(findings, updates.QuantityUpdate.of(tensors) if tensors else None)

    shift, found = np.zeros(parameters.shape[1]), {}
    if trained_frequencies is not None:
        frequencies = updates.class_frequencies(special.softmax(parameters, 1), trained_frequencies)
        shift, found = np.log(frequencies / trained_frequencies), {"class_frequencies": frequencies.tolist()}
    chances = special.softmax(parameters + shift, 1)
    findings, tensors = _relinked(rows, z, chances, chances * (1 - chances))
    unread = {"fences": np.zeros((2, n_latents)), "weight": np.zeros((n_latents, 1)), "bias": np.zeros(1)}
    update = updates.ClassUpdate.of((tensors or unread) | {"frequencies": shift})
    return Adaptation(findings | found, update if tensors or found else None)


def _relinked(
    rows: Anchored, z: np.ndarray, mean: np.ndarray, variance: np.ndarray
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The findings and, if there is a link, an update's tensors."""
    n_rows = len(rows.z)
    if not rows.is_cut.any():
        return unadapted("nothing_cut", n_rows).findings, {}
    fences = _fences(z, rows.is_cut | rows.is_stable)
    inside = ((z >= fences[0]) & (z <= fences[1])).all(1)
    if inside.sum() < (needed := max(FEWEST_ROWS, 2 * int(rows.is_cut.sum() + mean.shape[1]))):
        return unadapted("too_few_rows", n_rows, needed).findings, {}
    z, mean, variance = z[inside], mean[inside], variance[inside]
    link = link_without_labels(z[:, rows.is_cut], mean, z[:, rows.is_stable], rows.dependence)
    signal, noise = mean.var(0).sum(), variance.mean(0).sum()
    if signal < LEAST_SIGNAL * (signal + noise) or link.anchor_squares < LEAST_POWER * noise:
        return unadapted("weak_anchor", n_rows).findings, {}
    found: dict[str, Any] = {"latents": np.flatnonzero(rows.is_cut).tolist()}
    if link.p_value > SIGNIFICANCE or _is_impossible(rows, z, mean, variance, link):
        return unadapted("no_link", n_rows).findings | found | link.described, {}
    tensors = _reading(rows, z, mean, variance, link)
    for _ in range(EM_STEPS if rows.discrete and link.direct.any() else 0):
        chances = special.softmax(np.log(mean + 1e-30) + z @ tensors["weight"] + tensors["bias"], 1)
        link = sharpened(link, z[:, rows.is_cut], chances, z[:, rows.is_stable])
        tensors = _reading(rows, z, mean, variance, link)
    found |= {"outcome": "adapted", "rows": n_rows, "relinked": True}
    return found | link.described, tensors | {"fences": fences}


def _is_impossible(rows: Anchored, z: np.ndarray, mean: np.ndarray, variance: np.ndarray, link: Link) -> bool:
    """Whether the shortcuts vary too little around the anchor for such a link, and only follow it."""
    surprise = z[:, rows.is_cut] - z[:, rows.is_stable] @ link.direct - mean @ link.slopes
    doubt = np.diag(variance.mean(0))
    if rows.discrete:
        doubt = np.diag(mean.mean(0)) - mean.T @ mean / len(mean)
    loading = link.slopes @ whitening(surprise)
    correlation = np.linalg.eigvalsh(loading.T @ doubt @ loading).max(initial=0) ** 0.5
    return bool(correlation > 1 + USUAL**0.5 + 2 / link.chi_square**0.5)


def _reading(
    rows: Anchored, z: np.ndarray, mean: np.ndarray, variance: np.ndarray, link: Link
) -> dict[str, np.ndarray]:
    """An update's tensors, which read the shortcuts less what the stable latents add to them."""
    to_own = np.eye(z.shape[1])[:, rows.is_cut]
    to_own[rows.is_stable] = -link.direct
    own = z @ to_own
    if rows.discrete:
        tensors = updates.class_reading(own, mean, link)
    else:
        tensors = updates.quantity_reading(own, mean, variance, link)
    return tensors | {"weight": to_own @ tensors["weight"]}


def _fences(z: np.ndarray, are_read: np.ndarray) -> np.ndarray:
    """A wild cell must not set the link, nor be read through it."""
    low, high = np.quantile(z, [0.05, 0.95], axis=0)
    reach = np.where(are_read, np.maximum(high - low, FENCE), np.inf)
    return np.stack([low - reach, high + reach])

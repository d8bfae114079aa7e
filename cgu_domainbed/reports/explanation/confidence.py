"""The section on weights, calibration and rejection. It needs nothing of a model but its predictions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.figure import Figure

from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation.blocks import Block, LeftOut, Picture, Table
from cgu_domainbed.reports.explanation.cover import cover_blocks
from cgu_domainbed.reports.explanation.heads import weighting_sentence
from cgu_domainbed.reports.explanation.measures import coverage, loss_after_rejecting, reliability
from cgu_domainbed.reports.explanation.scoring import Outcome, error_name, error_text, row_losses
from cgu_domainbed.reports.explanation.style import BLUE, GREY, RED, WIDTH, percent
from cgu_domainbed.reports.explanation.subject import NEEDS_DATA, Subject

LEVELS = np.linspace(0.05, 0.95, 19)
REJECTED = np.linspace(0, 0.9, 46)
_COLOURS = (BLUE, RED)
_CALIBRATION = {
    True: "The calibration error is the mean gap between how sure the model is and how often it is right.",
    False: "An interval's cover is the share of the true values that lie in it, and should match its level.",
}


@dataclass(frozen=True)
class Score:
    losses: np.ndarray
    """0 or 1, or squared errors."""
    claimed: np.ndarray
    actual: np.ndarray
    calibration: float
    """The expected calibration error, or what the 90% interval covers."""


def confidence_blocks(subject: Subject, outcomes: list[Outcome]) -> Iterator[Block]:
    if not subject.splits:
        yield LeftOut("the weights, calibration and rejection", NEEDS_DATA)
        return
    learner = subject.model.learner_
    if outcomes[0].y is None:
        yield LeftOut("calibration and rejection", "The data have no labels.")
    else:
        scores = [_score(learner, outcome) for outcome in outcomes]
        yield _summary(subject, outcomes, scores)
        yield _CALIBRATION[learner.likelihood.discrete]
        yield from cover_blocks(learner, outcomes)
        yield _calibration(learner, outcomes, scores)
        yield _rejection(learner, outcomes, scores)
    if outcomes[0].prediction.weights.shape[1] == 1:
        yield LeftOut("the spread of the weights", "This model has one head.")
    else:
        yield _weights(outcomes, weighting_sentence(learner) if isinstance(learner, StagedLearner) else "")


def _score(learner: Learner, outcome: Outcome) -> Score:
    assert outcome.y is not None
    parameters, losses = outcome.prediction.parameters, row_losses(outcome)
    means = learner.likelihood.mean(parameters).double().numpy()
    if learner.likelihood.discrete:
        return Score(losses, *reliability(means.max(1), losses == 0))
    errors = outcome.y.reshape(means.shape) - means
    standard = errors / (parameters[:, means.shape[1] :].double() / 2).exp().numpy()
    return Score(losses, LEVELS, coverage(standard, LEVELS), coverage(standard, np.array([0.9]))[0])


def _errors(learner: Learner, score: Score, uncertainty: torch.Tensor, shares: np.ndarray) -> np.ndarray:
    losses = loss_after_rejecting(score.losses, uncertainty.numpy(), shares)
    return losses if learner.likelihood.discrete else np.sqrt(losses)


def _summary(subject: Subject, outcomes: list[Outcome], scores: list[Score]) -> Table:
    learner, rows = subject.model.learner_, []
    is_discrete = learner.likelihood.discrete
    for split, outcome, score in zip(subject.splits, outcomes, scores, strict=True):
        errors = _errors(learner, score, outcome.prediction.total, np.array([0, 0.5]))
        count = f"{len(outcome.split):,}" + f" of {len(split):,}" * (len(outcome.split) < len(split))
        figures = [error_text(learner, error) for error in errors]
        rows.append([split.name, count, split.trained_on, *figures, f"{score.calibration:.1%}"])
    calibration = "Calibration error" if is_discrete else "90% interval covers"
    return Table(
        ["Data", "Rows", "Trained on", error_name(learner), "The same on the surer half", calibration], rows
    )


def _calibration(learner: Learner, outcomes: list[Outcome], scores: list[Score]) -> Picture:
    figure = Figure(figsize=(WIDTH / 2, 3.2))
    axes, is_discrete = figure.subplots(), learner.likelihood.discrete
    low = min(min(score.claimed.min(), score.actual.min()) for score in scores)
    axes.plot([low, 1], [low, 1], ":", color=GREY)
    for outcome, score, colour in zip(outcomes, scores, _COLOURS, strict=False):
        axes.plot(score.claimed, score.actual, "o-", color=colour, markersize=3, label=outcome.label)
    names = ("Confidence", "Accuracy") if is_discrete else ("The interval's level", "Targets inside it")
    axes.set(xlabel=names[0], ylabel=names[1])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(percent)
    figure.legend(loc="outside lower center", fontsize=7)
    bins = " Each point is an equal share of the rows." * is_discrete
    return Picture("calibration", figure, f"Calibration. Below the dotted line the model is too sure.{bins}")


def _rejection(learner: Learner, outcomes: list[Outcome], scores: list[Score]) -> Picture:
    figure = Figure(figsize=(WIDTH / 2, 3.2))
    axes, caption = figure.subplots(), "The error as the rows of highest total uncertainty are rejected."
    has_epistemic = outcomes[0].prediction.epistemic.max() > 1e-5
    for outcome, score, colour in zip(outcomes, scores, _COLOURS, strict=False):
        total, epistemic = outcome.prediction.total, outcome.prediction.epistemic
        axes.plot(REJECTED, _errors(learner, score, total, REJECTED), color=colour, label=outcome.label)
        if has_epistemic:
            axes.plot(REJECTED, _errors(learner, score, epistemic, REJECTED), "--", color=colour, linewidth=1)
    axes.set(xlabel="Rows rejected", ylabel=error_name(learner), ylim=(0, 1.05 * axes.get_ylim()[1]))
    axes.xaxis.set_major_formatter(percent)
    if learner.likelihood.discrete:
        axes.yaxis.set_major_formatter(percent)
    figure.legend(loc="outside lower center", fontsize=7)
    return Picture(
        "rejection",
        figure,
        caption + " Dashed: by the heads' disagreement alone, its epistemic part." * bool(has_epistemic),
    )


def _weights(outcomes: list[Outcome], rule: str) -> Picture:
    figure = Figure(figsize=(WIDTH, 2.3))
    left, right = figure.subplots(1, 2, width_ratios=(3, 2))
    n_heads = outcomes[0].prediction.weights.shape[1]
    left.axhline(1 / n_heads, linestyle=":", color=GREY)
    for index, (outcome, colour) in enumerate(zip(outcomes, _COLOURS, strict=False)):
        weights = outcome.prediction.weights.numpy()
        low, median, high = np.quantile(weights, [0.05, 0.5, 0.95], axis=0)
        places = np.arange(1, n_heads + 1) + 0.25 * (index - (len(outcomes) - 1) / 2)
        left.vlines(places, low, high, color=colour, linewidth=1)
        left.plot(places, median, "o", color=colour, markersize=3, label=outcome.label)
        effective = (1 / np.square(weights).sum(1)).clip(1, n_heads)
        shares = np.full(len(weights), 1 / len(weights))
        right.hist(effective, np.linspace(1, n_heads, 28), weights=shares, histtype="step", color=colour)
    # Equal weights leave the axis no margin of its own.
    left.set(xlabel="Head", ylabel="Weight", ylim=(0, 1.1 * left.get_ylim()[1]))
    left.locator_params(axis="x", integer=True)
    right.set(xlabel="Heads in effect, 1 / Σ weight²", ylabel="Rows")
    right.yaxis.set_major_formatter(percent)
    figure.legend(loc="outside lower center", ncols=2, fontsize=7)
    return Picture(
        "weights",
        figure,
        f"The spread of the weights. {rule} "
        "Left: each head's median weight and its 5% to 95% range, against equal weights (dotted). "
        "Right: how many heads share a row.",
    )

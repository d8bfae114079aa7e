"""The model's score at each site, beside that of a constant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from cgu_domainbed.reports.explanation.blocks import Block, Cell, LeftOut, Marked, Picture, Table, Terms
from cgu_domainbed.reports.explanation.scoring import (
    Outcome,
    aligned_digits,
    losses_of,
    row_losses,
    three_digits,
)
from cgu_domainbed.reports.explanation.splits import Split
from cgu_domainbed.reports.explanation.style import BLUE, GREY, RED, WIDTH, percent, shortened
from cgu_domainbed.reports.explanation.subject import NEEDS_DATA, Subject

SITES_FIGURE = "sites"
MOST_OPEN = 12  # Sites in a table that is not folded away.
CLEAR = 2  # Standard errors.
BETTER, WORSE, UNCLEAR = "better", "worse", "too close to call"


@dataclass(frozen=True)
class Score:
    name: str
    rows: int
    model: float
    constant: float
    """Both are accuracies, or root mean squared errors."""
    verdict: str


@dataclass(frozen=True)
class Group:
    """The scores of one split."""

    outcome: Outcome
    whole: Score
    sites: list[Score]

    @property
    def is_held_out(self) -> bool:
        return self.outcome.split.is_held_out


def score_groups(outcomes: Sequence[Outcome]) -> list[Group]:
    """There are none without labels."""
    if not outcomes or outcomes[0].y is None:
        return []
    constant, groups = _constant(outcomes[0]), []
    for outcome in outcomes:
        learner, sites = outcome.learner, outcome.split.row_sites
        losses = np.stack([row_losses(outcome), losses_of(learner, constant, outcome.y)])
        is_discrete = learner.likelihood.discrete
        scores = [_score(name, losses[:, sites == name], is_discrete) for name in outcome.split.site_names]
        groups.append(Group(outcome, _score("Together", losses, is_discrete), scores))
    return groups


def summary(subject: Subject, groups: list[Group]) -> str:
    """The score that says most about a new site, in a sentence."""
    split, score = groups[-1].outcome.split, groups[-1].whole
    where = {
        "yes": "On rows that it was trained on, which flatter it,",
        "not known": "On rows that it may have been trained on,",
        "no": "At sites that it was not trained on," if split.is_held_out else "On unseen rows of its sites,",
    }[split.trained_on]
    (model, constant), answer = _figures(subject, score), _answer(subject, groups[0].outcome)
    doubt = {BETTER: "", WORSE: " So the model is worse than that.", UNCLEAR: " That is too close to call."}
    text = f"the model's typical error (RMSE) is {model}. That of always answering {answer} is {constant}."
    if subject.is_discrete:
        text = f"the model is right {model} of the time. Always answering {answer} gets {constant}."
    return f"{where} {text}{doubt[score.verdict]}"


def site_blocks(subject: Subject, groups: list[Group]) -> Iterator[Block]:
    if not groups:
        yield LeftOut("the scores", "The data have no labels." if subject.splits else NEEDS_DATA)
        return
    yield Terms(_terms(subject, groups[0].outcome))
    if sum(len(group.sites) for group in groups) > MOST_OPEN:
        side = "Above" if subject.is_discrete else "Below"
        caption = f"{side} the dotted line, the model beats the constant. Its worst site is named."
        yield Picture(SITES_FIGURE, _figure(subject, groups), caption)
    headings = ["Site", "Rows", _measure(subject), "Constant", "The model is"]
    # The held-out sites say the most, so they come first.
    for group, split in reversed(list(zip(groups, subject.splits, strict=True))):
        lead, detail = _introduction(subject, split)
        drawn = f" {group.whole.rows:,} of their {len(split):,} rows were drawn at random."
        yield Marked(lead, detail=detail + drawn * (group.whole.rows < len(split)))
        rows = [_row(subject, score) for score in group.sites]
        if len(rows) > MOST_OPEN:
            yield Table(headings, [_row(subject, group.whole)])
            yield Table(headings, rows, f"Each of the {len(rows):,} sites")
        else:
            yield Table(headings, rows + [_row(subject, group.whole)] * (len(rows) > 1))


def _constant(outcome: Outcome) -> np.ndarray:
    """The commonest class, or the targets' means."""
    assert outcome.y is not None
    if outcome.learner.likelihood.discrete:
        return np.bincount(outcome.y[outcome.y >= 0], minlength=1).argmax(0, keepdims=True)
    return outcome.y.reshape(len(outcome.y), -1).mean(0, dtype=float)


def _score(name: str, losses: np.ndarray, is_discrete: bool) -> Score:
    """`losses` holds the model's and the constant's. For classes, the verdict is McNemar's test."""
    gains = losses[1] - losses[0]
    is_clear = abs(gains.sum()) > CLEAR * np.linalg.norm(gains)
    verdict = UNCLEAR if not is_clear else BETTER if gains.sum() > 0 else WORSE
    model, constant = (1 - losses).mean(1) if is_discrete else np.sqrt(losses.mean(1))
    return Score(name, len(gains), model, constant, verdict)


def _measure(subject: Subject) -> str:
    return "Accuracy" if subject.is_discrete else "Typical error"


def _figures(subject: Subject, score: Score) -> list[str]:
    values = score.model, score.constant
    return [
        f"{value:.1%}" if subject.is_discrete else aligned_digits(value, min(values) or max(values))
        for value in values
    ]


def _row(subject: Subject, score: Score) -> list[Cell]:
    verdict = Marked(score.verdict, {BETTER: "used", WORSE: "cut"}.get(score.verdict, ""))
    return [score.name, f"{score.rows:,}", *_figures(subject, score), verdict]


def _answer(subject: Subject, first: Outcome) -> str:
    constant = _constant(first)
    if subject.is_discrete:
        return f"“{subject.outputs[constant[0]]}”"
    return three_digits(constant[0]) if len(constant) == 1 else "each target's mean"


def _terms(subject: Subject, first: Outcome) -> dict[str, str]:
    measure, what = "The share of the rows whose class is predicted rightly.", ", the commonest class"
    if not subject.is_discrete:
        unit = "the target's own units" if len(subject.outputs) == 1 else "the targets' standard deviations"
        measure, what = (
            f"The root mean squared error (RMSE), in {unit}. Lower is better.",
            ", the mean" * (len(subject.outputs) == 1),
        )
    among = "at the training sites" if first.split.is_of_training_domains else "of these very rows"
    return {
        _measure(subject): measure,
        "Constant": f"The score of always answering {_answer(subject, first)}{what} {among}.",
        "Better or worse": f"The gap is over {CLEAR} standard errors, so it is unlikely to be chance.",
    }


def _introduction(subject: Subject, split: Split) -> tuple[str, str]:
    if split.is_held_out:
        guide = "They are the best guide to a new site."
        if subject.is_adapted:
            guide = "They are scored by the adapted model, which suits only the site that it was adapted to."
        return "Held-out sites", f"The model was not trained on them. {guide}"
    detail = {
        "yes": "The model was trained on these rows, so their scores flatter it.",
        "no": "The model was trained on other rows of these sites.",
        "not known": "The model may have been trained on these rows. If so, their scores flatter it.",
    }[split.trained_on]
    return "Training sites" if split.is_of_training_domains else split.name, detail


def _figure(subject: Subject, groups: list[Group]) -> Figure:
    """One point a site, so that it holds any number of them."""
    figure = Figure(figsize=(WIDTH / 2, 3.2))
    axes, sign = figure.subplots(), 1 if subject.is_discrete else -1
    for group in groups:
        points = np.array([(score.constant, score.model) for score in group.sites]).T
        look = (RED, "D", "held out") if group.is_held_out else (BLUE, "o", "not held out")
        axes.plot(*points, look[1], color=look[0], markersize=4, alpha=0.75, label=f"A site, {look[2]}")
    worst = min((score for group in groups for score in group.sites), key=lambda score: sign * score.model)
    name, place = shortened(worst.name), (worst.constant, worst.model)
    axes.annotate(name, place, (0, 5), textcoords="offset points", ha="center", fontsize=7)
    axes.axline((worst.model, worst.model), slope=1, linestyle=":", color=GREY, label="Equal to the constant")
    measure = _measure(subject).lower()
    axes.set(xlabel=f"The constant's {measure}", ylabel=f"The model's {measure}")
    ends = min(*axes.get_xlim(), *axes.get_ylim()), max(*axes.get_xlim(), *axes.get_ylim())
    axes.set(xlim=ends, ylim=ends)
    for axis in (axes.xaxis, axes.yaxis) * subject.is_discrete:
        axis.set_major_formatter(percent)
    figure.legend(loc="outside lower center", ncols=2, fontsize=7)
    return figure

"""The user's own columns, each with its role and how far it moves the predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.reports.explanation.blocks import Bar, Block, Cell, LeftOut, Marked, Table, Terms, counted
from cgu_domainbed.reports.explanation.outcome import LEAST_SHARE, mixes
from cgu_domainbed.reports.explanation.scoring import Outcome, aligned_digits, units
from cgu_domainbed.reports.explanation.subject import NEEDS_DATA, Subject

MOST_OPEN = 20  # Columns. The others are folded away, unless they are cut.
MOST_ROWS, FEWEST_ROWS = 1000, 32
PREDICTIONS = 2**15  # In all, since each column needs a pass over the rows.
ROWS_A_PASS = 1024

_MEANINGS = {
    "Used": "The model may predict from it. That does not prove it a cause: an effect of the target, or a "
    "column that merely goes with a cause, can be used too.",
    "Used, on your word": "You named it as a cause, so it could not be cut.",
    "Used by some heads": "The others found that it adds nothing to the rest of the columns.",
    "Not used": "It was found to add nothing to the other columns. It may still matter in itself.",
    "Cut": "It looks like a shortcut. That is not proven: a true cause that acts differently at each site "
    "is cut too.",
    "Cut, on your word": "You named it as a shortcut, so it was not tested.",
    "Cut by some heads": "The evidence against it is mixed, so the other heads may use it.",
    "Partly cut": "It is part of a combination of columns that was cut. The rest of it may be used.",
}


@dataclass(frozen=True)
class Column:
    name: str
    role: str
    """A key of `_MEANINGS`."""
    detail: str = ""

    @property
    def is_cut(self) -> bool:
        return "cut" in self.role.lower()


def column_roles(subject: Subject, structure: Structure | None) -> list[Column]:
    """Those that the model takes, in its order. A model with no `structure` cuts nothing."""
    if structure is None:
        return [Column(name, "Used") for name in subject.columns]
    problem, n_heads = structure.learner.problem, len(structure.cuts)
    cuts = [set(structure.columns_behind(cut)) for cut in structure.cuts]
    shares = mixes(structure, subject.source_columns)
    cut_mixes = [latent for latent in shares if structure.cuts[:, latent].any()]
    in_cut_mix = shares[cut_mixes].max(axis=1) >= LEAST_SHARE
    blankets = structure.blankets

    def described(name: str, features: list[int]) -> Column:
        n_cut = sum(name in cut for cut in cuts)
        if name in problem.shortcuts:
            return Column(name, "Cut, on your word")
        if name in problem.causes:
            return Column(name, "Used, on your word")
        if n_cut == n_heads:
            return Column(name, "Cut")
        if n_cut:
            return Column(name, "Cut by some heads", f"{n_cut} of {n_heads}")
        if in_cut_mix[name] or (structure.columns and structure.cuts[:, features].any()):
            return Column(name, "Partly cut")
        if not structure.columns:  # Learnt latents are computed from every column.
            return Column(name, "Used")
        reached = np.abs(structure.transform[features]).any(0)
        n_read = int(blankets[:, reached].any(1).sum())
        if 0 < n_read < n_heads:
            return Column(name, "Used by some heads", f"{n_read} of {n_heads}")
        return Column(name, "Used" if n_read else "Not used")

    return [described(name, features) for name, features in subject.columns.items()]


def importances(learner: Learner, x: Tensor, columns: Sequence[list[int]]) -> np.ndarray:
    """How far the prediction moves, on average, when each row takes a column's features from the row before.

    The rows `x` are in random order. For classes, this is the probability that passes to other classes.
    """

    def predicted(rows: Tensor) -> np.ndarray:
        parts = [learner.predict(part, torch.float64, True).parameters for part in rows.split(ROWS_A_PASS)]
        return learner.likelihood.mean(torch.cat(parts)).numpy()

    def shuffled(features: list[int]) -> Tensor:
        rows = x.clone()
        rows[:, features] = x[:, features].roll(1, 0)
        return rows

    before, step, moves = predicted(x), max(1, ROWS_A_PASS // len(x)), []
    for start in range(0, len(columns), step):
        after = predicted(torch.cat([shuffled(features) for features in columns[start : start + step]]))
        moves.append(np.abs(after.reshape(-1, *before.shape) - before).mean(1))
    if learner.likelihood.discrete:
        return np.concatenate(moves).sum(1) / 2
    return (np.concatenate(moves) / units(learner)).mean(1)


def ranking_blocks(subject: Subject, columns: list[Column], outcomes: Sequence[Outcome]) -> Iterator[Block]:
    rows: list[list[Cell]] = [[column.name, _role(column)] for column in columns]
    headings, order = ["Column", "Role"], np.argsort([not column.is_cut for column in columns], kind="stable")
    if outcomes and len(outcomes[-subject.is_adapted].split) > 1:
        outcome = outcomes[-subject.is_adapted]  # An adapted model is meant for the new site's rows.
        split = outcome.split[: np.clip(PREDICTIONS // len(columns), FEWEST_ROWS, MOST_ROWS)]
        moves = importances(outcome.learner, split.inputs(), list(subject.columns.values())).round(10)
        yield _explained(subject, outcome, len(split))
        is_discrete = outcome.learner.likelihood.discrete
        for row, move in zip(rows, moves, strict=True):
            text = f"{100 * move:.1f}" if is_discrete else aligned_digits(move, moves.max())
            row.append(Bar(text, move / (moves.max() or 1)))
        headings, order = [*headings, "Importance"], np.argsort(-moves, kind="stable")
    else:
        yield LeftOut("the columns' importance", "That needs two rows or more." if outcomes else NEEDS_DATA)
    is_open = [place < MOST_OPEN or columns[index].is_cut for place, index in enumerate(order)]
    unread = subject.model.encoder_.left_out if subject.model.encoder_ else {}
    rest = [rows[index] for index in order[np.logical_not(is_open)]]
    yield Table(headings, [rows[index] for index in order[is_open]], words=2)
    if rest:
        yield Table(headings, rest, f"The other {counted(len(rest), 'column')}", words=2)
    if unread:
        reasons = [[name, f"It {reason}."] for name, reason in unread.items()]
        yield Table(["Column", "Why"], reasons, f"{counted(len(unread), 'column')} left out on reading", 2)
    roles = {column.role for column in columns}
    yield Terms({role: meaning for role, meaning in _MEANINGS.items() if role in roles})


def _role(column: Column) -> Marked:
    tone = "cut" if column.is_cut else "used" if column.role.startswith("Used") else ""
    return Marked(column.role, tone, column.detail)


def _explained(subject: Subject, outcome: Outcome, n_rows: int) -> str:
    likelihood = outcome.learner.likelihood
    unit = "percentage points of probability" if likelihood.discrete else "the target's own units"
    if not likelihood.discrete and likelihood.size > 1:
        unit = "the targets' standard deviations"
    split = outcome.split
    where = (
        " of the training sites" if split.is_of_training_domains else " of held-out sites" * split.is_held_out
    )
    return (
        "A column's importance is how far the prediction moves, on average, when that column is shuffled "
        f"between rows. It is in {unit}, and was measured on {n_rows:,} rows{where}. It shows what the model "
        "relies on, not what causes the target. Columns that carry the same information share it."
        + " The roles are from before adapting, and the importance from after."
        * (subject.is_adapted and not split.is_of_training_domains)
    )

"""The section on rows that are unlike the training rows."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from cgu_domainbed.estimators import answers
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation.blocks import Block, LeftOut, Table
from cgu_domainbed.reports.explanation.scoring import Outcome, error_name, error_text, row_losses
from cgu_domainbed.reports.explanation.subject import NEEDS_DATA, Subject

MOST_COLUMNS = 10


def unfamiliar_blocks(subject: Subject, outcomes: Sequence[Outcome]) -> Iterator[Block]:
    learner = subject.model.learner_
    if not isinstance(learner, StagedLearner):
        yield LeftOut("unfamiliar rows", f"{learner.name} does not record what its training rows were like.")
    elif not answers.knows_what_is_familiar(learner):
        yield LeftOut(
            "unfamiliar rows", "This model has no record of what its training rows were like. Fit it again."
        )
    elif not outcomes:
        yield LeftOut("unfamiliar rows", NEEDS_DATA)
    else:
        flags = [answers.unfamiliar(learner, outcome.prediction) for outcome in outcomes]
        has_columns = learner.ivae.coder.names_columns
        yield (
            f"A row is flagged if one of its {'columns' if has_columns else 'latents'} lies far from the "
            "training rows' values, or from what the others predict for it. So are about 1% of ordinary rows."
            + " This model's latents are learnt, so it names no columns." * (not has_columns)
            + " A flagged row is still predicted from its own values."
        )
        yield _shares(learner, outcomes, flags)
        yield from _columns(subject, outcomes, flags)


def _shares(learner: StagedLearner, outcomes: Sequence[Outcome], flags: list[pd.DataFrame]) -> Table:
    headings, rows = ["Data", "Flagged"], []
    if outcomes[0].y is not None:
        headings += [f"{error_name(learner)}: flagged rows", "Other rows"]
    for outcome, table in zip(outcomes, flags, strict=True):
        flagged = table["flagged"].to_numpy()
        row = [outcome.split.name, f"{flagged.sum():,} of {len(flagged):,} ({flagged.mean():.1%})"]
        if outcome.y is not None:
            losses = row_losses(outcome)
            row += [_error(learner, losses[among]) for among in (flagged, ~flagged)]
        rows.append(row)
    return Table(headings, rows)


def _error(learner: StagedLearner, losses: np.ndarray) -> str:
    if not len(losses):
        return "—"
    return error_text(learner, losses.mean() if learner.likelihood.discrete else np.sqrt(losses.mean()))


def _columns(subject: Subject, outcomes: Sequence[Outcome], flags: list[pd.DataFrame]) -> Iterator[Block]:
    counts = [Counter(name for names in table["columns"] for name in names) for table in flags]
    if not (total := sum(counts, Counter[str]())):
        return
    names = dict(zip(subject.model.learner_.problem.columns, subject.source_columns, strict=True))
    yield (
        "The flagged rows by the column at fault. A row can have several."
        + f" These are the commonest {MOST_COLUMNS} of {len(total):,}." * (len(total) > MOST_COLUMNS)
    )
    yield Table(
        ["Column at fault", *(outcome.split.name for outcome in outcomes)],
        [
            [names[name], *(f"{count[name]:,}" for count in counts)]
            for name, _ in total.most_common(MOST_COLUMNS)
        ],
    )

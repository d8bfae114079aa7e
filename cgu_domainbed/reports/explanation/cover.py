"""How often intervals or sets hold on rows that were not trained on, and how large they are."""

from collections.abc import Iterator, Sequence

import numpy as np

from cgu_domainbed.estimators import answers
from cgu_domainbed.methods.learner import Learner
from cgu_domainbed.reports.explanation.blocks import Block, LeftOut, Table
from cgu_domainbed.reports.explanation.scoring import Outcome, three_digits, units

LEVEL = 0.9


def cover_blocks(learner: Learner, outcomes: Sequence[Outcome]) -> Iterator[Block]:
    """The `outcomes` have labels."""
    is_discrete = learner.likelihood.discrete
    what = f"{LEVEL:.0%} {'sets' if is_discrete else 'intervals'}"
    if not answers.knows_new_domains(learner):
        why = (
            "The model was fitted on one domain, so none could be left out."
            if learner.problem.n_domains < 2
            else "This model holds no errors from left-out domains."
        )
        yield LeftOut(f"the cover of {what} for a new domain", why)
        return
    if not (unseen := [outcome for outcome in outcomes if outcome.split.trained_on != "yes"]):
        yield LeftOut(
            f"the cover of {what} for a new domain", "That needs rows that were not trained on: give --data."
        )
        return
    yield (
        f"The {what} for a new domain are widened to the errors in training domains, each left out in turn."
        + " The encoder learnt those domains' labels, so expect less cover than the level says."
        * bool(learner.findings["new_domain_is_optimistic"])
    )
    width = "Mean width" + ", in standard deviations" * (learner.likelihood.size > 1)
    yield Table(
        ["Data", f"{what} for", "Cover", "Classes in a set" if is_discrete else width],
        [
            [outcome.split.name, name, *_cover_and_size(learner, outcome, new_domain)]
            for outcome in unseen
            for name, new_domain in {"a training domain": False, "a new domain": True}.items()
        ],
    )


def _cover_and_size(learner: Learner, outcome: Outcome, new_domain: bool) -> tuple[str, str]:
    assert outcome.y is not None
    if learner.likelihood.discrete:
        members = answers.class_sets(learner, outcome.prediction, LEVEL, new_domain)
        # A class that the model does not know is −1, and is in no set.
        holds, sizes = members[np.arange(len(members)), outcome.y] & (outcome.y >= 0), members.sum(1)
    else:
        lower, upper = np.stack(answers.interval(learner, outcome.prediction, LEVEL, new_domain))
        y = outcome.y.reshape(lower.shape)
        holds, sizes = (lower <= y) & (y <= upper), (upper - lower) / units(learner)
    return f"{holds.mean():.1%}", three_digits(sizes.mean())

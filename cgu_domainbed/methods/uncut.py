"""Getting the model that `cut="none"` would give from the same fit, at the cost of its heads alone."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from cgu_domainbed.methods.learner import Learner

WANTED: ContextVar[list[Learner] | None] = ContextVar("uncut_learners", default=None)


@contextmanager
def also_uncut() -> Iterator[list[Learner]]:
    """Yield a list, to which a staged learner that finishes in this block adds its twin without the cut.

    One that cut nothing adds itself. One whose earlier stages would have gone otherwise adds nothing.
    """
    twins: list[Learner] = []
    token = WANTED.set(twins)
    try:
        yield twins
    finally:
        WANTED.reset(token)

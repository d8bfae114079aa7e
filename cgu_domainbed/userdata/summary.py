"""What `cgu predict` says at its end, counted over all the parts of a file."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from cgu_domainbed.errors import MOST_NAMED, abridged
from cgu_domainbed.estimators import answers
from cgu_domainbed.heads.extrapolation import FAR
from cgu_domainbed.methods.learner import Learner


@dataclass
class Summary:
    rows: int = 0
    flagged: int = 0
    at_fault: Counter[str] = field(default_factory=Counter)
    far: int = 0
    """Rows far outside the training range that are not flagged."""
    far_columns: set[str] = field(default_factory=set)
    new: int = 0
    """Rows that got the intervals or sets of a new domain."""
    new_labels: list[str] = field(default_factory=list)
    """The first few of their domains."""
    blank: int = 0
    domains_in: str | None = None
    """Where the rows' domains were read, if anywhere."""
    adaptation: list[str] = field(default_factory=list)
    """Lines on what the model is adapted to, if anything."""

    def note_new_labels(self, labels: Iterable[str]) -> None:
        self.new_labels = list(dict.fromkeys([*self.new_labels, *labels]))[: MOST_NAMED + 1]

    def lines(self, learner: Learner, domain_is: str) -> list[str]:
        return [*self._familiarity(learner), self._domains(learner, domain_is), *self.adaptation]

    def _familiarity(self, learner: Learner) -> Iterator[str]:
        if answers.knows_what_is_familiar(learner):
            yield f"Unfamiliar rows: {self._share(self.flagged)}."
        else:
            yield "This model cannot flag unfamiliar rows, as it has no record of its training rows."
        if self.at_fault:
            counts = [f"{name!r} ({count:,})" for name, count in self.at_fault.most_common()]
            yield f"Columns at fault: {abridged(counts)}. Check their units, and any marks for missing cells."
        if self.far:
            columns = f" of {abridged(map(repr, sorted(self.far_columns)))}" * bool(self.far_columns)
            yield (
                f"{'Other rows' if self.flagged else 'Rows'} over {FAR:g} standard deviations outside the "
                f"training range{columns}: {self._share(self.far)}. Their predictions are extrapolations."
            )

    def _domains(self, learner: Learner, domain_is: str) -> str:
        what = "sets" if learner.likelihood.discrete else "intervals"
        if domain_is == "training":
            return f"All rows got the {what} of a training domain, as --domain-is says."
        if not answers.knows_new_domains(learner):
            why = (
                "was fitted on one domain"
                if learner.problem.n_domains < 2
                else "holds no errors from left-out domains"
            )
            return f"The {what} cover rows like the training rows, and not a new domain, as the model {why}."
        if domain_is == "new":
            return f"All rows got the {what} of a new domain, as --domain-is says."
        if not self.new:
            return f"All rows are from training domains, by {self.domains_in}, and got their {what}."
        if self.domains_in:
            labels = filter(None, [abridged(map(repr, self.new_labels)), "blank" * bool(self.blank)])
            which = f"{self._share(self.new)}, where {self.domains_in} is {' or '.join(labels)}"
        else:
            which = "all, as their domains are not known"
        return f"Rows with the {what} of a new domain: {which} (--domain-is changes that)."

    def _share(self, count: int) -> str:
        return f"{count:,} of {self.rows:,} ({count / max(self.rows, 1):.1%})"

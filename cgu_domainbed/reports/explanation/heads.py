"""What the heads are made of and how they are weighed, in words."""

from collections.abc import Iterator

from cgu_domainbed.heads.mixture import Latents
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation.blocks import listed

_LEARNERS = {"network": "its network", "linear": "a linear learner", "trees": "boosted trees"}
_WEIGHTINGS = {
    "exponential": "For each row, a head counts for more the surer it is.",
    "inverse": "For each row, a head's weight is in inverse proportion to its epistemic uncertainty.",
    "uniform": "A head's weight is the same in every row.",
}


def blend_sentences(learner: StagedLearner) -> Iterator[str]:
    if not (shares := learner.findings.get("shares")):
        return
    first, *others = learner.mixture.members
    head = f"Each head of the member {first.name}" if others else "Each head"
    if shares["network"] == 1:
        yield f"{head} is its network alone."
    else:
        parts = [f"{_LEARNERS[name]} ({share:.0%})" for name, share in shares.items()]
        yield f"{head} is a blend of {listed(parts)}."


def bypasses_latents(learner: StagedLearner) -> bool:
    """Whether a part of the mixture reads the inputs or the encoder's features, beside learnt latents."""
    readers = [part for part in learner.mixture.modules() if isinstance(part, Latents)]
    return not learner.known.columns and any(type(reader) is not Latents for reader in readers)


def bypass_sentences(learner: StagedLearner) -> Iterator[str]:
    if len(shares := learner.findings.get("members", {})) > 1:
        parts = [f"{share:.0%} for {name}" for name, share in shares.items()]
        yield f"The members' shares of the mixture are {listed(parts)}."
    if bypasses_latents(learner):
        yield (
            "The order of the latents, which follows their influence, and any saliency maps describe only "
            "what reads the latents. A part of this model does not."
        )


def weighting_sentence(learner: StagedLearner) -> str:
    rule = _WEIGHTINGS.get(learner.settings.resolved("weighting"), "Your own function weights the heads.")
    return rule + " Some heads have no weight." * (not learner.mixture.prior.all())

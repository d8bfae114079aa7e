"""What the heads are made of and how they are weighed, in words."""

from collections.abc import Iterator

from cgu_domainbed.methods.plus_plus import CGUBayesPlusPlusLearner
from cgu_domainbed.methods.staged import StagedLearner
from cgu_domainbed.reports.explanation.blocks import listed

_LEARNERS = {"network": "its network", "linear": "a linear learner", "trees": "boosted trees"}
_WEIGHTINGS = {
    "exponential": "For each row, a head counts for more the surer it is.",
    "inverse": "For each row, a head's weight is in inverse proportion to its epistemic uncertainty.",
    "uniform": "The heads weigh the same in every row.",
}


def blend_sentences(learner: StagedLearner) -> Iterator[str]:
    if not (shares := learner.findings.get("shares")):
        return
    has_members = isinstance(learner, CGUBayesPlusPlusLearner) and bool(learner.members)
    head = "Each head on a graph" if has_members else "Each head"
    if shares["network"] == 1:
        yield f"{head} is its network alone."
    else:
        parts = [f"{_LEARNERS[name]} ({share:.0%})" for name, share in shares.items()]
        yield f"{head} is a blend of {listed(parts)}."


def bypass_sentences(learner: StagedLearner) -> Iterator[str]:
    """Beside learnt latents, a part of each head does not go through them."""
    share = learner.findings.get("shares", {}).get("linear")
    if share and not learner.ivae.coder.names_columns:
        is_image = len(learner.problem.input_shape) == 3
        reads = "convolutional features of a grey thumbnail" if is_image else "the inputs themselves"
        yield (
            "The order of the latents, which follows their influence, and any saliency maps describe only "
            f"the networks on the latents. The linear learner, {share:.0%} of a head, reads {reads} instead."
        )


def weighting_sentence(learner: StagedLearner) -> str:
    rule = _WEIGHTINGS[learner.settings.resolved("weighting")]
    informative = [bool(each) for group, _ in learner.groups() for each in group.informative]
    return rule + " A head that predicts too little gets no weight." * (
        any(informative) and not all(informative)
    )

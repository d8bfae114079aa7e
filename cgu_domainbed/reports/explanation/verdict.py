"""The verdict in plain words, and the measured evidence for it."""

import re
from collections.abc import Iterator

from cgu_domainbed.adaptation.fitting import summary
from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.reports.explanation import outcome
from cgu_domainbed.reports.explanation.blocks import Terms
from cgu_domainbed.reports.explanation.latents import LATENT
from cgu_domainbed.reports.explanation.subject import Subject


def verdict_sentences(subject: Subject, structure: Structure | None) -> Iterator[str]:
    if structure is None:
        yield f"{subject.model.learner_.name} runs no tests for shortcuts, so it may be using one."
        return
    yield outcome.finding(structure)
    yield from outcome.consequences(structure)
    if subject.is_table:
        yield from outcome.carriers(structure, subject.source_columns)
    if subject.is_adapted:
        yield f"The model was then adapted to {subject.adapted_site}."
        yield summary(subject.model.findings_["adaptation"])


def verdict_terms(subject: Subject, structure: Structure | None, said: str) -> Terms:
    """The terms in `said`, which is the verdict and the columns' roles."""
    noun = "A column" if subject.is_table else "Something in the images, such as a background or a colour,"
    meanings = {
        "Shortcut": f"{noun} that predicts the target, but in a way that changes from site to site. A model "
        "that relies on it can fail at a new site.",
        "Cut": "Kept out of the model's predictions.",
    }
    if re.search("[Ss]tab(le|ility)", said):
        meanings["Stable"] = "Related to the target in the same way at every training site."
    if structure and "head" in said:
        meanings["Heads"] = _heads(structure)
    if re.search(r"“z\d+”", said):
        meanings["Latent"] = LATENT
    if "“mix " in said:
        meanings["Mix"] = "A weighted sum of columns."
    return Terms(meanings)


def technical_terms(structure: Structure | None) -> Terms:
    meanings = {"Domain": "A site."}
    if structure:
        feature = "A column as the model reads it: its numbers, one category, or a flag for a missing cell."
        meanings |= {"Feature, or latent": feature} if structure.columns else {"Latent": LATENT}
        meanings["Heads"] = _heads(structure)
        meanings["Graph"] = (
            "A guess at what acts on what, drawn as arrows by a search called the sampler. Arrows lead from "
            "the target's parents to it, and from it to its children. A spouse is a child's other parent."
        )
        meanings["Decoder"] = "The part of the model that turns latents back into an input."
    return Terms(meanings)


def _heads(structure: Structure) -> str:
    if len(structure.cuts) == 1:
        return "The parts of a model that make its predictions. This model has one."
    return f"The {len(structure.cuts)} predictors that the model averages. Each may use different inputs."

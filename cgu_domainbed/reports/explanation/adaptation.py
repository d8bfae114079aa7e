"""The section on an adapted model: each shortcut's link in training and in the new domain."""

from collections.abc import Iterator, Sequence

import numpy as np

from cgu_domainbed.adaptation.fitting import summary
from cgu_domainbed.adaptation.link import SIGNIFICANCE
from cgu_domainbed.reports.explanation.blocks import Block, LeftOut, Picture, Table, listed
from cgu_domainbed.reports.explanation.style import shortened
from cgu_domainbed.reports.explanation.subject import Subject
from cgu_domainbed.reports.explanation.suspects import by_site, signed, slopes_figure

LINKS_FIGURE = "links"
MOST_LINKS = 12


def adaptation_blocks(subject: Subject, latent_names: Sequence[str] = ()) -> Iterator[Block]:
    learner = subject.model.learner_
    found, source = learner.findings["adaptation"], subject.model.metadata_.get("adapted_on") or {}
    yield summary(found) + f" The site was “{source.get('site')}”." * bool(source.get("site"))
    if "class_frequencies" in found:
        trained = learner.likelihood.marginal(learner.get_buffer("first_stage.totals")[None]).exp().tolist()
        rows = zip(subject.outputs, trained, found["class_frequencies"], strict=True)
        yield Table(
            ["Class", "Share in training", "Estimated share in the new domain"],
            [[name, f"{before:.1%}", f"{now:.1%}"] for name, before, now in rows],
            "The share of each class" * (len(trained) > MOST_LINKS),
        )
    if found["outcome"] == "adapted":
        yield (
            "The model now suits the links as they are there, so it may do worse in any other domain. "
            "On this page, rows of the training domains are scored by the model as it was fitted, and all "
            "others by the adapted one. The graph and the latents are those of the fitted model."
        )
    if "gains" in found:
        yield from _graphs(subject, latent_names)
    if "slopes" in found:
        yield from _links(subject, [latent_names[latent] for latent in found["latents"]])


def _graphs(subject: Subject, latent_names: Sequence[str]) -> Iterator[Block]:
    views, found = subject.model.findings_["views"], subject.model.findings_["adaptation"]
    yield (
        "Each graph is weighted by how well the links that it keeps agree with each other in the new rows. "
        "A link's gain is its slope there as a multiple of the trained one: 1 if it holds, 0 if it has gone, "
        "and negative if it has reversed. It is measured against the other links, so one that fails lowers "
        "theirs too."
    )
    weights = found.get("weights", [view["support"] for view in views])
    names = [listed([latent_names[latent] for latent in view["cut"]]) or "Nothing" for view in views]
    rows = [
        [name, f"{view['support']:.0%}", f"{weight:.0%}"]
        for name, view, weight in zip(names, views, weights, strict=True)
    ]
    yield Table(["Graphs that leave out", "Weight as fitted", "Weight in the new domain"], rows)
    yield Table(["Link", "Gain"], [[name, signed(gain)] for name, gain in found["gains"].items()])


def _links(subject: Subject, shortcuts: Sequence[str]) -> Iterator[Block]:
    findings, is_discrete = subject.model.findings_, subject.model.learner_.likelihood.discrete
    trained = findings.get("links", {})
    is_known = trained.get("latents") == findings["adaptation"]["latents"]
    training = zip(subject.domains, trained["slopes"] if is_known else [], strict=False)
    known = {name: slopes for name, slopes in training if slopes}
    links, outputs = np.array([*known.values(), findings["adaptation"]["slopes"]]), subject.outputs
    if is_discrete and len(outputs) == 2:
        links, outputs = np.diff(links), [f"{outputs[1]} against {outputs[0]}"]
    strongest = np.argsort(-np.abs(links).max(0).ravel(), kind="stable")[:MOST_LINKS]
    pairs = [divmod(int(place), len(outputs)) for place in np.sort(strongest)]
    values = np.array([links[:, shortcut, output] for shortcut, output in pairs])
    p_value = findings["adaptation"]["p_value"]
    unit = "a class" if is_discrete else "one standard deviation of a target"
    yield (
        f"A link is how far a shortcut moves with {unit}, in the shortcut's standard deviations in training. "
        "Training links are measured with labels, and the new one is estimated without. It is used only if "
        f"the p-value for there being no link is under {SIGNIFICANCE:g}. Here it is "
        + (f"{p_value:.4f}." if p_value >= 1e-4 else "under 0.0001.")
        + f" These are the strongest {MOST_LINKS} of {links[0].size:,}." * (links[0].size > MOST_LINKS)
    )
    names, shown = by_site(list(known), values[:, :-1])
    labels = [(shortcuts[shortcut], outputs[output]) for shortcut, output in pairs]
    yield Table(
        ["Shortcut", "Class" if is_discrete else "Target", *names, "New domain"],
        [[*label, *map(signed, row)] for label, row in zip(labels, np.c_[shown, values[:, -1]], strict=True)],
    )
    if not known:
        why = "They were not measured, as when the domains were too small, or these were not cut in training."
        yield LeftOut("the links in training", why)
    caption = "Each shortcut's link to the target. A change of sign means that the shortcut has reversed."
    drawn = [f"{shortened(shortcut)}: {shortened(output)}" for shortcut, output in labels]
    figure = slopes_figure(drawn, values[:, :-1], "Link, in standard deviations", values[:, -1])
    yield Picture(LINKS_FIGURE, figure, caption)

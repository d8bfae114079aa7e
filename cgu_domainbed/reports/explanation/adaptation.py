"""The section on an adapted model: each shortcut's link in training and in the new domain."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from cgu_domainbed.adaptation.fitting import summary
from cgu_domainbed.adaptation.link import SIGNIFICANCE
from cgu_domainbed.reports.explanation.blocks import Block, LeftOut, Picture, Table
from cgu_domainbed.reports.explanation.style import GREY, INK, RED, WIDTH, shortened
from cgu_domainbed.reports.explanation.subject import Subject

LINKS_FIGURE = "links"
MOST_LINKS = 12
MOST_DOMAINS = 8  # That get a column each.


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
            "The model now reads what was cut, as it behaves there, so it may do worse in any other domain. "
            "On this page, rows of the training domains are scored by the model as it was fitted, and all "
            "others by the adapted one. The graph and the latents are those of the fitted model."
        )
    if "slopes" in found:
        yield from _links(subject, [latent_names[latent] for latent in found["latents"]])


def _links(subject: Subject, shortcuts: Sequence[str]) -> Iterator[Block]:
    findings, is_discrete = subject.model.findings_, subject.model.learner_.likelihood.discrete
    training = zip(subject.domains, findings.get("links", {}).get("slopes", []), strict=False)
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
    names, shown = list(known), values
    if len(names) > MOST_DOMAINS:
        names = ["Least in training", "Greatest in training"]
        shown = np.stack([values[:, :-1].min(1), values[:, :-1].max(1), values[:, -1]], 1)
    labels = [(shortcuts[shortcut], outputs[output]) for shortcut, output in pairs]
    yield Table(
        ["Shortcut", "Class" if is_discrete else "Target", *names, "New domain"],
        [[*label, *(f"{value:+z.2f}" for value in row)] for label, row in zip(labels, shown, strict=True)],
    )
    if not known:
        why = "The model's file does not hold them, as when its domains were too small to measure them."
        yield LeftOut("the links in training", why)
    caption = "Each shortcut's link to the target. A change of sign means that the shortcut has reversed."
    yield Picture(LINKS_FIGURE, _figure(labels, values), caption)


def _figure(labels: Sequence[tuple[str, str]], values: np.ndarray) -> Figure:
    """`values` is (links, domains), with the new domain last."""
    figure = Figure(figsize=(WIDTH, 0.9 + 0.28 * len(labels)))
    axes, places, trained = figure.subplots(), np.arange(len(labels)), values[:, :-1]
    axes.axvline(0, color=INK, linewidth=0.6)
    if trained.size:
        axes.scatter(trained.ravel(), places.repeat(trained.shape[1]), color=GREY, label="A training domain")
    axes.scatter(values[:, -1], places, color=RED, marker="D", label="The new domain")
    axes.set_yticks(places, [f"{shortened(shortcut)}: {shortened(output)}" for shortcut, output in labels])
    axes.set(xlabel="Link, in standard deviations", ylim=(len(labels) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=2)
    return figure

"""The graph, each latent's roles, and what a table's latents stand for."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.graphs import graph_uncertainty
from cgu_domainbed.methods.blankets import Blankets
from cgu_domainbed.reports.explanation import charts
from cgu_domainbed.reports.explanation.columns import mean_prediction
from cgu_domainbed.reports.explanation.graph import draw_graph
from cgu_domainbed.reports.explanation.latents import (
    chosen_latents,
    decoded,
    feature_movements,
    feature_shares,
    swept,
)
from cgu_domainbed.reports.explanation.subject import Subject
from cgu_domainbed.reports.explanation.wording import Facts

MOST_FEATURES, MOST_CURVES = 24, 6
ONE_FEATURE = 0.995  # The share from which a latent is just that feature.


def structure_facts(subject: Subject, structure: Structure, latents: pd.DataFrame) -> Facts:
    mixture, used = structure.mixture, latents.query("part == 'used'")
    found = Blankets(mixture.blankets, mixture.cuts, diagnostics=subject.findings.get("sampler", {}))
    facts: Facts = {"n_active": len(latents), "n_used": len(used), "is_settled": found.are_settled}
    if mixture.graphs is not None:
        facts["uncertainty"] = graph_uncertainty(structure.blankets)
        facts["added"] = used["label"][used["added"] >= 0.5].tolist()
    if latents.empty:
        return facts
    if mixture.graphs is not None:
        facts["graph"] = Figure(figsize=(charts.WIDTH, 4))
        draw_graph(facts["graph"].subplots(), structure, latents)
    roles = latents[: charts.MOST_NAMED].set_index("label").drop(columns=["part", "influence"])
    facts["roles"] = charts.heatmap(roles.T, "Blues", 0, 1)
    return facts | _sweeps(subject, structure, chosen_latents(latents, 8)) if subject.is_table else facts


def _sweeps(subject: Subject, structure: Structure, titles: dict[int, str]) -> Facts:
    """What each of these latents does to the prediction, and to the decoded columns."""
    z, shares, curves = subject.some_latents(structure), feature_shares(structure), {}
    is_feature = shares.max(1) > ONE_FEATURE
    for latent, title in titles.items():
        rows = decoded(structure, steps := swept(z, latent, n_starts=64, n_steps=15))
        means = mean_prediction(structure.learner, rows.flatten(0, 1)).unflatten(0, rows.shape[:2]).mean(0)
        is_column = structure.columns and is_feature[latent]
        values = rows[..., shares[latent].argmax()] if is_column else steps[..., latent]
        curves[title] = pd.DataFrame(means.numpy() / subject.units, values.mean(0).numpy(), subject.outputs)
    outputs = pd.concat(curves).groupby(level=0).std().sum().nlargest(MOST_CURVES).index
    if subject.is_discrete and len(outputs) == 2:
        outputs = subject.outputs[1:]
    label = "Probability" if subject.is_discrete else "Prediction"
    facts = {"responses": charts.panels({title: curve[outputs] for title, curve in curves.items()}, label)}
    if not is_feature[chosen := list(titles)].all():
        names = np.array(structure.names)[chosen]
        movements = pd.DataFrame(feature_movements(structure)[chosen], names, subject.features)
        reach = movements.abs().max().nlargest(MOST_FEATURES)
        facts["traversals"] = charts.heatmap(movements[reach.index], "RdBu_r", -reach.max(), reach.max())
    return facts

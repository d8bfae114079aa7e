"""The heads of format 5, which read more than their blankets, as parts of today's mixture."""

from dataclasses import fields
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.adaptation.updates import ClassUpdate, QuantityUpdate, Site
from cgu_domainbed.adaptation.views import View
from cgu_domainbed.fitted import Fitted
from cgu_domainbed.graphs.compiled import cached
from cgu_domainbed.heads.blend import blended
from cgu_domainbed.heads.coverage import Coverage, ErrorTable
from cgu_domainbed.heads.extrapolation import TrainingRange
from cgu_domainbed.heads.familiarity import Familiarity
from cgu_domainbed.heads.mixture import Encoded, Features, Latents, Member, Mixture
from cgu_domainbed.heads.network import Heads, Networks
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.model import Model, class_offsets
from cgu_domainbed.problem import Problem


class RebalancedMember(Member):
    """Its networks are corrected by the cut latents, and blended with `others` that may read anything."""

    size: int
    rebalancing: Tensor
    others: nn.ModuleList
    shares: Tensor

    def forward(self, rows: Encoded) -> Tensor:
        fits = [self.heads(self.reader(rows)) - self._correction(rows), *(each(rows) for each in self.others)]
        return blended(fits, self.shares, self.size) + self.calibration

    def drawn(self, rows: Encoded) -> Tensor:
        return super().drawn(rows) - self.calibration - self._correction(rows)[:, :, None]

    def _correction(self, rows: Encoded) -> Tensor:
        return torch.einsum("nl,lhp->nhp", rows.z, self.rebalancing)


class ObliviousTrees(Heads):
    """All the nodes on a level ask the same question, so the answers are the binary digits of a leaf."""

    columns: Tensor
    thresholds: Tensor
    leaves: Tensor

    def forward(self, x: Tensor) -> Tensor:
        fits, trees = torch.zeros(len(self.leaves), self.leaves.shape[2], len(x)), self.buffers()
        _add_leaves(*(each.detach().cpu().contiguous().numpy() for each in (x.T, *trees, fits)))
        return fits.permute(2, 0, 1).to(x.device)


@cached
def _add_leaves(x, columns, thresholds, leaves, fits):  # type: ignore[no-untyped-def]
    """`x` is (inputs, rows). Indexing tensors would take twenty times as long."""
    leaf = np.empty(x.shape[1], np.uint32)
    for head, tree in np.ndindex(columns.shape[:2]):
        leaf[:] = 0
        for level, column in enumerate(columns[head, tree]):
            values, threshold = x[column], thresholds[head, tree, level]
            for row in range(len(leaf)):
                leaf[row] = 2 * leaf[row] + (values[row] > threshold)
        for output, table in enumerate(leaves[head, tree]):
            for row in range(len(leaf)):
                fits[head, output, row] += table[leaf[row]]


class Roots(Latents):
    """The inputs, or their square roots from a finite `floor`."""

    floor: Tensor
    centre: Tensor
    scale: Tensor

    def forward(self, rows: Encoded) -> Tensor:
        x = (rows.features - self.floor).clamp_min(0).sqrt() if self.floor.isfinite().all() else rows.features
        return (x - self.centre) / self.scale


class Layer(Fitted):
    weight: Tensor
    bias: Tensor

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)


class GreyFilters(Latents):
    """Two layers of filters on a grey thumbnail, whose `pixels` are a centre and a scale."""

    pixels: Tensor
    filters: Layer
    components: Layer
    parts: Layer
    centre: Tensor
    scale: Tensor

    def forward(self, rows: Encoded) -> Tensor:
        grey = F.adaptive_avg_pool2d(rows.x.float().mean(1, keepdim=True), 14)
        responses = self.filters(F.unfold((grey - self.pixels[0]) / self.pixels[1], 4).mT[:, ::2]).relu()
        along_a_side = (-2.5 * (torch.linspace(0, 4, 11) - torch.arange(0.5, 4)[:, None]) ** 2).exp()
        pooled = (torch.kron(along_a_side, along_a_side)[:, ::2].to(grey) @ responses).flatten(1).sqrt()
        return (torch.cat([pooled, self.parts(self.components(pooled)).relu()], 1) - self.centre) / self.scale


def model_of(state: dict[str, Tensor], description: dict[str, Any]) -> Model:
    """That of a finished staged learner."""
    problem, settings = Problem.from_dict(description), description["settings"]
    findings, mixture = description["findings"], _mixture(state, problem, description)
    is_cut, prior = mixture.cuts.all(0) & mixture.basis.active, mixture.prior
    if [member.name for member in mixture.members] != ["graphs"] and settings["cut"] != "evidence":
        # The other members were cut only from what the user named.
        is_named = [name in problem.shortcuts for name in problem.columns]
        is_cut &= torch.tensor(is_named if problem.shortcuts else False)
    is_stable = mixture.basis.active & ~is_cut & (not findings["offset"])
    view = View(is_cut, is_stable, findings.get("links", {}).get("dependence"), prior, 1.0, None)
    tables = (f"coverage.{name}_domain" for name in ("in", "new"))
    coverage = Coverage(*(ErrorTable(state[f"{at}.quantiles"], int(state[f"{at}.n_units"])) for at in tables))
    familiarity = _part(Familiarity, state, "familiarity", likelihood=problem.likelihood, hedges=True)
    update = ClassUpdate if problem.likelihood.discrete else QuantityUpdate
    site = Site(prior, _part(update, state, "update"), prior > 0) if "update.bias" in state else None
    offsets = class_offsets(state["totals"].float(), settings["class_balanced"])
    return Model(mixture, familiarity, coverage, offsets, nn.ModuleList([view]), site)


def _mixture(state: dict[str, Tensor], problem: Problem, description: dict[str, Any]) -> Mixture:
    settings, size, cuts = description["settings"], problem.likelihood.size, state["cuts"]
    paths = {"graphs": "group", "erm": "members.erm", "linear": "members.linear"}
    wanted = settings["members"].split(",") if description["method"] == "CGUBayesPlusPlus" else ["graphs"]
    paths = {name: path for name, path in paths.items() if name in wanted}
    noise = 0.05 if settings["encoder"] == "columns" else settings["member_noise"]
    members = nn.ModuleList(_member(state, name, path, size, noise) for name, path in paths.items())
    informative = torch.cat([state[f"{path}.informative"] for path in paths.values()])
    typical = torch.cat([state[f"{path}.typical_uncertainty"] for path in paths.values()])
    reads = state["group.heads.masks"].bool().any(0) & ("graphs" in paths)
    reads |= ~cuts.any(0) & (wanted != ["graphs"])
    limits = _part(TrainingRange, state, "range", reads=reads, is_a_trend=torch.zeros_like(reads))
    found = Basis(state["centre"], state["transform"]), state.get("graphs"), state["blankets"], cuts
    prior, unit = informative | ~informative.any(), typical if settings["scale_alpha"] else torch.tensor(1.0)
    return Mixture(problem.likelihood, *found, members, prior.float(), unit, limits)


def _member(state: dict[str, Tensor], name: str, path: str, size: int, noise: float) -> Member:
    def networks(path: str, reader: Latents, *others: Member) -> Member:
        blend = {"calibration": zero, "shares": torch.ones(1)}
        blend = {key: state[f"blend.{key}"] for key in blend} if others else blend
        parts = {"heads": _part(Networks, state, f"{path}.heads"), "others": nn.ModuleList(others)}
        return _part(RebalancedMember, state, path, name=name, reader=reader, size=size, **parts, **blend)

    zero = torch.tensor(0.0)
    if name != "graphs":
        tensors = state["feature_centre"], state["feature_scale"], state["shortcut_patterns"]
        return networks(path, Features(*tensors, noise))
    others = [networks("blend.linear", _bypass(state))] if "blend.shares" in state else []
    if "blend.trees.leaves" in state:
        others.append(Member(name, Latents(), _part(ObliviousTrees, state, "blend.trees"), zero, zero))
    return networks(path, Latents(), *others)


def _bypass(state: dict[str, Tensor]) -> Latents:
    """What the linear learner of a blend read."""
    if "blend.bank.floor" in state:
        return _part(Roots, state, "blend", floor=state["blend.bank.floor"])
    if "blend.centre" not in state:
        return Latents()
    layers = {name: _part(Layer, state, f"blend.bank.{name}") for name in ("filters", "components", "parts")}
    pixels = torch.stack([state["ivae.coder.scaler.centre"], state["ivae.coder.scaler.scale"]]).float()
    return _part(GreyFilters, state, "blend", pixels=pixels, **layers)


def _part(kind: Any, state: dict[str, Tensor], path: str, **given: Any) -> Any:
    """With the fields that are not `given` from the tensors under `path`."""
    names = [entry.name for entry in fields(kind) if entry.name not in given]
    return kind(**{name: state[f"{path}.{name}"] for name in names}, **given)

"""The heads of format 5, which read more than their blankets, as parts of today's mixture."""

from collections.abc import Mapping
from dataclasses import fields
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.adaptation.updates import ClassUpdate, QuantityUpdate, Site
from cgu_domainbed.adaptation.views import View
from cgu_domainbed.heads.blend import blended
from cgu_domainbed.heads.coverage import Coverage, ErrorTable
from cgu_domainbed.heads.extrapolation import TrainingRange
from cgu_domainbed.heads.familiarity import Familiarity
from cgu_domainbed.heads.mixture import Encoded, Features, Latents, Member, Mixture
from cgu_domainbed.heads.network import Networks
from cgu_domainbed.heads.trees import Trees
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.model import Model, class_offsets
from cgu_domainbed.problem import Problem


class RebalancedMember(Member):
    """Its networks are corrected by the cut latents, and blended with `others` that may read anything."""

    likelihood: Likelihood
    rebalancing: Tensor
    others: nn.ModuleList
    shares: Tensor

    def forward(self, rows: Encoded) -> Tensor:
        fits = [self.heads(self.reader(rows)) - self._correction(rows), *(each(rows) for each in self.others)]
        return blended(fits, self.shares, self.likelihood.size) + self.calibration

    def drawn(self, rows: Encoded) -> Tensor:
        return super().drawn(rows) - self.calibration - self._correction(rows)[:, :, None]

    def _correction(self, rows: Encoded) -> Tensor:
        return torch.einsum("nl,lhp->nhp", rows.z, self.rebalancing)


class Roots(Latents):
    """The inputs, or their square roots from a finite `floor`."""

    floor: Tensor
    centre: Tensor
    scale: Tensor

    def forward(self, rows: Encoded) -> Tensor:
        x = rows.features
        return ((x - self.floor).clamp_min(0).sqrt() if self.floor.isfinite().all() else x).sub(
            self.centre
        ) / self.scale


class GreyFilters(Latents):
    """Two layers of filters on a grey thumbnail, whose `pixels` are a centre and a scale."""

    pixels: Tensor
    filters: Networks
    components: Networks
    parts: Networks
    centre: Tensor
    scale: Tensor

    def forward(self, rows: Encoded) -> Tensor:
        grey = (
            F.adaptive_avg_pool2d(rows.x.float().mean(1, keepdim=True), 14) - self.pixels[0]
        ) / self.pixels[1]
        patches = F.unfold(grey, 4).mT[:, ::2]
        along_a_side = (-2.5 * (torch.linspace(0, 4, 11) - torch.arange(0.5, 4)[:, None]) ** 2).exp()
        responses = self.filters(patches.flatten(0, 1))[:, 0].relu().unflatten(0, patches.shape[:2])
        pooled = (torch.kron(along_a_side, along_a_side)[:, ::2].to(grey) @ responses).flatten(1).sqrt()
        parts = self.parts(self.components(pooled)[:, 0])[:, 0].relu()
        return (torch.cat([pooled, parts], 1) - self.centre) / self.scale


def model_of(state: Mapping[str, Tensor], description: Mapping[str, Any]) -> Model:
    """That of a finished staged learner."""
    problem, settings, findings = (
        Problem.from_dict(dict(description)),
        description["settings"],
        description["findings"],
    )
    likelihood, cuts, basis = problem.likelihood, state["cuts"], Basis(state["centre"], state["transform"])
    names = [name for name in ("graphs", "erm", "linear") if name in settings["members"].split(",")]
    names = names if description["method"] == "CGUBayesPlusPlus" else ["graphs"]
    paths = ["group" if name == "graphs" else f"members.{name}" for name in names]
    informative, typical = (
        torch.cat([state[f"{path}.{name}"] for path in paths])
        for name in ("informative", "typical_uncertainty")
    )
    reads = state["group.heads.masks"].bool().any(0) & ("graphs" in names) | ~cuts.any(0) & (
        names != ["graphs"]
    )
    mixture = Mixture(
        likelihood,
        basis,
        state.get("graphs"),
        state["blankets"],
        cuts,
        nn.ModuleList(
            _member(state, name, path, likelihood, settings) for name, path in zip(names, paths, strict=True)
        ),
        (informative | ~informative.any()).float(),
        typical if settings["scale_alpha"] else torch.tensor(1.0),
        _part(TrainingRange, state, "range", reads=reads),
    )
    is_cut, links = cuts.all(0) & basis.active, findings.get("links", {})
    if (
        names != ["graphs"] and settings["cut"] != "evidence"
    ):  # The others were cut only from what the user named.
        is_cut &= (
            torch.tensor([name in problem.shortcuts for name in problem.columns])
            if problem.shortcuts
            else False
        )
    tables = (
        _part(ErrorTable, state, path, n_units=int(state[f"{path}.n_units"]))
        for path in ("coverage.in_domain", "coverage.new_domain")
    )
    update = ClassUpdate if likelihood.discrete else QuantityUpdate
    is_stable = basis.active & ~is_cut & (not findings["offset"])
    return Model(
        mixture,
        _part(Familiarity, state, "familiarity", likelihood=likelihood, hedges=True),
        Coverage(likelihood, next(tables), next(tables), findings.get("new_domain_is_optimistic", False)),
        class_offsets(state["totals"].float(), settings["class_balanced"]),
        nn.ModuleList([View(is_cut, is_stable, links.get("dependence"), mixture.prior, 1.0, None)]),
        Site(mixture.prior, _part(update, state, "update"), mixture.prior > 0)
        if "update.bias" in state
        else None,
    )


def _member(
    state: Mapping[str, Tensor], name: str, path: str, likelihood: Likelihood, settings: Mapping[str, Any]
) -> Member:
    def group(path: str, reader: Latents, calibration: Tensor, shares: Tensor, *others: Member) -> Member:
        heads, draws, rebalancing = (
            _part(Networks, state, f"{path}.heads"),
            state[f"{path}.draws"],
            state[f"{path}.rebalancing"],
        )
        return RebalancedMember(
            name, reader, heads, calibration, draws, likelihood, rebalancing, nn.ModuleList(others), shares
        )

    zero, alone = torch.tensor(0.0), torch.ones(1)
    if name != "graphs":
        noise = 0.05 if settings["encoder"] == "columns" else settings["member_noise"]
        return group(
            path,
            Features(state["feature_centre"], state["feature_scale"], state["shortcut_patterns"], noise),
            zero,
            alone,
        )
    if "blend.shares" not in state:
        return group(path, Latents(), zero, alone)
    others = [group("blend.linear", _bypass(state), zero, alone)]
    if "blend.trees.leaves" in state:
        trees = _unfolded(*(state[f"blend.trees.{part}"] for part in ("columns", "thresholds", "leaves")))
        others.append(Member(name, Latents(), trees, zero, zero))
    return group(path, Latents(), state["blend.calibration"], state["blend.shares"], *others)


def _unfolded(columns: Tensor, thresholds: Tensor, leaves: Tensor) -> Trees:
    """Trees whose nodes on a level all ask the same question, with each node written out."""
    depth = columns.shape[2]
    paths = sorted("".join(turns) for level in range(depth + 1) for turns in product("01", repeat=level))
    nodes = leaves.new_zeros(*leaves.shape[:3], len(paths), 3)
    for node, path in zip(nodes.unbind(3), paths, strict=True):
        if (level := len(path)) == depth:
            node[..., 1] = leaves[..., int(path, 2)]
        else:
            node[..., 0], node[..., 1] = columns[..., level, None], thresholds[..., level, None]
            node[..., 2] = paths.index(path + "1")
    return Trees(torch.zeros_like(leaves[:, 0, :, 0]), nodes.transpose(1, 2).contiguous())


def _bypass(state: Mapping[str, Tensor]) -> Latents:
    """What the linear learner of a blend read."""
    if "blend.bank.floor" in state:
        return _part(Roots, state, "blend", floor=state["blend.bank.floor"])
    if "blend.centre" not in state:
        return Latents()
    layers = {}
    for name in ("filters", "components", "parts"):
        weight, bias = (
            state[f"blend.bank.{name}.weight"][None],
            state[f"blend.bank.{name}.bias"][None, :, None],
        )
        layers[name] = Networks(
            torch.ones_like(weight[:, 0]), weight[:, :0], bias[:, :0], bias[..., :0], weight, bias
        )
    pixels = torch.stack([state["ivae.coder.scaler.centre"], state["ivae.coder.scaler.scale"]]).float()
    return _part(GreyFilters, state, "blend", pixels=pixels, **layers)


def _part(kind: Any, state: Mapping[str, Tensor], path: str, **given: Any) -> Any:
    """With the fields that are not `given` from the tensors under `path`."""
    return kind(
        **{entry.name: state[f"{path}.{entry.name}"] for entry in fields(kind) if entry.name not in given},
        **given,
    )

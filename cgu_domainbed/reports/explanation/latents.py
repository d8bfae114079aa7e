"""Each latent's part in the model, and what the decoder makes of it."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.heads import mixture
from cgu_domainbed.methods.staged import StagedLearner

ROLES = {"parent": "parents", "child": "children", "spouse": "spouses", "unstable": "unstable"}
PARTS = ["cut", "used", "not used"]  # For at least half of the heads.
ROWS_A_PASS = 1024


def describe_latents(structure: Structure) -> pd.DataFrame:
    """The active latents, by number: the cut ones and then the used ones, the most influential first.

    Each has its `label` and `part`, and the share of the heads for which it has each role.
    """
    learner, count = structure.learner, len(structure.names)
    roles = structure.roles()
    masks = {role: getattr(roles, name)[:, :count] for role, name in ROLES.items() if roles}
    if roles:
        masks["added"] = structure.blankets & ~roles.blanket[:, :count]
    masks |= {"blanket": structure.blankets, "cut": structure.cuts}
    latents = pd.DataFrame({role: mask.mean(0) for role, mask in masks.items()}).assign(label=structure.names)
    part = np.select([latents["cut"] >= 0.5, latents["blanket"] >= 0.5], [0, 1], 2)
    latents["part"] = pd.Categorical.from_codes(part, PARTS)
    z, alone = typical_latents(structure, 128), torch.eye(count, dtype=torch.bool)
    latents["influence"] = moves(lambda z: learner.likelihood.mean(fits_of(learner, z)), z, alone).mean(1)
    return latents[structure.active].sort_values(["part", "influence"], ascending=[True, False])


def chosen_latents(latents: pd.DataFrame, count: int) -> dict[int, str]:
    """The titles of a few to draw. Up to half are cut or, failing any, up to a quarter are not used."""
    cut, used, unused = (latents.index[latents["part"] == part].tolist() for part in PARTS)
    contrast = cut[: count // 2] or unused[: count // 4]
    chosen = list(dict.fromkeys(contrast + used + unused + cut))[:count]
    return {row.Index: f"{row.label}: {row.part}" for row in latents.itertuples() if row.Index in chosen}


@torch.no_grad()
def moves(predict: Callable[[Tensor], Tensor], x: Tensor, masks: Tensor) -> np.ndarray:
    """(masks, outputs): how far the prediction moves, on average, when a mask's features are shuffled.

    The rows `x` are in random order, so each takes those features from the row before.
    """
    before, found = predict(x), []
    for some in masks.split(max(1, ROWS_A_PASS // len(x))):
        after = predict(x.roll(1, 0).where(some[:, None], x).flatten(0, 1))
        found.append((after.unflatten(0, (len(some), -1)) - before).abs().mean(1))
    return torch.cat(found).numpy()


def fits_of(learner: StagedLearner, z: Tensor) -> Tensor:
    """(rows, parameters): the mean fit of the heads that read latents, or zeros if there are none."""
    members = [each for each in learner.mixture.members if type(each.reader) is mixture.Latents]
    fits = [each.heads(z) for each in members]  # type: ignore[operator]
    return torch.cat(fits, 1).mean(1) if fits else z.new_zeros(len(z), learner.likelihood.n_parameters)


def typical_latents(structure: Structure, count: int) -> Tensor:
    """Aligned latents are standardised, so normal draws can stand in for data."""
    draws = torch.randn(count, len(structure.names), generator=torch.Generator().manual_seed(0))
    return draws * torch.from_numpy(structure.active)


@torch.no_grad()
def decoded(structure: Structure, z: Tensor) -> Tensor:
    """The inputs that aligned latents (a, b, latents) stand for."""
    learner = structure.learner
    return learner.ivae.decode(learner.mixture.basis.inverse(z.flatten(0, 1))).unflatten(0, z.shape[:2])


def swept(z: Tensor, latent: int, n_starts: int, n_steps: int) -> Tensor:
    """(starts, steps, latents): the first rows of `z`, as one latent steps over its range in all of them."""
    low, high = np.quantile(z[:, latent].numpy(), [0.01, 0.99])
    rows = z[:n_starts, None].repeat(1, n_steps, 1)
    rows[..., latent] = torch.linspace(low, high if high > low else low + 1, n_steps)
    return rows


def feature_movements(structure: Structure) -> np.ndarray:
    """[latent, feature]: how far the decoded feature moves with the latent, both in standard deviations."""
    z, scale = typical_latents(structure, 32), structure.learner.ivae.coder.scaler.variance.sqrt()
    steps = torch.eye(z.shape[1])[:, None]
    movements = (decoded(structure, z + steps) - decoded(structure, z - steps)).mean(1)
    return (movements / (2 * scale)).where(scale > 0, 0).numpy()


def feature_shares(structure: Structure) -> np.ndarray:
    """[latent, feature]: the feature's share of the squared movement: what the latent stands for."""
    if structure.columns and structure.is_plain.all():
        return np.eye(len(structure.names))
    squares = feature_movements(structure) ** 2
    if structure.columns:
        # An axis is its column less what the others predict of it. Holding it drags that column along.
        squares[structure.is_plain] = np.eye(len(squares))[structure.is_plain]
    return squares / squares.sum(1, keepdims=True).clip(1e-30)

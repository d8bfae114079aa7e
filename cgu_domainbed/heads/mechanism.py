"""A coarse model of the shortcut's own mechanism, p(y | z_o, u)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.likelihoods import Likelihood


@torch.enable_grad()
def fit_mechanism(likelihood: Likelihood, axes: Tensor, y: Tensor, domain: Tensor) -> Tensor:
    """Each row's p(y | axes, u), linear in the axes within each domain.

    Anything richer would also soak up the stable signal that leaks into an axis.
    """
    marginal = likelihood.marginal(y)
    u = F.one_hot(domain).float()
    design = (u[:, :, None] * F.pad(axes, (0, 1), value=1)[:, None, :]).flatten(1)
    weight = torch.zeros(design.shape[1], likelihood.n_parameters, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = likelihood.nll(marginal + design @ weight, y).mean() + 0.05 * weight.square().sum() / len(y)
        value.backward()
        return value

    optimiser.step(loss)
    return marginal + design @ weight.detach()

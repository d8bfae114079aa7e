"""Training as if a shortcut among learnt latents had been set at random.

Hiding its latents is not enough, since a network recovers it from the others. So whatever trains on labels
does so beside a frozen model of what the shortcut says of y, and gains nothing by reading it.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.fitted import Fitted
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.rows import Rows, find_ids
from cgu_domainbed.shortcuts.alignment import aligned
from cgu_domainbed.shortcuts.sample import Cells


class Shortcut(Fitted):
    """The shortcut in each row that was judged, in the order of their `ids`."""

    latents: Tensor
    """Its place among the aligned latents."""
    ids: Tensor
    values: Tensor
    offsets: Tensor | None
    """The parameters of p(y | shortcut, u), if it is cut."""

    def realigned(self, basis: Basis, rows: Rows) -> Basis:
        """A basis in which it has the same latents again, after the encoder has trained on.

        Only rows whose labels the encoder never saw show what the other latents still draw from it.
        """
        places, were_judged = find_ids(self.ids, rows.ids)
        rows, values = rows[were_judged], self.values[places[were_judged]]
        z, new = basis.of(rows.mean), rows.are_unlabelled
        patterns = patterns_of(values[new], z[new], rows[new]).double().numpy()
        freed, axes = aligned(basis, rows, patterns, basis.active.numpy())
        order = [latent for latent in range(len(basis.centre)) if latent not in axes]
        for place, axis in zip(self.latents.tolist(), axes, strict=True):
            order.insert(place, axis)
        transform = freed.transform[:, order]
        estimates = torch.linalg.pinv(z.double(), rtol=1e-4).float() @ values
        transform[:, self.latents] = basis.transform @ estimates
        return Basis(basis.centre, transform)


def patterns_of(shortcuts: Tensor, values: Tensor, rows: Rows) -> Tensor:
    """(shortcuts, values): how the values move with each shortcut, among rows of the same y and domain."""
    within = Cells(shortcuts, rows.y, rows.domain).residuals
    return torch.linalg.pinv(torch.from_numpy(within)).float() @ values


@torch.enable_grad()
def fit_mechanism(likelihood: Likelihood, shortcuts: Tensor, y: Tensor, domain: Tensor) -> Tensor:
    """Each row's p(y | shortcuts, u), linear in the shortcuts within each domain.

    Anything richer would also soak up the stable signal that leaks into their latents.
    """
    marginal = likelihood.marginal(y)
    u = F.one_hot(domain).float()
    design = (u[:, :, None] * F.pad(shortcuts, (0, 1), value=1)[:, None, :]).flatten(1)
    weight = torch.zeros(design.shape[1], likelihood.n_parameters, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        value = likelihood.nll(marginal + design @ weight, y).mean() + 0.05 * weight.square().sum() / len(y)
        value.backward()
        return value

    optimiser.step(loss)
    return marginal + design @ weight.detach()

"""A task for heads, from plain tensors."""

import torch

from cgu_domainbed.cuts.cut import Cut
from cgu_domainbed.cuts.intervention import Shortcut
from cgu_domainbed.heads.mixture import Latents
from cgu_domainbed.heads.predictors import Training
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.rows import Rows


def validation_of(likelihood, x, y, masks, domain=None, offsets=None, saw_labels=False):
    ids, masks = torch.arange(len(x)), masks.bool()
    rows = Rows(x, 0 * x, x[:, :0], y, 0 * ids if domain is None else domain, ids, ids)
    cut = Cut(torch.zeros_like(masks), Shortcut(ids[:0], ids, x[:, :0], offsets), len(x))
    basis = Basis(0 * x[0], torch.eye(x.shape[1]))
    return Training(likelihood, rows, basis, None, masks, cut, saw_labels).validation(Latents(), masks)

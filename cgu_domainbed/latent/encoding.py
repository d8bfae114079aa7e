"""All the training rows, as the stages after the first see them."""

from collections.abc import Iterable
from dataclasses import replace

import torch

from cgu_domainbed.encoders.scaling import RunningScaler, at_least_float32
from cgu_domainbed.latent.ivae import IVAE
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.rows import Batch, Rows


@torch.no_grad()
def encode_rows(ivae: IVAE, targets: RunningScaler, likelihood: Likelihood, batches: Iterable[Batch]) -> Rows:
    """On the CPU. Columns and quantities are first scaled anew by all the rows, in their own precision."""
    are_columns, device = ivae.coder.names_columns, targets.count.device
    if are_columns:
        batches = [
            each if each.x.is_floating_point() else replace(each, x=each.x.double()) for each in batches
        ]
        ivae.coder.scaler.cpu().refit(torch.cat([at_least_float32(each.x).cpu() for each in batches]))
        ivae.to(device)
    parts = []
    for batch in batches:
        mean, spread, features = ivae.encode(batch.x)
        features = features[:, : 0 if are_columns else None]
        part = Rows(mean, spread, features, at_least_float32(batch.y), batch.domain, batch.subject, batch.ids)
        parts.append([column.cpu() for column in vars(part).values()])
    rows = Rows(*map(torch.cat, zip(*parts, strict=True)))
    if likelihood.discrete:
        return rows
    targets.cpu().refit(rows.y)
    rows = replace(rows, y=targets(rows.y))
    targets.to(device)
    return rows

"""Ten heads against one, in CPU time on one thread. The target is at most 2."""

import time
from functools import partial
from unittest import mock

import numpy as np
import torch

from cgu_domainbed.cuts.cut import Cut
from cgu_domainbed.heads import training
from cgu_domainbed.heads.mixture import Latents
from cgu_domainbed.heads.network import Networks
from cgu_domainbed.heads.predictors import Training
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.settings import Settings


@mock.patch.object(training, "PATIENCE", 100)
def seconds(n_heads: int) -> float:
    """For 450 steps, on blankets that all differ."""
    z, ids, likelihood = torch.randn(40_000, 32), torch.arange(40_000), Categorical(2)
    rows = Rows(z, torch.rand_like(z), z[:, :0], likelihood.features(z[:, -1] > 0), 0 * ids, ids, ids)
    masks, basis = ~torch.eye(n_heads, 32, dtype=torch.bool), Basis(torch.zeros(32), torch.eye(32))
    found = Training(likelihood, rows, basis, None, masks, Cut(~masks, None, len(z)), saw_labels=False)
    validation, start = found.validation(Latents(), masks), time.process_time()
    training.GradientDescent(partial(Networks.untrained, width=Settings.head_width), 450)(
        validation, Noise(0)
    )
    return time.process_time() - start


if __name__ == "__main__":
    torch.set_num_threads(1)
    one, ten = np.min([(seconds(1), seconds(10)) for _ in range(3)], axis=0)
    print(f"Ten heads take {ten / one:.2f} times as long as one")

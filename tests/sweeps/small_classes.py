"""Datasets on which a job takes a moment, and algorithms that make poor lenders."""

import numpy as np
import torch
from domainbed import algorithms, datasets

from cgu_domainbed.plugin.datasets.base import PluginDataset


class Signs(PluginDataset):
    """The second column is a shortcut."""

    ENVIRONMENTS = ("a", "b", "c")
    SHARED_HPARAMS = {"encoder": "mlp", "encoder_width": 16}  # noqa: RUF012

    def load(self, options):
        rng, inputs, targets = np.random.default_rng(self.trial_seed), [], []
        for agreement in (0.95, 0.7, 0.1):
            cause = rng.normal(size=500)
            targets.append(y := (cause + rng.normal(size=500) / 2 > 0).astype(np.int64))
            inputs.append(np.c_[cause, np.where(rng.random(500) < agreement, y, 1 - y), rng.normal(size=500)])
        self.set_domains(inputs, targets, 2)


class Lines(PluginDataset):
    ENVIRONMENTS = ("a", "b", "c")
    TARGET_UNIT = "m"

    def load(self, options):
        rng = np.random.default_rng(0)
        inputs = rng.normal(size=(3, 1000, 2))
        self.set_domains(list(inputs), list(inputs[..., 0] + rng.normal(size=(3, 1000)) / 2))


class _Shaken(torch.utils.data.TensorDataset):
    def __getitem__(self, index):
        x, y = super().__getitem__(index)
        return x + torch.randn_like(x), y


class Pictures(datasets.MultipleDomainDataset):
    """Augmented in training, as the host's photos are."""

    ENVIRONMENTS = ("a", "b", "c")
    N_WORKERS = 0

    def __init__(self, root, test_envs, hparams):
        self.input_shape, self.num_classes = (3, 34, 34), 2
        y = torch.arange(100) % 2
        inputs = torch.randn(3, 100, 3, 34, 34, generator=torch.Generator().manual_seed(0))
        inputs[:, :, 0] += y[:, None, None] / 4
        shakes = hparams["data_augmentation"]
        self.datasets = [
            (_Shaken if shakes and env not in test_envs else torch.utils.data.TensorDataset)(x, y)
            for env, x in enumerate(inputs)
        ]


class Reshuffled(datasets.MultipleDomainDataset):
    """The job's seed deals the rows out to the domains, as in the host's ColoredMNIST."""

    ENVIRONMENTS = ("a", "b", "c")
    N_WORKERS = 0

    def __init__(self, root, test_envs, hparams):
        self.input_shape, self.num_classes = (3,), 2
        rows = torch.randn(300, 3, generator=torch.Generator().manual_seed(0))[torch.randperm(300)]
        self.datasets = [torch.utils.data.TensorDataset(x, (x[:, 0] > 0).long()) for x in rows.split(100)]


class Failing(algorithms.ERM):
    def update(self, minibatches, unlabeled=None):
        raise RuntimeError("told to fail")


class Forgetful(algorithms.ERM):
    """What it has learnt is not all in its state_dict."""

    sign = 1

    def update(self, minibatches, unlabeled=None):
        self.sign = -1
        return super().update(minibatches)

    def predict(self, x):
        return self.sign * super().predict(x)

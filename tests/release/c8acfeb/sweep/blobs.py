"""The first input tells the class. The variable STOP_AT ends the job after so many rows were read."""

import os

import torch
from domainbed import datasets


class _Rows(torch.utils.data.TensorDataset):
    read = 0

    def __getitem__(self, index):
        _Rows.read += 1
        if str(_Rows.read) == os.environ.get("STOP_AT"):
            os._exit(1)
        return super().__getitem__(index)


class Blobs(datasets.MultipleDomainDataset):
    ENVIRONMENTS = ("near", "middle", "far")
    N_STEPS, CHECKPOINT_FREQ, N_WORKERS = 61, 30, 0

    def __init__(self, root, test_envs, hparams):
        self.input_shape, self.num_classes = (4,), 2
        inputs = torch.randn(3, 100, 4, generator=torch.Generator().manual_seed(0))
        self.datasets = [_Rows(x, (x[:, 0] > 0).long()) for x in inputs]

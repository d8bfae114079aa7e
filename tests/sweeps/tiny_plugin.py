"""A second DomainBed plugin: a dataset so small that a job takes a moment. Files in its folder steer it."""

import os
import time
from pathlib import Path


def register():
    import torch
    from domainbed import datasets

    class Tiny(datasets.MultipleDomainDataset):
        ENVIRONMENTS = ("a", "b", "c")
        N_WORKERS = 0

        def __init__(self, root, test_envs, hparams):
            Path(root, f"started-{test_envs[0]}-{os.getpid()}").touch()
            deadline = time.monotonic() + 600
            while Path(root, f"hold-{test_envs[0]}").exists() and time.monotonic() < deadline:
                time.sleep(0.05)
            if Path(root, f"fail-{test_envs[0]}").exists():
                raise RuntimeError("told to fail")
            self.input_shape, self.num_classes = (4,), 2
            inputs = torch.randn(3, 50, 4)
            self.datasets = [torch.utils.data.TensorDataset(x, (x[:, 0] > 0).long()) for x in inputs]

    datasets.Tiny = Tiny

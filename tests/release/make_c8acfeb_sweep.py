"""Saves a sweep in `c8acfeb/sweep/`: its folder with one job interrupted, its records and its report.

Run it as `make_c8acfeb_models.py` says.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cgu_domainbed.checkout.hook import set_patched

SWEEP = Path(__file__).absolute().parent / "c8acfeb" / "sweep"
EXPERIMENT = """\
include = ["blobs.py"]
datasets = ["Blobs"]
held_out = [2]
trials = 2
leave_one_out = true

[[rows]]
algorithm = "ERM"
hparams = { batch_size = 16, mlp_width = 8, mlp_depth = 2, mlp_dropout = 0.0 }

[[rows]]
algorithm = "CGUBayes"
hparams = { batch_size = 16, head_width = 8, head_steps = 30, n_graphs = 2, sampler_effort = 0.05 }
"""
BLOBS = '''\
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
'''


def main():
    source = Path(os.environ.get("DOMAINBED_DIR") or "~/DomainBed").expanduser()
    SWEEP.mkdir(parents=True)
    (SWEEP / "experiment.toml").write_text(EXPERIMENT)
    (SWEEP / "blobs.py").write_text(BLOBS)
    with tempfile.TemporaryDirectory() as host:
        shutil.copytree(source / "domainbed", Path(host, "domainbed"), ignore=shutil.ignore_patterns("data"))
        set_patched(Path(host), True)
        path = {"PYTHONPATH": os.pathsep.join([host, os.environ["PYTHONPATH"]])}

        def cgu(command, **env):
            arguments = [sys.executable, "-m", "cgu_domainbed", *command.split()]
            return subprocess.run(arguments, cwd=SWEEP, env=os.environ | path | env).returncode

        assert cgu("sweep experiment.toml --output-dir jobs") == 0
        shutil.rmtree(next(SWEEP.glob("jobs/*CGUBayes_env2_*trial1*")))
        assert cgu("sweep experiment.toml --output-dir jobs", STOP_AT="2000") == 1
        assert cgu("report jobs --export records.jsonl.gz --output report.csv") == 0
    for log in [*SWEEP.glob("jobs/*/*.txt"), *SWEEP.glob("jobs/*/lock")]:  # They name this machine's folders.
        log.unlink()


if __name__ == "__main__":
    main()

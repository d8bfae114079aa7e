"""What `cgu sweep` needs from the host: its names, its seeds and its imports."""

import sys
import threading
from importlib import import_module

import torch
from domainbed import algorithms, datasets, hparams_registry
from domainbed.lib import misc

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.sweeps.experiment import Experiment
from cgu_domainbed.sweeps.plan import PlannedJob, plan_jobs
from cgu_domainbed.sweeps.task import TRAIN_MODULE

# The host's featurizer reads these for any algorithm, but declares them only for some.
_UNDECLARED_HPARAMS = {"mlp_width", "mlp_depth", "mlp_dropout"}


def plan(experiment: Experiment) -> tuple[list[PlannedJob], dict[str, list[str]]]:
    """Check the experiment's names against the host. Returns its jobs, and each dataset's domains."""
    environments = {dataset: _domains(dataset) for dataset in experiment.held_out}
    for row in experiment.rows:
        if not isinstance(getattr(algorithms, row.algorithm, None), type):
            raise InputError(
                f"Unknown algorithm {row.algorithm!r}. {suggest(row.algorithm, algorithms.ALGORITHMS)}"
            )
        defaults = (hparams_registry.default_hparams(row.algorithm, dataset) for dataset in environments)
        known = _UNDECLARED_HPARAMS.union(*defaults)
        if unknown := sorted(row.hparams.keys() - known):
            raise InputError(
                f"Row {row.label!r}: {row.algorithm} has no hyperparameter {unknown[0]!r} in DomainBed's "
                f"hparams_registry. {suggest(unknown[0], sorted(known))}"
            )
    return plan_jobs(experiment, environments, misc.seed_hash), environments


def _domains(dataset: str) -> list[str]:
    if not (names := getattr(getattr(datasets, dataset, None), "ENVIRONMENTS", None)):
        raise InputError(f"Unknown dataset {dataset!r}. {suggest(dataset, datasets.DATASETS)}")
    return [str(name) for name in names]


def preload_train() -> bool:
    """Import what every job needs. Returns whether jobs can safely be forks of this process."""
    import_module(TRAIN_MODULE)
    del sys.modules[TRAIN_MODULE]  # runpy warns of a script that is already imported
    return sys.platform == "linux" and threading.active_count() == 1 and not torch.cuda.is_initialized()

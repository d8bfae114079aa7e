"""What `cgu sweep` needs from the host: its names, its seeds and its imports."""

import sys
import threading
from argparse import Namespace
from contextlib import redirect_stdout
from importlib import import_module

import torch
from domainbed import algorithms, datasets, hparams_registry
from domainbed.lib import misc

from cgu_domainbed.errors import InputError, suggest
from cgu_domainbed.plugin.fast_loader import FAST_LOADER
from cgu_domainbed.plugin.hparams import WORKERS, host_table, is_ours, plugin_hparams
from cgu_domainbed.plugin.included import is_included
from cgu_domainbed.plugin.inheritance import with_inheritance
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.plugin.registration import include
from cgu_domainbed.plugin.sources import classes_of, loaded
from cgu_domainbed.sweeps.experiment import Experiment, Row
from cgu_domainbed.sweeps.plan import PlannedJob, plan_jobs
from cgu_domainbed.sweeps.task import TRAIN_MODULE

# These apply to any algorithm, but the registry declares them only for some, or for none.
_UNDECLARED_HPARAMS = {"mlp_width", "mlp_depth", "mlp_dropout", "encoder", "encoder_width"}
_UNDECLARED_HPARAMS |= {
    "backbone",
    "backbone_weights",
    "image_size",
    "precision",
    WORKERS,
    FAST_LOADER,
    "cache_dir",
}
_UNDECLARED_HPARAMS |= {"data_augmentation", "freeze_bn", "resnet18", "resnet50_augmix", "resnet_dropout"}
_UNDECLARED_HPARAMS |= {"dinov2", "vit", "vit_attn_tune", "vit_dropout"}


def plan(experiment: Experiment) -> tuple[list[PlannedJob], dict[str, list[str]]]:
    """Check the experiment's names and values. Returns its jobs, and each dataset's domains."""
    include(experiment.include)
    environments = {dataset: _domains(dataset) for dataset in experiment.held_out}
    for row in experiment.rows:
        _check_row(row, list(environments))
    jobs = plan_jobs(with_inheritance(experiment, _UNDECLARED_HPARAMS), environments, misc.seed_hash)
    for job in {(job.label, job.args["dataset"]): job for job in jobs}.values():
        _check_settings(job)
    return jobs, environments


def _check_row(row: Row, dataset_names: list[str]) -> None:
    algorithm = getattr(algorithms, row.algorithm, None)
    if not isinstance(algorithm, type):
        raise InputError(
            f"Unknown algorithm {row.algorithm!r}. {suggest(row.algorithm, algorithms.ALGORITHMS)}"
        )
    options = getattr(algorithm, "OPTIONS", None)
    classes = [algorithm, *(getattr(datasets, name) for name in dataset_names)]
    if not options and any(is_included(cls) and not hasattr(cls, "OPTIONS") for cls in classes):
        return  # Nothing says which hparams the user's class reads.
    defaults = (hparams_registry.default_hparams(row.algorithm, dataset) for dataset in dataset_names)
    known = _UNDECLARED_HPARAMS.union(*defaults)
    if unknown := sorted(row.hparams.keys() - known):
        raise InputError(
            f"Row {row.label!r}: {row.algorithm} has no hyperparameter {unknown[0]!r} in "
            f"{'its OPTIONS or ' if options else ''}DomainBed's hparams_registry. "
            f"{suggest(unknown[0], sorted(known))}"
        )


def _check_settings(planned: PlannedJob) -> None:
    """Build the job's settings as it will itself. Its notes can wait until then."""
    job = Job(Namespace(**{"steps": None, "hparams": None} | planned.args))
    algorithm, dataset = job.args.algorithm, job.args.dataset
    try:
        if is_ours(algorithm, dataset, job.given):
            with redirect_stdout(None):
                plugin_hparams(host_table, algorithm, dataset, None, job)
    except InputError as error:
        raise InputError(f"Row {planned.label!r} on {dataset}: {error}") from error


def _domains(dataset: str) -> list[str]:
    if not (names := getattr(getattr(datasets, dataset, None), "ENVIRONMENTS", None)):
        raise InputError(f"Unknown dataset {dataset!r}. {suggest(dataset, datasets.DATASETS)}")
    return [str(name) for name in names]


def may_download(dataset: str) -> bool:
    """Whether it is one of the host's own, which would make a missing data folder and fetch into it."""
    kind = getattr(datasets, dataset)
    return kind.__module__ == datasets.__name__ and not issubclass(kind, datasets.Debug)


def preload_train(jobs: list[PlannedJob]) -> bool:
    """Import what every job needs. Returns whether jobs can safely be forks of this process."""
    for job in jobs:
        for cls in classes_of(job.args["algorithm"], job.args["dataset"]):
            loaded(cls)
    import_module(TRAIN_MODULE)
    del sys.modules[TRAIN_MODULE]  # runpy warns of a script that is already imported
    return sys.platform == "linux" and threading.active_count() == 1 and not torch.cuda.is_initialized()

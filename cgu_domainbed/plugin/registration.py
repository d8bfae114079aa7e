"""Putting the plugin's names where DomainBed looks them up."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from domainbed import algorithms, command_launchers, datasets

from cgu_domainbed.plugin.algorithms import ALGORITHMS
from cgu_domainbed.plugin.baselines import BASELINES
from cgu_domainbed.plugin.datasets import DATASETS
from cgu_domainbed.plugin.datasets.described import described_datasets
from cgu_domainbed.plugin.included import host_module, load_classes
from cgu_domainbed.plugin.launchers import parallel, slurm
from cgu_domainbed.plugin.patches import patch_host
from cgu_domainbed.sweeps.host_tasks import INCLUDE, files_in


@cache
def install() -> None:
    add(*ALGORITHMS.values(), *BASELINES.values(), *DATASETS)
    add(*described_datasets())  # After ours, whose names are then taken.
    command_launchers.REGISTRY.update(parallel=parallel, slurm=slurm)
    patch_host()
    include(files_in(INCLUDE))  # Last, so that what they import from the host is already patched.


def include(files: Iterable[Path]) -> None:
    """Add the algorithms and datasets of users' own Python files."""
    for path in files:
        add(*load_classes(path))


def add(*classes: Any) -> None:
    for cls in classes:
        module = host_module(cls)
        names = algorithms.ALGORITHMS if module is algorithms else datasets.DATASETS
        setattr(module, cls.__name__, cls)
        if cls.__name__ not in names:
            names.append(cls.__name__)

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
from cgu_domainbed.plugin.included import load_classes
from cgu_domainbed.plugin.launchers import LAUNCHERS
from cgu_domainbed.plugin.patches import patch_host
from cgu_domainbed.sweeps.includes import files_in_environment


@cache
def install() -> None:
    for cls in (*ALGORITHMS.values(), *BASELINES.values(), *DATASETS):
        add(cls)
    for cls in described_datasets():  # After ours, whose names are then taken.
        add(cls)
    command_launchers.REGISTRY.update(LAUNCHERS)
    patch_host()
    include(files_in_environment())  # Last, so that what they import from the host is already patched.


def include(files: Iterable[Path]) -> None:
    """Add the algorithms and datasets of users' own Python files."""
    for path in files:
        for cls in load_classes(path):
            add(cls)


def add(cls: Any) -> None:
    is_algorithm = issubclass(cls, algorithms.Algorithm)
    module, names = (algorithms, algorithms.ALGORITHMS) if is_algorithm else (datasets, datasets.DATASETS)
    setattr(module, cls.__name__, cls)
    if cls.__name__ not in names:
        names.append(cls.__name__)

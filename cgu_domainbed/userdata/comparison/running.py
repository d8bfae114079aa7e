"""Running the folds side by side."""

import os
import re
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

import torch
from joblib import Parallel, cpu_count, delayed, parallel_config
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from cgu_domainbed.devices import find_device
from cgu_domainbed.errors import InputError, abridged
from cgu_domainbed.estimators import OutOfRangeWarning
from cgu_domainbed.userdata.comparison.fold import Site, run_fold
from cgu_domainbed.userdata.comparison.study import Study

MOST_FOLDS = 12
Notes = list[tuple[type[Warning], str]]


def plan_folds(sites: list[Any], folds: int | None) -> list[list[Any]]:
    """The sites that each fold holds out. They are dealt out in turn, so no label has a say."""
    if len(sites) < 2:
        raise InputError(f"To compare, two or more domains are needed, and every row is from {sites[0]!r}.")
    if folds is not None and not (isinstance(folds, Integral) and folds >= 2):
        raise InputError(f"`folds` must be a whole number from 2 up, and not {folds!r}.")
    count = min(folds or MOST_FOLDS, len(sites))
    return [sites[start::count] for start in range(count)]


def run_folds(study: Study, plan: list[list[Any]], jobs: int | None, progress: bool) -> list[Site]:
    """Every site's results, in the order of `study.sites`. The folds' warnings are given again here."""
    if jobs is not None and not (isinstance(jobs, Integral) and jobs >= 1):
        raise InputError(f"`jobs` must be a whole number from 1 up, and not {jobs!r}.")
    jobs = jobs or (cpu_count() if find_device(study.estimator.device).type == "cpu" else 1)
    with parallel_config("loky", inner_max_num_threads=1, initializer=_end_with, initargs=(os.getpid(),)):
        parallel = Parallel(min(jobs, len(plan)), return_as="generator_unordered", batch_size=1)
        running = parallel(delayed(_job)(study, held_out) for held_out in plan)
        done = list(
            tqdm(running, "holding out sites", len(plan), disable=not progress, unit="fold", ncols=88)
        )
    order = study.sites
    done.sort(key=lambda fold: order.index(fold[0][0].label))
    _warn_once(done)
    return sorted((site for sites, _ in done for site in sites), key=lambda site: order.index(site.label))


def _end_with(parent: int) -> None:
    """A killed process cannot stop its workers, so each watches for that itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _job(study: Study, held_out: list[Any]) -> tuple[list[Site], Notes]:
    with _one_thread(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        warnings.simplefilter("ignore", OutOfRangeWarning)  # A remark names the sites where it matters.
        sites = run_fold(study, held_out)
    return sites, [(note.category, str(note.message)) for note in caught]


@contextmanager
def _one_thread() -> Iterator[None]:
    """A model depends on its thread count, and the scores must not depend on `jobs`."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)


def _warn_once(done: list[tuple[list[Site], Notes]]) -> None:
    """The folds share most of their rows, so they say much the same, with other counts and examples."""
    said = set()
    for sites, notes in done:
        for category, message in notes:
            gist = re.sub(r"\(.*?\)|\d[\d,.]*", "", message) if category is UserWarning else category
            if gist not in said:
                said.add(gist)
                held_out = abridged(repr(site.label) for site in sites)
                warnings.warn(f"With {held_out} held out: {message}", category, stacklevel=5)

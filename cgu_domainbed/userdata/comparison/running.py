"""Running the folds side by side."""

import os
import re
import threading
import time
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import torch
from joblib import Parallel, delayed, parallel_config
from tqdm import tqdm

from cgu_domainbed.errors import InputError, abridged
from cgu_domainbed.estimators import OutOfRangeWarning
from cgu_domainbed.userdata.comparison.fold import Site

MOST_FOLDS = 12
Fold = Callable[[list[Any]], dict[Any, Site]]


def plan_folds(sites: list[Any], folds: int | None) -> list[list[Any]]:
    """The sites that each fold holds out. They are dealt out in turn, so no label has a say."""
    if len(sites) < 2:
        raise InputError(f"To compare, two or more domains are needed, and every row is from {sites[0]!r}.")
    if folds is not None and not (isinstance(folds, Integral) and folds >= 2):
        raise InputError(f"`folds` must be a whole number from 2 up, and not {folds!r}.")
    count = min(folds or MOST_FOLDS, len(sites))
    return [sites[start::count] for start in range(count)]


def run_folds(fold: Fold, plan: list[list[Any]], jobs: int, progress: bool) -> dict[Any, Site]:
    """Every site's results, with its fold's number. The folds' warnings are given again here."""
    if not (isinstance(jobs, Integral) and jobs >= 1):
        raise InputError(f"`jobs` must be a whole number from 1 up, and not {jobs!r}.")
    with parallel_config("loky", inner_max_num_threads=1, initializer=_end_with, initargs=(os.getpid(),)):
        parallel = Parallel(min(jobs, len(plan)), return_as="generator", batch_size=1)
        running = parallel(delayed(_job)(fold, held_out) for held_out in plan)
        done = list(
            tqdm(running, "holding out sites", len(plan), disable=not progress, unit="fold", ncols=88)
        )
    # The folds share most of their rows, so they say much the same, with other counts and examples.
    said = set()
    for sites, notes in done:
        for category, message in notes:
            gist = re.sub(r"\(.*?\)|\d[\d,.]*", "", message) if category is UserWarning else category
            if gist not in said:
                said.add(gist)
                warnings.warn(
                    f"With {abridged(map(repr, sites))} held out: {message}", category, stacklevel=4
                )
    return {
        label: site._replace(facts={"fold": number} | site.facts)
        for number, (sites, _) in enumerate(done, 1)
        for label, site in sites.items()
    }


def _end_with(parent: int) -> None:
    """A killed process cannot stop its workers, so each watches for that itself."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _job(fold: Fold, held_out: list[Any]) -> tuple[dict[Any, Site], list[tuple[type[Warning], str]]]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # As in a worker, since a network depends on its thread count.
    try:
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            warnings.simplefilter("ignore", OutOfRangeWarning)  # A remark names the sites where it matters.
            return fold(held_out), [(note.category, str(note.message)) for note in caught]
    finally:
        torch.set_num_threads(threads)

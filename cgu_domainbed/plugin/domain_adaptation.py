"""What the host's train script lacks for `--task domain_adaptation`."""

import json
import re
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from functools import wraps
from typing import Any

import torch

from cgu_domainbed.errors import InputError
from cgu_domainbed.plugin.algorithms import ALGORITHMS, LearnerAlgorithm
from cgu_domainbed.plugin.job import script_variables
from cgu_domainbed.sweeps.host_tasks import ADAPTATION, SHARE, check_share


def take_share_from_hparams(job: Namespace) -> None:
    """The host's sweep cannot pass --uda_holdout_fraction, but it does pass --hparams."""
    given = json.loads(job.hparams) if job.hparams else {}
    if SHARE in given:
        check_share(job.task, given[SHARE])
        if vars(job)[SHARE] not in (0, given[SHARE]):
            raise InputError(f"--{SHARE} and the hparam {SHARE} differ. Give only one of them.")
        setattr(job, SHARE, given[SHARE])


def with_unlabelled_splits(initialise: Callable[..., None]) -> Callable[..., None]:
    """Wrap `InfiniteDataLoader.__init__`, for the loaders of unlabelled rows."""

    @wraps(initialise)
    def build(self: Any, dataset: Any, weights: Any, batch_size: int, num_workers: int) -> None:
        script = script_variables()
        is_unlabelled = any(dataset is split for split, _ in script.get("uda_splits", ()))
        if is_unlabelled and weights is None:  # The host would wait for ever for a full batch.
            batch_size = min(batch_size, len(dataset))
        initialise(self, dataset, weights, batch_size, num_workers)
        if is_unlabelled and script["args"].algorithm in ALGORITHMS:
            _require_rows_of_each_domain(script)
            self._infinite_iterator = _sparing_the_random_stream(self._infinite_iterator)

    return build


def _require_rows_of_each_domain(script: Mapping[str, Any]) -> None:
    # The host drops an empty split, after which a batch's position no longer tells its domain.
    job = script["args"]
    if job.task == ADAPTATION and len(script["uda_splits"]) < len(job.test_envs):
        raise InputError(f"{SHARE}={vars(job)[SHARE]} leaves a held-out domain no unlabelled row. Raise it.")


def _sparing_the_random_stream(batches: Iterator[Any]) -> Iterator[Any]:
    """The training batches come from the same global stream, and must be those of the other task."""
    while True:
        with torch.random.fork_rng(devices=[]):
            batch = next(batches)
        yield batch


def with_each_domain_adapted(accuracy: Callable[..., float]) -> Callable[..., float]:
    """Wrap `misc.accuracy`: score a held-out domain as adapted to it, and a training domain as trained.

    The host selects by the training domains, where a model adapted to a reversed domain would lose to step 0.
    """

    @wraps(accuracy)
    def score(network: Any, loader: Any, weights: Any, device: Any) -> float:
        if isinstance(network, LearnerAlgorithm) and network.adaptations and (script := script_variables()):
            with network.adapted_to(_position_among_held_out(loader, script)):
                return accuracy(network, loader, weights, device)
        return accuracy(network, loader, weights, device)

    return score


def _position_among_held_out(loader: Any, script: Mapping[str, Any]) -> int | None:
    """None for a training domain's loader."""
    names = dict(zip(script.get("eval_loaders", ()), script.get("eval_loader_names", ()), strict=False))
    if not (match := re.fullmatch(r"env(\d+)_(in|out|uda)", names.get(loader, ""))):
        raise InputError(
            "This train script does not name its splits in `eval_loaders` and `eval_loader_names`, so the "
            "adapted models cannot be matched to their domains. Use DomainBed's own for this task."
        )
    index, held_out = int(match[1]), sorted(script["args"].test_envs)
    if match[2] == "uda":  # The host numbers these among themselves, not by domain.
        return index
    return held_out.index(index) if index in held_out else None

"""Every change that the plugin makes to DomainBed's own code, and why it is needed.

The train script runs as `__main__` and cannot be patched, so each patch is on a library function that the
script calls. They stand here in the order of those calls. Each is given the host's function first.
"""

import inspect
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial, wraps
from typing import Any

import numpy as np
import torch
from domainbed import algorithms, datasets, hparams_registry, model_selection, networks
from domainbed.lib import fast_data_loader, misc
from torch import Tensor, nn
from torch.utils.data import StackDataset

from cgu_domainbed.devices import explaining_memory
from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.errors import InputError
from cgu_domainbed.files import saving_with_torch
from cgu_domainbed.plugin import domain_adaptation
from cgu_domainbed.plugin.algorithms import ALGORITHMS, LearnerAlgorithm
from cgu_domainbed.plugin.baselines.base import Baseline
from cgu_domainbed.plugin.datasets.base import PluginDataset
from cgu_domainbed.plugin.evaluation import Evaluation
from cgu_domainbed.plugin.fast_loader import CachedPhotos, cache_domains, wants_fast_loader
from cgu_domainbed.plugin.feed import Feed
from cgu_domainbed.plugin.hparams import (
    host_table,
    is_ours,
    loader_workers,
    plugin_hparams,
    suit_small_inputs,
)
from cgu_domainbed.plugin.included import is_included
from cgu_domainbed.plugin.job import IS_OUTSIDE, Job
from cgu_domainbed.plugin.lending import Loan
from cgu_domainbed.plugin.metric import is_regression, regression_score
from cgu_domainbed.plugin.photos import built_again, require_image_size, same_split, suit_backbone
from cgu_domainbed.plugin.records import WatchedHparams, withdraw_unread, write_facts
from cgu_domainbed.plugin.refusals import refuse_unfit
from cgu_domainbed.plugin.regression import regression_stand_in
from cgu_domainbed.plugin.resuming import CHECKPOINT
from cgu_domainbed.plugin.sources import Reading
from cgu_domainbed.plugin.trunks import ACTIVATIONS, FLAT_INPUT_HPARAMS, TRUNK_SETTINGS, is_photo, trunk_for
from cgu_domainbed.sweeps.host_tasks import SHARE
from cgu_domainbed.sweeps.sources import write_sources
from cgu_domainbed.sweeps.unfinished import UNSCORED, is_unfinished

Host = Callable[..., Any]
_TRAIN_OPTIONS = {"algorithm", "dataset", "test_envs", "steps", "trial_seed", "holdout_fraction", "hparams"}
PILOT_ROWS = 256  # Of each training domain.
_jobs: list[Job] = []  # The latest alone.


def patch_host() -> None:
    _wrap(hparams_registry, "default_hparams", _hparams)
    _wrap(hparams_registry, "random_hparams", _hparams)
    datasets.MultipleDomainDataset.__new__ = staticmethod(_new_dataset)
    _wrap(misc, "split_dataset", _split_dataset)
    _wrap(fast_data_loader.InfiniteDataLoader, "__init__", _training_loader)
    _wrap(fast_data_loader.FastDataLoader, "__init__", _evaluation_loader)
    algorithms.Algorithm.__new__ = staticmethod(_new_algorithm)
    _wrap(networks, "Featurizer", _featurizer)
    if hasattr(algorithms, "ERMPlusPlus"):
        _wrap(algorithms.ERMPlusPlus, "__init__", _erm_plus_plus)
    if hasattr(algorithms, "URM"):
        _wrap(algorithms.URM, "_modify_generator_output", _urm_activation)
    if hasattr(algorithms, "Fishr"):
        algorithms.backpack = algorithms.extend = lambda module: module
        _wrap(algorithms.Fishr, "_get_grads", _fishr_gradients)
    _wrap(misc, "accuracy", _accuracy)
    selection = model_selection.SelectionMethod
    selection.hparams_accs = classmethod(partial(_candidates, selection.hparams_accs.__func__))


def current_job() -> Job | None:
    """The job of the train script that is calling, known by its `args`; None when other code is calling."""
    frame = None if IS_OUTSIDE.get() else inspect.currentframe()
    while frame:
        args = frame.f_locals.get("args") if frame.f_globals.get("__package__") != __package__ else None
        if isinstance(args, Namespace) and vars(args).keys() >= _TRAIN_OPTIONS:
            if not _jobs or _jobs[0].args is not args:
                _jobs[:] = [Job(args)]
            _jobs[0].variables = frame.f_locals
            return _jobs[0]
        frame = frame.f_back
    return None


def _hparams(host: Host, algorithm: str, dataset: str, *draw: int, **named: int) -> dict[str, Any]:
    """The host's table knows neither our names, nor that a job is short or its inputs small."""
    seed, job = next(iter([*draw, *named.values()]), None), current_job()
    if job and (job.args.algorithm, job.args.dataset) != (algorithm, dataset):
        job = None
    ours = is_ours(algorithm, dataset, job.given if job else {})
    if not job:
        return (
            plugin_hparams(host_table, algorithm, dataset, seed, None)
            if ours
            else host(algorithm, dataset, *draw, **named)
        )
    if ours or job.is_in_sweep:
        job.reading = Reading(job.args)
    job.is_ours, job.draw, job.dataset, job.feeds, job.unlabelled = ours, seed, None, [], []
    job.loan = Loan(job) if job.is_in_sweep and not getattr(job.args, "skip_model_save", True) else None
    domain_adaptation.take_share_from_hparams(job)  # Here, since the host has yet to split the data.
    if ours:
        return WatchedHparams(plugin_hparams(host_table, algorithm, dataset, seed, job))
    return (WatchedHparams if job.is_in_sweep else dict)(host_table(algorithm, dataset, seed))


def _new_dataset(kind: type, *args: Any, **kwargs: Any) -> Any:
    """A dataset is not told the trial, on which the rows of ours depend."""
    dataset: Any = object.__new__(kind)
    if isinstance(dataset, PluginDataset):
        dataset.job = current_job()
    return dataset


def _split_dataset(host: Host, *args: Any, **kwargs: Any) -> Any:
    """The first call after the dataset is built. The host fixes the size of photos, and their normalisation.

    It also starts eight workers for each of a dozen loaders, however few cores the job has.
    """
    job = current_job()
    if job and job.dataset is None and job.variables.keys() >= {"dataset", "hparams"}:
        dataset = job.dataset = job.variables["dataset"]
        hparams = job.variables["hparams"]
        if job.reading and "output_dir" in job.args:
            write_sources(job.folder, job.reading.finish(dict(hparams)))
        if job.is_ours:
            first = dataset[0]  # The script has it in hand already, and it may be replaced.
            _prepare_loading(job, dataset, hparams)
            args = tuple(dataset[0] if each is first else each for each in args)
    return host(*args, **kwargs)


def _prepare_loading(job: Job, dataset: Any, hparams: dict[str, Any]) -> None:
    if is_hosts := not isinstance(dataset, PluginDataset):
        suit_backbone(dataset, hparams)
        if is_photo(dataset.input_shape) and wants_fast_loader(hparams):
            cache_domains(dataset, hparams)
    if isinstance(dataset[0], CachedPhotos):
        job.unaugmented = [domain.unaugmented() for domain in dataset]
        dataset.N_WORKERS = job.evaluation_workers = 0  # A worker cannot reach the GPU.
        return
    job.evaluation_workers = loader_workers(dataset, hparams, 1)
    dataset.N_WORKERS = loader_workers(dataset, hparams, len(dataset) - len(job.args.test_envs))
    augments = "data_augmentation" in getattr(hparams, "read", hparams) and hparams["data_augmentation"]
    if is_hosts and augments and job.args.algorithm in ALGORITHMS:
        job.unaugmented = built_again(type(dataset), job.args, hparams)
        suit_backbone(job.unaugmented, hparams)


def _training_loader(
    host: Host, self: Any, dataset: Any, weights: Any, batch_size: int, num_workers: int
) -> None:
    """The host waits for ever for a batch larger than its split, and does not say which rows it drew."""
    job = current_job()
    is_unlabelled = job is not None and domain_adaptation.is_unlabelled(dataset, job)
    if weights is None and batch_size > len(dataset):
        if not is_unlabelled:
            raise InputError(
                f"batch_size={batch_size} is larger than a training split of {len(dataset)} rows, so "
                f"DomainBed would wait for ever. Give --hparams a batch_size of {len(dataset)} or less."
            )
        batch_size = len(dataset)
    if not (job and job.args.algorithm in ALGORITHMS):
        return host(self, dataset, weights, batch_size, num_workers)
    if is_unlabelled:  # Our methods read the split itself, in their last step.
        domain_adaptation.require_rows_of_each_domain(job)
        job.unlabelled.append(dataset)
        return host(self, dataset, None, 1, 0)
    plain = same_split(dataset, job.dataset, job.unaugmented) if job.unaugmented else dataset
    seed = misc.seed_hash(torch.initial_seed(), len(job.feeds))
    job.feeds.append(Feed(dataset, plain, weights, batch_size, num_workers, seed, _subjects(dataset, job)))
    if job.is_pilot:
        job.feeds[-1].keep_first(PILOT_ROWS)
    self._infinite_iterator = job.feeds[-1].batches()
    return None


def _subjects(split: Any, job: Job) -> Tensor | None:
    if not isinstance(job.dataset, PluginDataset) or job.dataset.subjects is None:
        return None
    domain, rows = _origin(split)
    return torch.from_numpy(job.dataset.subjects[job.dataset.datasets.index(domain)][rows])


def _origin(split: Any) -> tuple[Any, np.ndarray]:
    """The domain that a split was cut from, and the places of its rows there."""
    rows = np.arange(len(split))
    while hasattr(split, "underlying_dataset"):
        rows, split = np.array(split.keys)[rows], split.underlying_dataset
    return split, rows


def _evaluation_loader(host: Host, self: Any, dataset: Any, batch_size: int, num_workers: int) -> None:
    """The host gives it as many workers as each training loader, and does not say which rows it drew."""
    job = current_job()
    workers = num_workers if not job or job.evaluation_workers is None else job.evaluation_workers
    if not (job and job.is_in_sweep):
        return host(self, dataset, batch_size, workers)

    def noted(batch: Any) -> Any:
        examples, self.latest_rows = batch
        return examples

    host(self, StackDataset(dataset, _origin(dataset)[1].tolist()), batch_size, workers)
    self._infinite_iterator, self.latest_rows = map(noted, self._infinite_iterator), None
    return None


def _new_algorithm(kind: type, *args: Any, **kwargs: Any) -> Any:
    """An algorithm is told nothing of its job. On quantities, the host's would train cross-entropy."""
    given = dict(zip(("input_shape", "num_classes", "num_domains", "hparams"), args, strict=False)) | kwargs
    shape, hparams = given.get("input_shape", ()), given.get("hparams")
    if not isinstance(hparams, dict):  # It is being copied or unpickled.
        return object.__new__(kind)
    job = current_job()
    require_image_size(shape, hparams)
    if issubclass(kind, LearnerAlgorithm):
        algorithm = object.__new__(kind)
        algorithm.job = job
        return algorithm
    if "environments" in hparams or (job and job.is_ours):
        refuse_unfit(kind.__name__, shape)
    if job and job.dataset is not None:
        suit_small_inputs(host_table, hparams, shape, job)
    return object.__new__(regression_stand_in(kind) if is_regression(hparams) else kind)


def _featurizer(host: Host, input_shape: Sequence[int], hparams: dict[str, Any]) -> nn.Module:
    """The host's takes three sizes of image, and downloads weights of its own choice."""
    trunk = trunk_for(input_shape, hparams)
    return host(input_shape, hparams) if trunk is None else trunk


def _erm_plus_plus(host: Host, self: Any, *args: Any, **kwargs: Any) -> None:
    """Its average starts at step 600, however short the job. Here it keeps its place after the warm-up."""
    host(self, *args, **kwargs)
    if (job := current_job()) and job.is_ours:
        usual = host_table("ERMPlusPlus", "PACS", None)["linear_steps"]
        self.sma_start_iter = round(self.sma_start_iter * self.hparams["linear_steps"] / usual)


def _urm_activation(host: Host, self: Any) -> None:
    """URM sets its featurizer's last activation, and insists on one of the host's classes."""
    if not isinstance(self.featurizer, Encoder):
        return host(self)
    self.featurizer.layers.add_module("activation", ACTIVATIONS[self.hparams["urm_generator_output"]]())
    return None


def _fishr_gradients(host: Host, self: Any, logits: Tensor, y: Tensor) -> dict[str, Tensor]:
    """Each row's gradient of the classifier. The host asks BackPACK, in a way that fails beside torch 2."""
    losses, parameters = self.bce_extended(logits, y), dict(self.classifier.named_parameters())
    each_row = torch.eye(len(y)).to(losses)
    gradients = torch.autograd.grad(
        losses, list(parameters.values()), each_row, create_graph=True, is_grads_batched=True
    )
    return {name: gradient.flatten(1) for name, gradient in zip(parameters, gradients, strict=True)}


def _accuracy(host: Host, network: Any, loader: Any, weights: Any, device: Any) -> float:
    """The host scores models that cannot predict yet, but no quantities, and does not name the domain.

    A held-out domain is scored as adapted to it, and a training domain as trained, since the host selects
    hparams by the training domains.
    """
    job = current_job()
    if job and not job.was_scored:
        _before_first_record(job, network)
    if isinstance(network, LearnerAlgorithm | Baseline) and not network.is_finished:
        return UNSCORED

    def metric(network: Any, loader: Any) -> float:
        if is_regression(getattr(network, "hparams", {})):
            return regression_score(network, loader, device)
        return host(network, loader, weights, device)

    with explaining_memory(), ExitStack() as stack:
        if job and isinstance(network, LearnerAlgorithm) and network.adaptations:
            stack.enter_context(network.adapted_to(domain_adaptation.position_among_held_out(loader, job)))
        if job and job.evaluation:
            return job.evaluation.score(metric, network, loader, device)
        return metric(network, loader)


def _candidates(host: Host, method: type, records: Any) -> Any:
    """The host's selection rules also read the records of jobs that were killed before their last step."""

    def can_predict(record: dict[str, Any]) -> bool:
        hparams, score = record.get("hparams", {}), record.get("env0_in_acc", 0)
        return not is_unfinished(record["args"].get("algorithm"), hparams, record["step"], score)

    return host(method, records.filter(can_predict))


def _before_first_record(job: Job, algorithm: Any) -> None:
    """The host records every hparam in its table, used or not, and leaves half a model on a full disk."""
    job.was_scored, hparams = True, job.variables.get("hparams")
    if not isinstance(hparams, WatchedHparams) or "output_dir" not in job.args:
        return
    if job.is_ours and not is_included(type(algorithm)):
        of_all = {*host_table("ERM", "PACS", None), *FLAT_INPUT_HPARAMS, *TRUNK_SETTINGS}
        of_others = job.given.keys() - {SHARE, *host_table(job.args.algorithm, "PACS", None)}
        own = getattr(algorithm, "OPTIONS", None)
        withdraw_unread(hparams, (of_all | of_others) - set(own.rules() if own else ()), job)
    write_facts(job, algorithm, hparams)
    if save := job.variables.get("save_checkpoint"):
        job.variables["save_checkpoint"] = partial(_save_model, save, job, algorithm)
        job.evaluation = Evaluation(job) if job.is_in_sweep else None


def _save_model(host: Host, job: Job, algorithm: Any, filename: str) -> None:
    write_facts(job, algorithm, job.variables["hparams"])
    if not job.args.skip_model_save:
        with saving_with_torch(job.folder / filename) as scratch:
            host(scratch.name)
    if filename == "model.pkl":
        if job.evaluation:
            job.evaluation.write(algorithm)
        (job.folder / CHECKPOINT).unlink(missing_ok=True)


def _wrap(owner: Any, name: str, patch: Callable[..., Any]) -> None:
    host = getattr(owner, name)
    setattr(owner, name, wraps(host)(lambda *args, **kwargs: patch(host, *args, **kwargs)))

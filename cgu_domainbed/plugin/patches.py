"""Every change that the plugin makes to DomainBed's own code, and why it is needed.

The train script runs as `__main__` and cannot be patched, so each patch is on a library function that the
script calls. They stand here in the order of those calls. Each is given the host's function first.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial, wraps
from typing import Any

import torch
from domainbed import algorithms, hparams_registry, model_selection, networks
from domainbed.lib import fast_data_loader, misc
from torch import Tensor, nn
from torch.utils.data import StackDataset

from cgu_domainbed.devices import explaining_memory
from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.errors import InputError
from cgu_domainbed.plugin import facts, photos, regression
from cgu_domainbed.plugin.algorithms import LearnerAlgorithm
from cgu_domainbed.plugin.baselines.base import Baseline, require_images
from cgu_domainbed.plugin.checks import check_job
from cgu_domainbed.plugin.datasets.base import is_regression
from cgu_domainbed.plugin.evaluation import Evaluation
from cgu_domainbed.plugin.feed import Feeds
from cgu_domainbed.plugin.hparams import classes_of, host_table, is_ours, plugin_hparams, suit_small_inputs
from cgu_domainbed.plugin.job import Hparams, Job, current_job
from cgu_domainbed.plugin.lending import Loan
from cgu_domainbed.plugin.sources import Reading
from cgu_domainbed.plugin.trunks import trunk_for
from cgu_domainbed.sweeps.host_tasks import ADAPTATION, SHARE, check_share
from cgu_domainbed.sweeps.unfinished import UNSCORED, is_unfinished

Host = Callable[..., Any]
ACTIVATIONS = {"tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "identity": nn.Identity, "relu": nn.ReLU}


def patch_host() -> None:
    _wrap(hparams_registry, "default_hparams", _hparams)
    _wrap(hparams_registry, "random_hparams", _hparams)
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


def _hparams(host: Host, algorithm: str, dataset: str, *draw: int, **named: int) -> Hparams:
    """The host's table knows neither our names, nor that a job is short or its inputs small."""
    seed, job = next(iter([*draw, *named.values()]), None), current_job()
    hosts = partial(host, algorithm, dataset, *draw, **named)
    if not job or (job.args.algorithm, job.args.dataset) != (algorithm, dataset):
        return plugin_hparams(algorithm, dataset, seed, None) if is_ours(algorithm, dataset, {}) else hosts()
    job.is_ours, job.draw, job.dataset = is_ours(algorithm, dataset, job.given), seed, None
    if (job.is_ours or job.is_in_sweep) and "output_dir" in job.args:
        job.reading = Reading(job)
    if SHARE in job.given:  # The host's sweep cannot pass this option, but it does pass --hparams.
        check_share(job.args.task, job.given[SHARE])
        if vars(job.args)[SHARE] not in (0, job.given[SHARE]):
            raise InputError(f"--{SHARE} and the hparam {SHARE} differ. Give only one of them.")
        setattr(job.args, SHARE, job.given[SHARE])
    if not job.is_ours:
        return hosts()
    check_job(job, hparams := plugin_hparams(algorithm, dataset, seed, job))
    return hparams


def _split_dataset(host: Host, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    """The first call after the job's dataset is built, and so the time to prepare for loading it."""
    job = current_job()
    if job and job.dataset is None and job.variables.keys() >= {"dataset", "hparams"}:
        job.dataset = job.variables["dataset"]
        is_first_domain = dataset is job.dataset[0]  # The script has it in hand, and it may be replaced.
        if job.reading:
            job.reading.finish()
        if job.is_ours:
            _prepare_loading(job, job.dataset, job.variables["hparams"])
        if job.is_in_sweep:
            job.evaluation, job.loan = Evaluation(job), None if job.args.skip_model_save else Loan(job)
        dataset = job.dataset[0] if is_first_domain else dataset
    return host(dataset, *args, **kwargs)


def _prepare_loading(job: Job, dataset: Any, hparams: Hparams) -> None:
    """The host fixes the size of photos, and starts eight workers for each of a dozen loaders."""
    is_cached, cores = photos.prepare(dataset, hparams), torch.get_num_threads()

    def workers(n_at_once: int) -> int:
        """The loaders that run at once share the job's cores. A worker cannot reach the GPU."""
        share = min(dataset.N_WORKERS, math.ceil(cores / n_at_once)) if cores > 1 else 0
        return 0 if is_cached else hparams.get("loader_workers", share)

    job.workers, dataset.N_WORKERS = workers(1), workers(len(dataset) - len(job.args.test_envs))
    if issubclass(classes_of(job.args.algorithm, job.args.dataset)[0], LearnerAlgorithm):
        job.feeds = Feeds(job, photos.unaugmented(dataset, job.args, hparams))


def _training_loader(
    host: Host, self: Any, dataset: Any, weights: Any, batch_size: int, num_workers: int
) -> None:
    """The host waits for ever for a batch larger than its split, and does not say which rows it drew."""
    job = current_job()
    unlabelled = [split for split, _ in job.variables.get("uda_splits", ())] if job else []
    is_unlabelled = any(dataset is split for split in unlabelled)
    if weights is None and batch_size > len(dataset):
        if not is_unlabelled:
            raise InputError(
                f"batch_size={batch_size} is larger than a training split of {len(dataset)} rows, so "
                f"DomainBed would wait for ever. Give --hparams a batch_size of {len(dataset)} or less."
            )
        batch_size = len(dataset)
    if not (job and job.feeds):
        host(self, dataset, weights, batch_size, num_workers)
    elif not is_unlabelled:
        self._infinite_iterator = job.feeds.add(dataset, weights, batch_size, num_workers)
    else:  # Our methods read the split itself, in their last step.
        host(self, dataset, None, 1, 0)
        if job.args.task == ADAPTATION:
            job.feeds.unlabelled.append(dataset)
            if len(unlabelled) < len(job.args.test_envs):  # The host drops an empty split.
                raise InputError(f"{SHARE} leaves a held-out domain no unlabelled row. Raise it.")


def _evaluation_loader(host: Host, self: Any, dataset: Any, batch_size: int, num_workers: int) -> None:
    """The host gives it as many workers as each training loader, and does not say which rows it drew."""
    job = current_job()
    workers = num_workers if not job or job.workers is None else job.workers
    if not (job and job.evaluation):
        return host(self, dataset, batch_size, workers)

    def noted(batch: Any) -> Any:
        examples, self.latest_rows = batch
        return examples

    rows: Any = range(len(dataset))
    split = dataset
    while hasattr(split, "underlying_dataset"):  # Back to the places of the split's rows in its domain.
        rows, split = [split.keys[row] for row in rows], split.underlying_dataset
    host(self, StackDataset(dataset, rows), batch_size, workers)
    self._infinite_iterator, self.latest_rows = map(noted, self._infinite_iterator), None
    return None


def _new_algorithm(kind: type, *args: Any, **kwargs: Any) -> Any:
    """The host's are tuned for its own inputs, and on quantities they would train cross-entropy."""
    given = dict(zip(("input_shape", "num_classes", "num_domains", "hparams"), args, strict=False)) | kwargs
    shape, hparams, job = given.get("input_shape", ()), given.get("hparams"), current_job()
    if not isinstance(hparams, dict):  # It is being copied or unpickled.
        return object.__new__(kind)
    photos.require_image_size(shape, hparams)
    if issubclass(kind, LearnerAlgorithm):
        return object.__new__(kind)
    if "environments" in hparams or (job and job.is_ours):  # These would fail without saying why.
        if kind.__name__ == "ARM":
            require_images("ARM", shape)
        if kind.__name__ in ("RDM", "TRM") and not torch.cuda.is_available():
            raise InputError(f"{kind.__name__} only runs on a CUDA device, and there is none. Leave it out.")
    if job and job.dataset is not None and hparams is job.variables["hparams"]:
        suit_small_inputs(hparams, shape, job)
    return object.__new__(regression.stand_in(kind) if is_regression(hparams) else kind)


def _featurizer(host: Host, input_shape: Sequence[int], hparams: Hparams) -> nn.Module:
    """The host's takes three sizes of image, and downloads weights of its own choice."""
    trunk = trunk_for(input_shape, hparams)
    return host(input_shape, hparams) if trunk is None else trunk


def _erm_plus_plus(host: Host, self: Any, *args: Any, **kwargs: Any) -> None:
    """Its average starts at step 600, however short the job. Here it keeps its place after the warm-up."""
    host(self, *args, **kwargs)
    if (job := current_job()) and job.is_ours:
        usual = host_table("ERMPlusPlus", "PACS")["linear_steps"]
        self.sma_start_iter = round(self.sma_start_iter * self.hparams["linear_steps"] / usual)


def _urm_activation(host: Host, self: Any) -> None:
    """URM sets its featurizer's last activation, and insists on one of the host's classes."""
    if isinstance(self.featurizer, Encoder):
        self.featurizer.layers.add_module("activation", ACTIVATIONS[self.hparams["urm_generator_output"]]())
    else:
        host(self)


def _fishr_gradients(host: Host, self: Any, logits: Tensor, y: Tensor) -> dict[str, Tensor]:
    """Each row's gradient of the classifier. The host asks BackPACK, in a way that fails beside torch 2."""
    losses, parameters = self.bce_extended(logits, y), dict(self.classifier.named_parameters())
    each_row = torch.eye(len(y)).to(losses)
    gradients = torch.autograd.grad(
        losses, list(parameters.values()), each_row, create_graph=True, is_grads_batched=True
    )
    return {name: gradient.flatten(1) for name, gradient in zip(parameters, gradients, strict=True)}


def _accuracy(host: Host, network: Any, loader: Any, weights: Any, device: Any) -> float:
    """The host scores models that cannot predict yet, but no quantities, and keeps nothing but the score."""
    job: Any = current_job()
    split = job and job.split_of(loader)  # None if an algorithm scores something for itself.

    def metric(batches: Any) -> float:
        if is_regression(getattr(network, "hparams", {})):
            return regression.score(network, batches, device)
        return host(network, batches, weights, device)

    score = UNSCORED
    if not isinstance(network, LearnerAlgorithm | Baseline) or network.is_finished:
        is_adapted = job and isinstance(network, LearnerAlgorithm) and network.adaptations
        with explaining_memory(), network.adapted_to(_position(split, job)) if is_adapted else nullcontext():
            if split and hasattr(loader, "latest_rows"):
                score = job.evaluation.score(metric, network, loader, split, device)
            else:
                score = metric(loader)
    if split and job.reading and job.dataset is not None and loader is job.variables["eval_loaders"][-1]:
        _after_evaluation(job, network, device)
    return score


def _position(split: str | None, job: Job) -> int | None:
    """Of the split's domain among the adapted ones. The host selects hparams by the others, as trained."""
    if split is None:
        raise InputError(
            "This train script does not name its splits in `eval_loaders` and `eval_loader_names`, so the "
            "adapted models cannot be matched to their domains. Use DomainBed's own for this task."
        )
    index, held_out = int(split.removeprefix("env").split("_")[0]), sorted(job.args.test_envs)
    if split.endswith("uda"):  # The host numbers these among themselves, not by domain.
        return index
    return held_out.index(index) if index in held_out else None


def _after_evaluation(job: Job, algorithm: Any, device: Any) -> None:
    """No call marks the end of training, but after the last step the host only scores and saves."""
    if job.is_ours and job.variables.get("step") == 0:
        facts.note_ignored(job, algorithm)
    if job.is_at_last_step:
        facts.write_facts(job, algorithm)
        if job.evaluation:
            job.evaluation.write()
        if job.loan and job.args.test_envs[0] < len(job.dataset):  # The host runs without that domain too.
            job.loan.write(algorithm, device)
        if job.checkpoints:
            job.checkpoints.delete_when_done()


def _candidates(host: Host, method: type, records: Any) -> Any:
    """The host's selection rules also read the records of jobs that were killed before their last step."""

    def can_predict(record: dict[str, Any]) -> bool:
        hparams, score = record.get("hparams", {}), record.get("env0_in_acc", 0)
        return not is_unfinished(record["args"].get("algorithm"), hparams, record["step"], score)

    return host(method, records.filter(can_predict))


def _wrap(owner: Any, name: str, patch: Callable[..., Any]) -> None:
    host = getattr(owner, name)
    setattr(owner, name, wraps(host)(lambda *args, **kwargs: patch(host, *args, **kwargs)))

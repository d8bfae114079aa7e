"""A finished run's data, built and split again as DomainBed's train script did."""

from argparse import Namespace
from collections.abc import Mapping
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
from domainbed import datasets
from domainbed.lib import misc
from torch.utils.data import ConcatDataset, default_collate

from cgu_domainbed.data.photos.folders import scan_folders
from cgu_domainbed.errors import InputError
from cgu_domainbed.formats import IMAGENET_PIXELS
from cgu_domainbed.plugin import register
from cgu_domainbed.plugin.datasets.base import PluginDataset
from cgu_domainbed.plugin.datasets.described import DescribedDataset
from cgu_domainbed.plugin.datasets.frozen import FrozenPhotos
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.plugin.photos import built_again, suit_backbone
from cgu_domainbed.reports.explanation.splits import Photos, Split


def run_splits(metadata: Mapping[str, Any], data_dir: Path | None = None) -> list[Split]:
    """The training domains' validation rows, and the rows that the host scores each held-out domain on."""
    job, hparams = Namespace(**metadata["args"]), metadata["hparams"] | {"data_augmentation": False}
    if data_dir is not None:
        job.data_dir = str(data_dir)
    dataset = _build(job, hparams)
    whole: ConcatDataset = ConcatDataset(list(dataset))

    def read(rows: np.ndarray) -> tuple[Any, Any]:
        x, y = default_collate([whole[row] for row in rows.tolist()])
        return x.cpu().numpy(), y.numpy()

    trained, validation, held_out = [], [], []
    for index, end in enumerate(whole.cumulative_sizes):
        rows, seed = range(end - len(dataset[index]), end), misc.seed_hash(job.trial_seed, index)
        out, kept = misc.split_dataset(rows, int(len(rows) * job.holdout_fraction), seed)
        if index in job.test_envs:
            held_out += list(misc.split_dataset(kept, int(len(kept) * job.uda_holdout_fraction), seed)[1])
        else:
            trained += list(kept)
            validation += list(out)
    classes = [str(name) for name in getattr(dataset, "classes", getattr(dataset[0], "classes", ()))]
    split = partial(
        Split,
        read=read,
        photos=_photos(dataset),
        features=getattr(dataset, "feature_names", ()),
        classes=classes,
        sites=np.repeat([str(name) for name in dataset.ENVIRONMENTS], [len(domain) for domain in dataset]),
    )
    names = ", ".join(str(dataset.ENVIRONMENTS[index]) for index in job.test_envs)
    return [
        split("Training sites' validation rows", "no", np.array(validation), is_of_training_domains=True)
        if validation
        else split("Training sites", "yes", np.array(trained), is_of_training_domains=True),
        split(f"Held out: {names}", "no", np.array(held_out)),
    ]


def _build(job: Namespace, hparams: dict[str, Any]) -> Any:
    register()
    kind: Any = vars(datasets).get(job.dataset)
    if datasets.MultipleDomainDataset not in getattr(kind, "__mro__", ()):
        raise InputError(f"DomainBed has no dataset {job.dataset!r}. Register it as it was for the run.")
    if issubclass(kind, PluginDataset):
        dataset = kind.__new__(kind)
        dataset.job = Job(job)  # It takes the trial from the running train script, and here there is none.
        dataset.__init__(job.data_dir, job.test_envs, hparams)
        return dataset
    # Given a missing folder, the host would create it and download into it.
    if not job.dataset.startswith("Debug") and not (job.data_dir and Path(job.data_dir).is_dir()):
        raise InputError(f"There is no folder {job.data_dir}. Give the run's --data_dir as --data.")
    dataset = built_again(kind, job, hparams)
    if not hparams.get(IMAGENET_PIXELS):
        suit_backbone(dataset, hparams)
    return dataset


def _photos(dataset: Any) -> Photos | None:
    """In the order of the dataset's rows."""
    if isinstance(dataset, FrozenPhotos):
        paths = list(chain(*scan_folders(Path(dataset.data_dir) / dataset.FOLDER).paths))
        return Photos(paths, dataset.hparams["backbone"], dataset.hparams["backbone_weights"])
    if isinstance(dataset, DescribedDataset):
        data = dataset.data()
        if data.paths and data.recipe and data.recipe.mode == "frozen":
            by_domain = (compress(data.paths, data.domains == name) for name in dataset.ENVIRONMENTS)
            return Photos(list(chain(*by_domain)), data.recipe.backbone, data.recipe.weights)
    return None

"""`facts.json`: how large a job's model is, and which of the hparams in its records apply to it."""

import json

from domainbed import algorithms, networks
from torch import nn

from cgu_domainbed.encoders.backbones import Backbone
from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.files import replacing
from cgu_domainbed.plugin import trunks
from cgu_domainbed.plugin.checks import OF_ANY_JOB, declares_hparams
from cgu_domainbed.plugin.datasets.base import PluginDataset
from cgu_domainbed.plugin.fast_loader import CachedPhotos
from cgu_domainbed.plugin.hparams import classes_of, plugin_hparams
from cgu_domainbed.plugin.job import Job, note
from cgu_domainbed.settings import SIBLINGS_SETTINGS

# By the class of a part of the model, the hparams that apply only with it. The host gives them to all jobs.
_READ_BY = {
    networks.MLP: trunks.HOST_MLP,
    networks.ResNet: trunks.HOST_RESNET,
    getattr(networks, "DinoV2", ()): trunks.HOST_TRANSFORMER,
    getattr(algorithms, "ERMPlusPlus", ()): ("lars", "linear_steps", "freeze_bn"),
    Encoder: ("encoder", "encoder_width"),
    Backbone: (*trunks.BACKBONE_SETTINGS, "resnet_dropout", "vit_dropout"),
}


def write_facts(job: Job, algorithm: nn.Module) -> None:
    """Beside the records, so that those stay as the host writes them."""
    facts = {
        "format": "cgu-job/1",
        "parameters": sum(parameter.numel() for parameter in algorithm.parameters()),
        "used_hparams": sorted(job.variables["hparams"].keys() - _unused(job, algorithm)),
    }
    with replacing(job.folder / "facts.json") as scratch:
        scratch.write_text(json.dumps(facts) + "\n", encoding="utf-8")


def note_ignored(job: Job, algorithm: nn.Module) -> None:
    for name in sorted(job.given.keys() & _unused(job, algorithm)):
        note(f"{job.args.algorithm} ignores the hparam {name} on {job.args.dataset}.")


def _unused(job: Job, algorithm: nn.Module) -> set[str]:
    classes = classes_of(job.args.algorithm, job.args.dataset)
    unused = set().union(*_READ_BY.values(), trunks.OF_PHOTOS)
    if trunks.is_photo(job.dataset.input_shape):  # Our own datasets augment only what they cache.
        is_plain = isinstance(job.dataset, PluginDataset) and not isinstance(job.dataset[0], CachedPhotos)
        unused -= {"image_size"} if is_plain else set(trunks.OF_PHOTOS)
        if "backbone" not in job.given:  # Then the host's hparams choose it, for our methods too.
            unused -= job.given.keys() & {*trunks.HOST_RESNET, *trunks.HOST_TRANSFORMER}
    for kind, names in _READ_BY.items():
        if any(isinstance(part, kind) for part in algorithm.modules()):
            unused -= set(names)
    unused = unused.difference(*(cls.OPTIONS.rules() for cls in classes if hasattr(cls, "OPTIONS")))
    if learner := getattr(algorithm, "learner", None):
        unused -= learner.settings.rules().keys()
        unused |= {"nonlinear_classifier", *SIBLINGS_SETTINGS.get(job.args.algorithm, ())}
    if not (job.is_ours and all(map(declares_hparams, classes))):
        return unused - job.given.keys()  # Nothing says which hparams the user's class reads.
    declared = plugin_hparams(job.args.algorithm, job.args.dataset, None, job)
    return unused | (job.given.keys() - declared.keys() - OF_ANY_JOB)

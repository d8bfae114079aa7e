"""Frozen features of photos with no planted shortcut. Each style is held out."""

from functools import partial
from pathlib import Path

from benchmarks.suite.split import Split, stacked
from cgu_domainbed.data.photos.frozen import frozen_features
from cgu_domainbed.settings import FROZEN_SETTINGS

STYLES = ("art_painting", "cartoon", "photo", "sketch")


def frozen_pacs(style: str, folder: Path, seed: int) -> Split:
    data = frozen_features(folder / "PACS", "resnet18.a1_in1k")
    domains = dict(zip(data.domains, zip(data.features, data.labels, strict=True), strict=True))
    test = domains.pop(style)
    return Split(*stacked(list(domains.values())), [test], has_classes=True, settings=FROZEN_SETTINGS)


PROBLEMS = {f"Frozen PACS, {style}": partial(frozen_pacs, style) for style in STYLES}

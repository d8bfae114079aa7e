"""A file or folder, read as a fitted model's training data were."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cgu_domainbed.data.columns import column_key, find_columns
from cgu_domainbed.data.marks import blank_unknown_marks
from cgu_domainbed.data.photos.folders import list_images
from cgu_domainbed.data.photos.levels import label_folders
from cgu_domainbed.data.spellings import loosely
from cgu_domainbed.data.tables import Kind, TableFormat, find_column, read_table, stream_table, table_columns
from cgu_domainbed.data.tables.site_files import FILE_COLUMN
from cgu_domainbed.errors import InputError
from cgu_domainbed.userdata.pictures import absolute, find_image_column, holds_images, image_paths
from cgu_domainbed.userdata.provenance import Provenance

if TYPE_CHECKING:
    from cgu_domainbed.estimators import CGUBayesEstimator

UNNAMED = ""
"""The site of a row that names none."""


class Reader:
    """Image folders are read as a table too, of each `image` with its `site` and `class`.

    Attributes:
        headers: The table's columns.
        kinds: Those that the model's inputs come from: its features, or one of image paths.
        spelling: For each of their headers, the model's spelling, which the frames have.
        domain: The header of the sites, if there is one.
        targets: The headers of the targets, if they are there.
        where: What a message calls the place where the sites are named.
    """

    def __init__(self, model: "CGUBayesEstimator", path: Path, format: TableFormat) -> None:
        self.model, self.path, self.known = model, path, Provenance.of(model)
        self.classes = model.classes_.tolist() if hasattr(model, "classes_") else []
        self.known_sites = [*model.domains_.tolist(), *self.known.held_out]
        self.listing = self._listing() if holds_images(path, format) else None
        if self.listing is not None:
            self.headers, self.kinds = ["image"], dict[str, Kind](image="text")
            self.spelling = {"image": "image"}
            self.domain: str | None = "site"
            is_labelled = self.listing["class"].dropna().map(loosely).isin(_loosely(self.classes)).any()
            self.targets, self.where = ["class"] * bool(is_labelled), "the domain folder"
            return
        self.format = self.known.format_for(path, format)
        self.headers = table_columns(path, self.format)
        self.kinds = model.encoder_.kinds if model.encoder_ else {self._image_column(): "text"}
        self.spelling = dict(zip(find_columns(self.headers, self.kinds, path), self.kinds, strict=True))
        if FILE_COLUMN not in map(column_key, self.headers):
            self.headers.append(FILE_COLUMN)
        self.domain = self._header(self.known.domain) if self.known.domain else None
        self.targets = list(filter(None, map(self._header, self.known.targets)))
        self.where = f"column {self.domain!r}"

    def frames(self, others: Mapping[str, Kind], whole: bool = False) -> Iterator[pd.DataFrame]:
        """The columns of the inputs, the domain and some `others`, in parts of a few megabytes."""
        kinds: dict[str, Kind] = {self.domain: "text"} if self.domain else {}
        kinds |= {**others, **self.kinds}
        if self.listing is not None:
            yield self.listing
        elif whole or self.known.images:  # Paths are small, and a missing file then stops a run at its start.
            yield read_table(self.path, self.format, kinds=kinds)
        else:
            yield from stream_table(self.path, kinds, self.format)

    def inputs(self, frame: pd.DataFrame) -> Any:
        """A frame of the model's columns, or a series of the images' paths."""
        if self.model.encoder_:
            return blank_unknown_marks(frame[list(self.kinds)], self.model.encoder_.categories)
        return pd.Series(image_paths(frame, *self.kinds) if self.listing is None else frame["path"].tolist())

    def batches(self, others: Mapping[str, Kind]) -> Iterator[tuple[pd.DataFrame, Any]]:
        """Each part of `frames` with what the model takes of it, for which images are opened."""
        for frame in self.frames(others):
            inputs, images, done = self.inputs(frame), self.known.images, 0
            for batch in images.batches(list(inputs), self.model.learner_.device) if images else [inputs]:
                yield frame.iloc[done : (done := done + len(batch))], batch

    def sites(self, frame: pd.DataFrame) -> np.ndarray:
        """Each row's site, as written."""
        if not self.domain:
            return np.full(len(frame), UNNAMED, dtype=object)
        return np.where(frame[self.domain].isna(), UNNAMED, frame[self.domain].to_numpy(object))

    def _header(self, name: str) -> str | None:
        others = [header for header in self.headers if header not in self.spelling]
        return find_column(others, name, self.path) if column_key(name) in map(column_key, others) else None

    def _image_column(self) -> str:
        if self.known.image_column:
            return find_column(self.headers, self.known.image_column, self.path)
        if not (name := find_image_column(read_table(self.path, self.format, categorical=self.headers))):
            raise InputError(f"The model takes images, but no column of {self.path} names any.")
        return name

    def _listing(self) -> pd.DataFrame:
        """The images of any level of <site>/<class>/<image>, sorted. A class is never taken for a site."""
        if not self.known.images:
            raise InputError(
                f"The model was fitted on a table, and {self.path} is not one, or a folder of them."
            )
        strays: list[Path] = []
        root = self.path if self.path.is_dir() else self.path.parent
        if not (paths := list_images(root, strays) if self.path.is_dir() else [self.path]):
            raise InputError(f"{self.path} holds no images.")
        if strays:
            warnings.warn(
                f"Skipped {len(strays)} file(s) that are not images, such as {strays[0]}.", stacklevel=3
            )
        names, classes = [path.relative_to(root) for path in paths], _loosely(self.classes)
        folders = [name.parts[:-1] for name in names]
        tops, seconds = (_loosely(parts[at] for parts in folders if len(parts) > at) for at in (0, 1))
        if seconds and (seconds & classes or not tops <= classes):
            folders = label_folders(folders)
        else:  # One site's folder, or a class's within it. Only a known name shows that it is a site's.
            above = (absolute(root) if tops else absolute(root).parent).name
            site = above if loosely(above) in _loosely(self.known_sites) else UNNAMED
            folders = [(site, *parts) for parts in folders]
        listing = pd.DataFrame([(*parts, None, None)[:2] for parts in folders], columns=["site", "class"])
        return listing.replace(UNNAMED, None).assign(image=[name.as_posix() for name in names], path=paths)


def _loosely(labels: Any) -> set[str]:
    return {loosely(str(label)) for label in labels}

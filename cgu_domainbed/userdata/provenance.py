"""What a model from `cgu fit` remembers of its data, under `metadata_["data"]`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cgu_domainbed.data.tables import TableFormat, table_columns
from cgu_domainbed.data.tables.layout import NoHeaderError
from cgu_domainbed.data.tables.site_files import table_files
from cgu_domainbed.errors import InputError
from cgu_domainbed.userdata.pictures import ImageRecipe, absolute
from cgu_domainbed.userdata.source import Source

if TYPE_CHECKING:
    from cgu_domainbed.estimators import CGUBayesEstimator

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Provenance:
    kind: str = "table"
    """`table`, `image_table` or `folders`."""
    path: str | None = None
    targets: list[str] = field(default_factory=list)
    domain: str | None = None
    held_out: list[str] = field(default_factory=list)
    image_column: str | None = None
    images: ImageRecipe | None = None
    cache_dir: str | None = None
    table_format: TableFormat = field(default_factory=TableFormat)

    @classmethod
    def recorded(cls, source: Source, images: ImageRecipe | None, held_out: Sequence[str]) -> dict[str, Any]:
        """What to save, as plain JSON values."""
        known = cls(
            kind="image_table" if source.image_column else "folders" if images else "table",
            path=str(absolute(source.data)),
            targets=source.target,
            domain=source.domain,
            held_out=list(held_out),
            image_column=source.image_column,
            images=images,
            cache_dir=str(absolute(source.cache_dir)) if source.cache_dir else None,
            table_format=source.format,
        )
        return json.loads(json.dumps({"format_version": FORMAT_VERSION, **asdict(known)}))

    @classmethod
    def of(cls, model: "CGUBayesEstimator") -> Self:
        """A model that was fitted on a DataFrame in Python counts as one of a table with no known labels."""
        if "data" not in model.metadata_:
            if model.encoder_ is None:
                raise InputError(
                    "This model was trained on arrays, so it does not know how to read files. Give it such "
                    "arrays in Python, with cgu_domainbed.load(MODEL).predict(X), or make one with cgu fit."
                )
            return cls()
        try:
            saved = dict(model.metadata_["data"])
            if saved.pop("format_version") > FORMAT_VERSION:
                raise InputError("This model describes its data in a newer format. Upgrade cgu-domainbed.")
            saved["images"] = saved["images"] and ImageRecipe(**saved["images"])
            saved["table_format"] = TableFormat(**saved["table_format"])
            return cls(**saved)
        except (KeyError, TypeError) as error:
            raise InputError("The model's description of its data is damaged. Fit it again.") from error

    def format_for(self, path: Path, given: TableFormat) -> TableFormat:
        """The options that are `given`, with those from training that still hold.

        Marks for missing cells always do, and the columns' names do for a file without a header. The other
        options that the training files needed say nothing of any other file.
        """
        trained = self.table_format
        if replace(given, files=None, missing=None) == TableFormat() and self._was_trained_on(path, given):
            return replace(trained, files=given.files, missing=given.missing or trained.missing)
        format = replace(given, missing=given.missing or trained.missing)
        if trained.columns and not format.columns:
            try:
                table_columns(path, format)
            except NoHeaderError:
                return replace(format, columns=trained.columns)
        return format

    def _was_trained_on(self, path: Path, given: TableFormat) -> bool:
        with suppress(InputError):  # Some of the training files have gone.
            trained = table_files(self.path, self.table_format) if self.path else []
            return {*map(Path.resolve, table_files(path, given))} <= {*map(Path.resolve, trained)}
        return False

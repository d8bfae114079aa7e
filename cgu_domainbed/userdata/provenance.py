"""What a model from `cgu fit` remembers of its data, under `metadata_["data"]`."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.errors import InputError
from cgu_domainbed.userdata.pictures import ImageRecipe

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

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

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

    def format_for(self, path: Path, given: TableFormat | None = None) -> TableFormat:
        """Any options that are `given`. Those that the training file needed say nothing of any other file."""
        if given and given != TableFormat():
            return given
        is_training_file = self.path and Path(self.path).resolve() == path.resolve()
        return self.table_format if is_training_file else TableFormat()

"""The data of a model that was saved by `cgu fit` or from Python."""

import warnings
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators import CGUBayesEstimator
from cgu_domainbed.reports.explanation.splits import Photos, Split
from cgu_domainbed.reports.phrases import counted, listed
from cgu_domainbed.userdata import Examples, read_for_model
from cgu_domainbed.userdata.provenance import Provenance

_ARRAYS = "Give --data a file from numpy.savez('FILE.npz', X=X, y=y, domains=domains), as fit takes them."


def model_splits(model: CGUBayesEstimator, path: Path | None) -> list[Split]:
    """The rows of `path`, or else of the data that the model was fitted on."""
    if path and path.suffix.lower() == ".npz":
        return split_examples(model, _read_arrays(path, model))
    if "data" not in model.metadata_ and model.encoder_ is None:
        raise InputError(f"This model was trained on arrays, and does not know where they are. {_ARRAYS}")
    examples, known = read_for_model(model, path), Provenance.of(model)
    is_own = path is None or (known.path is not None and Path(known.path).resolve() == path.resolve())
    splits = split_examples(model, examples, is_own)
    if examples.paths and known.images and known.images.mode == "frozen":
        photos = Photos(examples.paths, known.images.backbone, known.images.weights)
        splits = [replace(split, photos=photos) for split in splits]
    return splits


def split_examples(model: CGUBayesEstimator, examples: Examples, is_own: bool = False) -> list[Split]:
    """`is_own` says that these are the data that the model was fitted on."""
    read, rows = _reader(model, examples), np.arange(len(examples.X))
    own = Split("Training sites", "yes" if is_own else "not known", rows, read, is_of_training_domains=True)
    if examples.domains is None:
        return [replace(own, name="All rows", is_of_training_domains=is_own)]
    sites = np.asarray(examples.domains).astype(str)
    is_new = ~np.isin(sites, model.domains_.astype(str))
    names = listed(np.unique(sites[is_new]).tolist(), 3)
    new = Split(f"Held out: {names}", "no", rows[is_new], read)
    if not is_own and len(model.domains_) == 1:
        # Given no domains, a model cannot tell a new one from its own.
        new = replace(new, name=f"Sites: {names}", trained_on="not known")
    return [replace(split, sites=sites) for split in (own[~is_new], new) if len(split)]


def _reader(model: CGUBayesEstimator, examples: Examples) -> Callable[[np.ndarray], tuple[Any, Any]]:
    x, y = examples.X, examples.y
    if model.encoder_ is not None:
        x = model.encoder_.transform(x)
    if y is not None and (classes := getattr(model, "classes_", None)) is not None:
        labels = pd.Index(y.tolist(), dtype=object)
        y = pd.Index(classes.tolist(), dtype=object).get_indexer(labels)
        if (unknown := y < 0).any():
            warnings.warn(
                f"The model does not know the class of {counted(unknown.sum(), 'row')}, such as "
                f"{str(labels[unknown][0])!r}. They count as errors.",
                stacklevel=2,
            )
    return lambda rows: (x[rows], None if y is None else y[rows])


def _read_arrays(path: Path, model: CGUBayesEstimator) -> Examples:
    if model.encoder_ is not None:
        raise InputError("This model was fitted on a table. Give --data a table with the same columns.")
    try:
        with path.open("rb") as file:
            arrays = {name.lower(): values for name, values in np.lib.npyio.NpzFile(file).items()}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or holds Python objects ({error}). {_ARRAYS}") from error
    if "x" not in arrays or arrays.keys() - {"x", "y", "domains"}:
        raise InputError(f"{path} holds {listed(list(arrays)) or 'nothing'}. {_ARRAYS}")
    x, y, domains = (arrays.get(name) for name in ("x", "y", "domains"))
    problem = model.learner_.problem
    if x is None or x.shape[1:] != problem.input_shape or x.dtype.kind not in "biuf" or not len(x):
        raise InputError(f"X in {path} must hold numbers, in rows of shape {problem.input_shape}.")
    width = 1 if problem.likelihood.discrete else problem.likelihood.size
    for name, values, size in (("y", y, width), ("domains", domains, 1)):
        if values is not None and (values.shape[:1] != x.shape[:1] or values.size != size * len(x)):
            raise InputError(f"{name} in {path} has shape {values.shape}, but needs {len(x)} rows of {size}.")
    if y is not None and problem.likelihood.discrete:
        y = y.ravel()
    elif y is not None and not (y.dtype.kind in "biuf" and np.isfinite(y).all()):
        raise InputError(f"y in {path} must hold finite numbers. Leave the other rows out.")
    return Examples(x, y, None if domains is None else domains.ravel())

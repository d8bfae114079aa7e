"""What `fit` refuses in its data, or warns of."""

import warnings
from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import torch

from cgu_domainbed.data.encoding.wild_cells import WildCells, find_wild_cells
from cgu_domainbed.data.numbers import FEW_CODES, dressed_number
from cgu_domainbed.encoders.base import Encoder
from cgu_domainbed.errors import InputError, abridged
from cgu_domainbed.methods.learner import Learner

IMAGES_TO_CHECK = 16


class OneDomainWarning(UserWarning):
    """`fit` was given a single training domain, so it can find no shortcut."""


def domain_codes(domains: Any, n_rows: int, are_used: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place among the sorted labels, and those labels."""
    domains = np.zeros(n_rows, int) if domains is None else np.asarray(domains)
    if domains.size != n_rows:
        raise InputError(f"domains has shape {domains.shape}, but must hold one label a row.")
    codes, labels = pd.factorize(domains.ravel(), sort=True)
    if (codes < 0).any():
        raise InputError(f"The domain of row {codes.argmin()} is missing. Give it one, or leave the row out.")
    if len(labels) == 1 and are_used:
        message = (
            "All rows are treated as one domain. A shortcut shows only as a difference between domains, "
            "so none will be found or cut. Pass fit(X, y, domains=...) with two or more."
        )
        warnings.warn(message, OneDomainWarning, stacklevel=3)
    return codes, labels


def refuse_amounts(y: np.ndarray, classes: np.ndarray) -> None:
    """scikit-learn refuses fractions as classes, but not if they are written as text."""
    if y.dtype.kind not in "OU":
        return
    fractions = classes[pd.to_numeric(classes, errors="coerce") % 1 > 0]
    if example := dressed_number(pd.Series(y)) or (len(fractions) > FEW_CODES and str(fractions[0])):
        raise InputError(
            f"y is text that is mostly digits, such as {example!r}. If it is a quantity, write plain numbers "
            f"and use regression. If it holds {len(classes)} classes, pass it as a pandas Categorical."
        )


def note_lone_labels(y: np.ndarray, domains: np.ndarray) -> None:
    pairs = pd.DataFrame({"label": y, "domain": domains}).drop_duplicates()
    if pairs["domain"].nunique() > 1 and len(lone := pairs.drop_duplicates("label", keep=False)):
        listed = abridged(f"{label!r} in {domain!r}" for label, domain in lone.itertuples(index=False))
        message = (
            f"Some labels occur in only one domain: {listed}. Each is learnt as a class. Leave out the rows "
            "of one that marks a missing label, and mend one that is another spelling of a class."
        )
        warnings.warn(message, stacklevel=4)


def note_row_order(**parts: Any) -> None:
    """Rows are never aligned by index: that would undo the shuffle of a permutation test."""
    indices = {name: part.index for name, part in parts.items() if isinstance(part, pd.DataFrame | pd.Series)}
    for (first, ours), (other, theirs) in combinations(indices.items(), 2):
        if not ours.equals(theirs) and ours.is_unique and set(ours) == set(theirs):
            message = (
                f"{other} has the index of {first} in another order, and rows are paired by position. "
                f"To pair them by index, pass {other}.loc[{first}.index]."
            )
            warnings.warn(message, stacklevel=3)
            return


def wild_cells(learner: Learner, x: Any, y: np.ndarray, locate: Callable[[int], str]) -> list[WildCells]:
    """Among the inputs, if they are read as columns, and among the targets, if they are quantities."""
    has_columns, size = learner.settings.encoder == "columns", learner.likelihood.size
    found = list(find_wild_cells(x, learner.problem.columns, locate)) if has_columns else []
    if not learner.likelihood.discrete:
        found += find_wild_cells(y, [f"target {k}" for k in range(size)] if size > 1 else ["target"], locate)
    return found


def check_normalisation(learner: Learner, images: Any) -> None:
    """Only uint8 pixels have a known range. Once normalised, dark pixels are negative."""
    trunk = next(module for module in learner.modules() if isinstance(module, Encoder))
    if not trunk.is_pretrained:
        return
    some = np.asarray(images[np.unique(np.linspace(0, len(images) - 1, IMAGES_TO_CHECK).astype(int))])
    are_pixels, is_grey_or_rgb = some.dtype == np.uint8, some.shape[1] in (1, 3)
    if are_pixels and not is_grey_or_rgb:
        raise InputError(
            f"A backbone normalises grey and RGB pixels, and these images have {some.shape[1]} channels. "
            "Normalise them yourself, and pass floats."
        )
    if is_grey_or_rgb and not are_pixels:
        black, white = trunk.as_floats(torch.tensor([0, 255]).byte().view(2, 1, 1, 1).expand(2, 3, 1, 1))
        if some.min() >= 0 > black.max() and not 1 < some.max() <= white.max() + 0.01:
            raise InputError(
                f"The images are {some.dtype} from {some.min():g} to {some.max():g}, so they are not "
                f"normalised for {learner.settings.backbone}. Pass them as uint8 pixels."
            )

"""The rows to compare models on, and our method as the user set it."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators import CGUBayesClassifier
from cgu_domainbed.userdata.fitting import Model
from cgu_domainbed.userdata.labelled import Labelled

BASELINE_SIDE = 32  # The most pixels a side that the baselines read.


@dataclass(frozen=True)
class Study:
    estimator: Model
    """Each fold fits a clone of it."""
    inputs: Any
    """What the estimator takes."""
    y: np.ndarray
    domains: np.ndarray
    targets: list[str]
    """A name for each column of y."""
    image_features: np.ndarray | None = None
    """For images, what the baselines read: (rows, features)."""
    subjects: np.ndarray | None = None

    @classmethod
    def of(cls, data: Labelled, estimator: Model, inputs: Any = None) -> Self:
        """From a user's files. `inputs` are `data.inputs()`, if they have been read already."""
        if data.domains is None:
            raise InputError("To compare, name the column that says where each row comes from with `domain`.")
        inputs = data.inputs(estimator.device) if inputs is None else inputs
        features = None
        if recipe := data.recipe:
            plain = replace(recipe, mode="frozen")
            if recipe.mode == "pixels":
                plain = replace(recipe, size=min(recipe.size, BASELINE_SIDE))
            images = (inputs if plain == recipe else replace(data, recipe=plain).inputs(estimator.device))[:]
            features = images.reshape(len(images), -1)
        targets = data.source.target or ["class"]
        return cls(estimator, inputs, data.y, data.domains, targets, features, data.subjects)

    @property
    def has_classes(self) -> bool:
        return isinstance(self.estimator, CGUBayesClassifier)

    @property
    def sites(self) -> list[Any]:
        """The domains' labels as people sort them, with 2 before 10."""
        return sorted(pd.unique(self.domains).tolist(), key=_natural)

    def rows_of(self, sites: list[Any]) -> np.ndarray:
        """A mask over the rows."""
        return pd.Series(self.domains).isin(sites).to_numpy()


def _natural(label: Any) -> list[Any]:
    parts = re.split(r"(\d+)", str(label))
    return [int(part) if position % 2 else part for position, part in enumerate(parts)]

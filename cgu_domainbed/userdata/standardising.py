"""A table as the matrix that DomainBed's networks need, with nothing learnt from the held-out domains."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cgu_domainbed.data.encoding import TableEncoder

JITTER = 1e-4  # In standard deviations: far below any effect, and well above float32's resolution.


def standardised(
    table: pd.DataFrame, training: np.ndarray, categorical: Sequence[str]
) -> tuple[NDArray[np.float32], list[str]]:
    """The features of all rows and their names, encoded and scaled by the `training` rows alone.

    Our algorithms know the host's rows by their content, so a fixed jitter keeps equal rows apart.
    A feature that is constant in training is zero everywhere: no weight on it could have been learnt.
    """
    encoder = TableEncoder(categorical).fit(table[training])
    encoded, random = encoder.transform(table), np.random.default_rng(0)
    features = np.zeros(encoded.shape, np.float32)
    for values, out in zip(encoded.T, features.T, strict=True):
        seen = values[training].astype(np.float64)
        if seen.min() < seen.max():
            out[:] = (values - seen.mean()) / seen.std() + JITTER * random.standard_normal(len(values))
    return features, encoder.feature_names

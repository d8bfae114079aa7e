"""A table as the matrix that DomainBed's networks need, with nothing learnt from the held-out domains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cgu_domainbed.data.encoding import TableEncoder
from cgu_domainbed.data.tables import locate
from cgu_domainbed.data.wild_cells import WildCells, pull_in

JITTER = 1e-4  # In standard deviations: far below any effect, and well above float32's resolution.
RESOLUTION = 20 * JITTER  # Two jittered copies of one value never differ by more.
LARGEST = float(np.finfo(np.float32).max)


class Standardised(NamedTuple):
    features: NDArray[np.float32]
    encoder: TableEncoder
    wild_cells: list[WildCells]


def standardised(table: pd.DataFrame, training: np.ndarray, categorical: Sequence[str]) -> Standardised:
    """The features of all rows, encoded and scaled by the `training` rows alone.

    Wild training cells are pulled in first, or they would flatten the rest of their column.
    Our algorithms know the host's rows by their content, so a fixed jitter keeps equal rows apart.
    A feature that is constant in training is zero everywhere: no weight on it could have been learnt.
    """
    encoder = TableEncoder(categorical).fit(table[training])
    encoded, random = encoder.transform(table), np.random.default_rng(0)
    rows, sound = np.flatnonzero(training), encoded[training]
    wild = pull_in(sound, encoder.source_columns, lambda position: locate(table, rows[position]))
    encoded[training] = sound
    features = np.zeros(encoded.shape, np.float32)
    for values, out in zip(encoded.T, features.T, strict=True):
        seen = values[training].astype(np.float64)
        if seen.min() < seen.max():
            scaled = ((values - seen.mean()) / seen.std()).clip(-LARGEST, LARGEST)
            out[:] = scaled + JITTER * random.standard_normal(len(values))
    return Standardised(features, encoder, wild)

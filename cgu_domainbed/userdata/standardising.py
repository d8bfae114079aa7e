"""A table as the matrix that DomainBed's networks need, with nothing learnt from the held-out domains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cgu_domainbed.data.tables import locate
from cgu_domainbed.data.tables.encoding import TableEncoder
from cgu_domainbed.data.tables.wild_cells import WildCells, pull_in

LARGEST = float(np.finfo(np.float32).max)


class Standardised(NamedTuple):
    features: NDArray[np.float32]
    encoder: TableEncoder
    wild_cells: list[WildCells]


def standardised(
    table: pd.DataFrame, training: np.ndarray, categorical: Sequence[str], vouched: Sequence[str] = ()
) -> Standardised:
    """The features of all rows, encoded and scaled by the `training` rows alone.

    Wild training cells are pulled in first, or they would flatten the rest of their column.
    A feature that is constant in training is zero everywhere: no weight on it could have been learnt.
    """
    encoder = TableEncoder(categorical, vouched=vouched).fit(table[training])
    encoded = encoder.transform(table)
    rows, sound = np.flatnonzero(training), encoded[training]
    wild = pull_in(sound, encoder.source_columns, lambda position: locate(table, rows[position]))
    encoded[training] = sound
    features = np.zeros(encoded.shape, np.float32)
    for values, out in zip(encoded.T, features.T, strict=True):
        seen = values[training].astype(np.float64)
        if seen.min() < seen.max():
            out[:] = ((values - seen.mean()) / seen.std()).clip(-LARGEST, LARGEST)
    return Standardised(features, encoder, wild)

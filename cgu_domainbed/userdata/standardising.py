"""A table as the matrix that DomainBed's networks need, with nothing learnt from the held-out domains."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from cgu_domainbed.data.encoding import TableEncoder
from cgu_domainbed.data.encoding.wild_cells import find_wild_cells, warn_of
from cgu_domainbed.data.tables import locate
from cgu_domainbed.encoders.scaling import ROWS_A_PASS, ColumnScaler


def standardised(
    table: pd.DataFrame, training: np.ndarray, categorical: Sequence[str], vouched: Sequence[str] = ()
) -> tuple[np.ndarray, TableEncoder]:
    """The features of all rows, encoded and scaled by the `training` rows alone, and their encoder.

    A feature that is constant in training is zero everywhere: no weight on it could have been learnt.
    """
    encoder = TableEncoder(categorical, vouched=vouched).fit(table[training])
    encoded, rows = encoder.transform(table), np.flatnonzero(training)
    warn_of(list(find_wild_cells(encoded[rows], encoder.source_columns, lambda at: locate(table, rows[at]))))
    scaler = ColumnScaler(encoded.shape[1])
    scaler.refit(torch.from_numpy(encoded[rows]))
    varies = scaler.high > scaler.low
    # The plain standard deviation, even of a rare flag: a stored job's model is given these features again.
    scaler.scale = scaler.variance.sqrt().where(varies, 1.0)
    features = torch.cat([scaler(part) for part in torch.from_numpy(encoded).split(ROWS_A_PASS)])
    return (features * varies).numpy(), encoder

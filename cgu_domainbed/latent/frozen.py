"""What a backbone made of the training pictures before it was fine-tuned."""

from typing import Self

from torch import Tensor

from cgu_domainbed.encoders.scaling import RunningScaler
from cgu_domainbed.fitted import Fitted
from cgu_domainbed.rows import Rows, find_ids


class FrozenTargets(Fitted):
    """The decoder goes on reconstructing these. A moving target would let the backbone forget."""

    ids: Tensor
    features: Tensor

    @classmethod
    def of(cls, rows: Rows, scaler: RunningScaler) -> Self:
        ids, order = rows.ids.sort()
        return cls(ids, scaler(rows.features[order].to(scaler.count.device)).bfloat16())

    def forward(self, ids: Tensor, current: Tensor) -> Tensor:
        """Rows that were not collected keep their `current` features."""
        places, were_collected = find_ids(self.ids, ids)
        return self.features[places].float().where(were_collected[:, None], current)

"""Standardising data that arrives in batches."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

Spread = Literal["column", "bounded", "shared"]
# Standard deviations. A flag that is set in one row of 10,000 would lie 100 out, and swamp that row's loss.
LARGEST_DEVIATION = 10
FARTHEST = 1e6  # Standard deviations. Squares of this, after a few layers, still fit in float32.
GAP = 3  # A value is outside the bulk if it lies this many times as far from the median as the one before it.
TAIL, LEAST_TAIL = 0.01, 3  # The distinct values at each end, by share and number, among which a gap counts.
ROWS_A_PASS = 4096  # Bounds the memory of a copy in float64.


class RunningScaler(nn.Module):
    """Centres and scales by everything that `observe` has seen, so that units do not matter.

    `column` gives each column unit variance. `bounded` also keeps a column's range within 8, so that
    a pixel or feature that is nearly always zero is not blown up. `shared` treats all columns alike.
    """

    count: Tensor
    centre: Tensor
    variance: Tensor
    low: Tensor
    high: Tensor
    scale: Tensor

    def __init__(self, shape: tuple[int, ...], spread: Spread) -> None:
        super().__init__()
        self.spread = spread
        shape = () if spread == "shared" else shape
        self.register_buffer("count", torch.tensor(0))
        starts = {"centre": 0, "variance": 0, "low": torch.inf, "high": -torch.inf, "scale": 1}
        for name, start in starts.items():
            self.register_buffer(name, torch.full(shape, start, dtype=torch.float64))

    @torch.no_grad()
    def observe(self, x: Tensor) -> None:
        x = x.flatten().float() if self.spread == "shared" else x.double()
        self.count += len(x)
        share = len(x) / self.count.double()
        centre = x.mean(0)
        shift = centre - self.centre
        self.centre += share * shift
        self.variance += share * ((x - centre).square().mean(0) + (1 - share) * shift**2 - self.variance)
        self.low, self.high = torch.minimum(self.low, x.amin(0)), torch.maximum(self.high, x.amax(0))
        scale = self.variance.sqrt()
        if self.spread == "bounded":
            scale = torch.maximum(scale, (self.high - self.low) / 8)
        self.scale = torch.where(self.high > self.low, scale, 1.0)

    def refit(self, x: Tensor) -> None:
        """Forget the batches, and take each column's centre and `bounded_spread` from these rows."""
        self.load_state_dict(RunningScaler(x.shape[1:], self.spread).state_dict(), strict=False)
        for part in x.split(ROWS_A_PASS):
            self.observe(part)
        reach = torch.maximum(self.high - self.centre, self.centre - self.low)
        self.scale = torch.maximum(self.scale, reach / LARGEST_DEVIATION)

    def within_reach(self, x: Tensor) -> Tensor:
        """The inputs in their own units, with any that would overflow a network brought nearer."""
        if not x.is_floating_point():
            return x
        x, reach = at_least_float32(x), FARTHEST * self.scale
        return x.clamp((self.centre - reach).to(x.dtype), (self.centre + reach).to(x.dtype))

    def forward(self, x: Tensor) -> Tensor:
        x = at_least_float32(x)
        return ((x - self.centre.to(x.dtype)) / self.scale.to(x.dtype)).float()

    def invert(self, x: Tensor) -> Tensor:
        return x * self.scale.float() + self.centre.float()


class ColumnScaler(RunningScaler):
    """For a table: each column is linear in its bulk, and logarithmic beyond it, before it is standardised.

    So every value keeps its place in the order, and yet none can flatten the rest of its column.
    """

    bulk: Tensor
    """(3, columns): where it starts, where it ends, and the unit of what lies beyond. At first, all of it."""

    def __init__(self, n_columns: int) -> None:
        super().__init__((n_columns,), "column")
        self.register_buffer("bulk", endless_bulk(n_columns))

    def refit(self, x: Tensor) -> None:
        for column, values in enumerate(x.T):
            # Of the distinct values, or a common one, such as 0 or a mark for a missing cell, would decide.
            distinct = values.unique().double()
            offsets = distinct - (median := distinct[len(distinct) // 2])
            if len(distinct) > 2:
                unit = offsets.abs().median()
                ends = median - _reach(-offsets.flip(0), unit), median + _reach(offsets, unit)
                self.bulk[:, column] = torch.stack([*ends, unit])
        super().refit(x)

    def observe(self, x: Tensor) -> None:
        super().observe(self._tails(x, torch.log1p))

    def within_reach(self, x: Tensor) -> Tensor:
        return x

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(self._tails(x, torch.log1p)).clamp(-FARTHEST, FARTHEST)

    def invert(self, x: Tensor) -> Tensor:
        return self._tails(super().invert(x), torch.expm1)

    def _tails(self, x: Tensor, curve: Callable[[Tensor], Tensor]) -> Tensor:
        start, end, unit = self.bulk
        inside = x.double().clamp(start, end)
        bent = inside + (x - inside).sign() * unit * curve((x - inside).abs() / unit)
        return bent.to(at_least_float32(x).dtype)


def _reach(offsets: Tensor, unit: Tensor) -> Tensor:
    """How far above the median the bulk ends: at a gap in the sorted `offsets`, or where one would."""
    tail = offsets[-1 - max(LEAST_TAIL, int(TAIL * len(offsets))) :].clamp_min(unit)
    return torch.cat([tail[:-1][tail[1:] > GAP * tail[:-1]], GAP * tail[-1:]])[0]


def endless_bulk(n_columns: int) -> Tensor:
    return torch.tensor([-torch.inf, torch.inf, 1], dtype=torch.float64)[:, None].repeat(1, n_columns)


def input_scaler(input_shape: tuple[int, ...]) -> RunningScaler:
    return RunningScaler(input_shape, "shared" if len(input_shape) == 3 else "bounded")


def bounded_spread(x: Tensor) -> Tensor:
    """Each column's standard deviation, or more if a value would lie over LARGEST_DEVIATION of them out."""
    return torch.maximum(x.std(0, correction=0), (x - x.mean(0)).abs().amax(0) / LARGEST_DEVIATION)


def at_least_float32(x: Tensor) -> Tensor:
    """Half precision cannot hold a sum, nor even a difference, of its own values."""
    return x if x.dtype == torch.float64 else x.float()

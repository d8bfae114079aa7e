"""Local scores in numba. One elimination yields a family's score and those of all its neighbours."""

from math import log
from typing import NamedTuple, cast

import numpy as np

from ..compiled import entry, kernel

PLAIN, LABEL_SHIFTED = 0, 1
# Which families one parent away to score as well. Typed, so that numba compiles no copy for each value.
NO_NEIGHBOURS, REMOVALS, ALL_NEIGHBOURS = cast("list[int]", np.arange(3))
# Rows of the scratch array above the elimination's own.
_DIAGONAL, _TOTAL = -1, -2


class Score(NamedTuple):
    """Everything the kernels need. It holds scratch space, so one thread may use it at a time."""

    scatters: np.ndarray  # (strata, d, d); with the next two, the fields of `Stratum`
    degrees: np.ndarray
    constants: np.ndarray
    spans: np.ndarray  # [node, discrete parents, form]: the strata to add, and those to subtract
    offsets: np.ndarray  # [node, discrete parents, form]: a constant, or -inf where there is no such form
    bits: np.ndarray  # each discrete column's bit in the index "discrete parents"; 0 if continuous
    shifts: np.ndarray  # the columns that, as parents, rule out the label-shifted form
    scratch: np.ndarray
    columns: np.ndarray
    work: np.ndarray  # a running count of arithmetic, in about nanoseconds: a clock that is reproducible


@kernel
def _add_marginals(
    score: Score, start: int, stop: int, size: int, width: int, sign: float, conditional: bool
) -> None:
    """Add sign · F(S) over strata start..stop to total[-1], where S = columns[:size].

    Also add sign · F(S with columns[c] toggled) to total[c], for c < width. If `conditional`, subtract the
    same for S without its last column. This is Goodnight's sweep operator: once S is swept, `diagonal`
    holds the factor by which toggling each column changes the determinant.
    """
    rows, columns, scatters, constants = score.scratch, score.columns, score.scatters, score.constants
    span = max(size, width)
    for stratum in range(start, stop):
        for a in range(size):
            for c in range(span):
                rows[a, c] = scatters[stratum, columns[a], columns[c]]
        for c in range(span):
            rows[_DIAGONAL, c] = scatters[stratum, columns[c], columns[c]]
        degrees, log_det = score.degrees[stratum], 0.0
        for swept in range(size + 1):
            if swept == size or (conditional and swept == size - 1):
                weight = sign if swept == size else -sign
                rows[_TOTAL, -1] += weight * (constants[stratum, swept] - (degrees + swept) / 2 * log_det)
                for c in range(width):
                    other = swept - 1 if c < swept else swept + 1
                    toggled = log_det + log(rows[c, c] if c < swept else rows[_DIAGONAL, c])
                    rows[_TOTAL, c] += weight * (constants[stratum, other] - (degrees + other) / 2 * toggled)
            if swept == size:
                break
            log_det += log(rows[swept, swept])
            inverse = 1 / rows[swept, swept]
            for c in range(span):
                rows[_DIAGONAL, c] -= rows[swept, c] ** 2 * inverse
            rows[swept, swept] = 1
            for a in range(0 if width else swept + 1, size):
                if a != swept:
                    factor = rows[a, swept] * inverse
                    rows[a, swept] = 0
                    for c in range(span):
                        rows[a, c] -= factor * rows[swept, c]
            for c in range(span):
                rows[swept, c] *= inverse
    eliminations = size * size * (6 + 0.3 * span) * (1 if width else 0.5)
    score.work[0] += 100 + (stop - start) * (30 + eliminations + 2 * size * span + 20 * (width + size))


@kernel
def _score_family(
    score: Score, node: int, parents: np.ndarray, flip: int, neighbours: int, out: np.ndarray
) -> float:
    """Score with the discrete parent `flip` toggled (none if `node`); `out` takes continuous neighbours."""
    d, bits, columns, total = len(parents), score.bits, score.columns, score.scratch[_TOTAL]
    count = mask = shifting = 0
    for i in range(d):
        if parents[i] != (i == flip and i != node):
            mask |= bits[i]
            shifting += score.shifts[i]
            if not bits[i]:
                columns[count] = i
                count += 1
    columns[count] = node
    width = 0 if neighbours == NO_NEIGHBOURS else count
    continuous = bits[node] == 0
    if neighbours == ALL_NEIGHBOURS:
        width += continuous
        for i in range(d):
            if not parents[i] and not bits[i] and i != node:
                columns[width] = i
                width += 1

    best = -np.inf
    for c in range(width):
        out[columns[c]] = -np.inf
    for form in (PLAIN, LABEL_SHIFTED):
        offset, span = score.offsets[node, mask, form], score.spans[node, mask, form]
        if offset == -np.inf:
            continue
        for c in range(width):
            total[c] = offset
        total[-1] = offset
        _add_marginals(score, span[0], span[1], count + continuous, width, 1.0, continuous)
        if not continuous:
            _add_marginals(score, span[2], span[3], count, width, -1.0, continuous)
        if form == PLAIN or not shifting:
            best = max(best, total[-1])
        for c in range(width):
            i = columns[c]
            if form == PLAIN or shifting + score.shifts[i] * (-1 if parents[i] else 1) == 0:
                out[i] = max(out[i], total[c])
    return best


@kernel
def local_score(score: Score, node: int, parents: np.ndarray, neighbours: int, gains: np.ndarray) -> float:
    """The log marginal likelihood of `node` given the bool vector `parents`.

    For each neighbour asked for, gains[i] becomes the change in score from adding or removing parent i.
    """
    own = _score_family(score, node, parents, node, neighbours, gains)
    if neighbours != NO_NEIGHBOURS:
        for i in range(len(parents)):
            if i != node and (parents[i] or neighbours == ALL_NEIGHBOURS):
                if score.bits[i]:
                    gains[i] = _score_family(score, node, parents, i, NO_NEIGHBOURS, gains)
                gains[i] -= own
        gains[node] = -np.inf
    return own


@entry
def _local_scores(
    score: Score, nodes: np.ndarray, parents: np.ndarray, neighbours: int, out: np.ndarray, gains: np.ndarray
) -> None:
    for f in range(len(nodes)):
        out[f] = local_score(score, nodes[f], parents[f], neighbours, gains[f])


def score_families(
    score: Score, nodes: np.ndarray, parents: np.ndarray, neighbours: int = NO_NEIGHBOURS
) -> tuple[np.ndarray, np.ndarray]:
    """`local_score` for many families: nodes (m,) and parents (m, d) give scores (m,) and gains (m, d)."""
    out, gains = np.empty(len(nodes)), np.empty(parents.shape)
    nodes, parents = np.array(nodes, np.int64), np.array(parents, bool, order="C")
    _local_scores(score, nodes, parents, neighbours, out, gains)
    return out, gains

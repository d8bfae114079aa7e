"""The conditional-Gaussian score: which strata make up each family's local score.

Write C and D for a node's continuous and discrete parents, and F for a BGe marginal likelihood summed over
the configurations of D.

- A continuous node x scores F(C ∪ {x}) − F(C): its own regression in each configuration, so that
  interactions count.
- A discrete node y scores BDeu(y | D) + F(C; means by y) − F(C): linear discriminant analysis.
- A target has a second, label-shifted form, in which the domain moves its intercept free of any edge. That
  form is open only to parents whose own distribution is the same in every domain: otherwise U → S → Y with
  label shift would mimic Y → S ← U. The better of the two forms counts.
"""

from functools import cache

import numpy as np

from ...errors import InputError
from ..problem import Problem
from .kernels import LABEL_SHIFTED, PLAIN, Score
from .statistics import Cells, Stratum

MAX_DISCRETE_COLUMNS = 6


def make_score(problem: Problem) -> Score:
    """The `Score` from which the kernels compute the marginal likelihood of any DAG on `problem`'s data."""
    d, domain = problem.n_nodes, problem.domain
    discrete = np.flatnonzero(problem.levels).tolist()
    if len(discrete) > MAX_DISCRETE_COLUMNS:
        raise InputError(
            f"{len(discrete)} columns are discrete, and the score takes at most {MAX_DISCRETE_COLUMNS}. "
            "Merge some, or treat the ordinal ones as continuous."
        )
    bits = np.zeros(d, np.int64)
    bits[discrete] = 1 << np.arange(len(discrete))
    cells = Cells(problem)
    strata: list[Stratum] = []

    @cache
    def span(split: tuple[int, ...], shift: tuple[int, ...]) -> tuple[int, int]:
        """All strata are in one list, so that a kernel can name a group of them by its start and stop."""
        start = len(strata)
        strata.extend(cells.strata(split, shift))
        return start, len(strata)

    spans = np.zeros((d, 1 << len(discrete), 2, 4), np.int64)
    offsets = np.full(spans.shape[:3], -np.inf)
    for node, mask in np.ndindex(*spans.shape[:2]):
        split = tuple(column for column in discrete if bits[column] & mask)
        if node in split:
            continue
        own = (node,) if bits[node] else ()
        spans[node, mask, PLAIN] = *span(split, own), *span(split, ())
        offsets[node, mask, PLAIN] = base = cells.bdeu(node, split) if own else 0
        if node in problem.targets and domain is not None and domain not in split:
            spans[node, mask, LABEL_SHIFTED] = *span(split, (*own, domain)), *span(split, (domain,))
            offsets[node, mask, LABEL_SHIFTED] = base + _label_shift_credit(cells, node, domain, split)

    return Score(
        scatters=np.stack([stratum.scatter for stratum in strata]),
        degrees=np.array([stratum.degrees for stratum in strata]),
        constants=np.stack([stratum.constants for stratum in strata]),
        spans=spans,
        offsets=offsets,
        bits=bits,
        shifts=shifting_columns(problem, cells),
        scratch=np.zeros((d + 2, d + 1)),
        columns=np.zeros(d, np.int64),
        work=np.zeros(1),
    )


def _label_shift_credit(cells: Cells, target: int, domain: int, split: tuple[int, ...]) -> float:
    """The part of p(y | u) that the label-shifted strata miss: class frequencies, or the target's spread."""
    if cells.levels[target]:
        evidence = cells.bdeu(target, (*split, domain)) - cells.bdeu(target, split)
        return cells.association(target, domain, split) if evidence > 0 else evidence
    by_domain = _marginals(cells.strata((*split, domain))) - _marginals(cells.strata(split, (domain,)))
    return max(0.0, by_domain[target])


def shifting_columns(problem: Problem, cells: Cells) -> np.ndarray:
    """Which columns, targets aside, are distributed differently from one domain to the next."""
    if problem.domain is None:
        return np.zeros(problem.n_nodes, bool)
    domain = (problem.domain,)
    by_domain = np.maximum(_marginals(cells.strata(split=domain)), _marginals(cells.strata((), shift=domain)))
    evidence = by_domain - _marginals(cells.strata(()))
    for column in np.flatnonzero(problem.levels).tolist():
        evidence[column] = cells.bdeu(column, domain) - cells.bdeu(column, ())
    evidence[list(problem.targets)] = 0
    return evidence > 0


def _marginals(strata: list[Stratum]) -> np.ndarray:
    """F({i}) for every column i."""
    return np.sum(
        [s.constants[1] - (s.degrees + 1) / 2 * np.log(s.scatter.diagonal()) for s in strata], axis=0
    )

"""Markov moves on one DAG. Each leaves exp(β · score − penalty · edges) invariant."""

from math import exp, log
from typing import NamedTuple

import numpy as np

from ..compiled import entry, inlined, kernel
from ..scores import Score
from ..scores.kernels import ALL_NEIGHBOURS, NO_NEIGHBOURS, REMOVALS, local_score

NEGLIGIBLE = -30.0  # a log probability that no run would ever see
REPLACE_RATE = 0.25
REVERSE_RATE = 0.5


class Chain(NamedTuple):
    """A DAG with its scores. Arrays are indexed [child, parent], so that a family is one row."""

    parents: np.ndarray
    local: np.ndarray
    gains: np.ndarray  # the change in score from toggling each edge; kept current, so refusals are free


class Rules(NamedTuple):
    """The constraints, and scratch space."""

    allowed: np.ndarray  # [child, parent]: the edges that may change. The others stay as they are.
    parent_limit: np.ndarray
    reached: np.ndarray
    stack: np.ndarray
    families: np.ndarray  # (4, d) bool
    gains: np.ndarray  # (4, d)


@kernel
def _room(score: Score, rules: Rules, node: int, parents: np.ndarray) -> int:
    """How many more continuous parents the node may take."""
    room = rules.parent_limit[node]
    for i in range(len(parents)):
        room -= parents[i] and not score.bits[i]
    return room


@kernel
def _mark_descendants(parents: np.ndarray, node: int, reached: np.ndarray, stack: np.ndarray) -> None:
    for i in range(len(reached)):
        reached[i] = i == node
    stack[0], height = node, 1
    while height:
        height -= 1
        top = stack[height]
        for child in range(len(reached)):
            if parents[child, top] > reached[child]:
                reached[child], stack[height] = True, child
                height += 1


@inlined
def _rescore(score: Score, chain: Chain, node: int) -> None:
    chain.local[node] = local_score(score, node, chain.parents[node], ALL_NEIGHBOURS, chain.gains[node])


@inlined
def _toggle_parents(
    score: Score, rules: Rules, chain: Chain, node: int, beta: float, penalty: float, rng: np.random.Generator
) -> None:
    """Gibbs-sample each edge into the node in turn."""
    parents = chain.parents[node]
    room = _room(score, rules, node, parents)
    for i in range(len(parents)):
        takes_room = not score.bits[i]
        if not rules.allowed[node, i] or (not parents[i] and (rules.reached[i] or (takes_room and not room))):
            continue
        step = -1 if parents[i] else 1
        log_odds = beta * chain.gains[node, i] - penalty * step
        if log_odds > NEGLIGIBLE and rng.random() * (1 + exp(-log_odds)) < 1:
            parents[i] = not parents[i]
            room -= step * takes_room
            _rescore(score, chain, node)


@inlined
def _replace_parent(
    score: Score, rules: Rules, chain: Chain, node: int, beta: float, rng: np.random.Generator
) -> None:
    """Drop a random continuous parent and Gibbs-sample its successor: the way past a full parent set."""
    parents, gains = chain.parents[node], rules.gains[0]
    old, seen = -1, 0
    for i in range(len(parents)):
        if parents[i] and rules.allowed[node, i] and not score.bits[i]:
            seen += 1
            if rng.random() * seen < 1:
                old = i
    if old < 0:
        return
    parents[old] = False
    local_score(score, node, parents, ALL_NEIGHBOURS, gains)
    new, best = old, -np.inf
    for i in range(len(parents)):
        free = rules.allowed[node, i] and not (parents[i] or rules.reached[i] or score.bits[i])
        if free and beta * (gains[i] - gains[old]) > NEGLIGIBLE:
            gumbel = beta * gains[i] - log(-log(rng.random()))
            if gumbel > best:
                new, best = i, gumbel
    parents[new] = True
    if new != old:
        _rescore(score, chain, node)


@kernel
def _has_detour(parents: np.ndarray, tail: int, head: int, reached: np.ndarray, stack: np.ndarray) -> bool:
    parents[head, tail] = False
    _mark_descendants(parents, tail, reached, stack)
    parents[head, tail] = True
    return reached[head]


@inlined
def _reverse_edge(
    score: Score,
    rules: Rules,
    chain: Chain,
    tail: int,
    head: int,
    beta: float,
    penalty: float,
    rng: np.random.Generator,
) -> None:
    """Turn tail → head round, and deal the two nodes' other parents out afresh.

    A bare reversal nearly always loses score. Given all of both nodes' parents it loses none, so start from
    there, and propose to give each parent to one node or to both by what its removal would gain.
    """
    d, parents, families, gains = len(chain.local), chain.parents, rules.families, rules.gains
    # Rows 0 and 1 are the tail's and head's fullest families after the move; rows 2 and 3, before it.
    for row in range(4):
        node = head if row % 2 else tail
        for i in range(d):
            is_dealt = rules.allowed[tail, i] and rules.allowed[head, i]
            families[row, i] = (parents[tail, i] or parents[head, i]) if is_dealt else parents[node, i]
        families[row, tail], families[row, head] = row == 3, row == 0
        local_score(score, node, families[row], REMOVALS, gains[row])

    log_ratio = 0.0
    for i in range(d):
        if not (families[2, i] and rules.allowed[tail, i] and rules.allowed[head, i]):
            continue
        for row in (2, 0):
            only_head = beta * gains[row, i] + penalty
            only_tail = beta * gains[row + 1, i] + penalty
            top = max(0.0, only_head, only_tail)
            log_total = top + log(exp(-top) + exp(only_head - top) + exp(only_tail - top))
            if row == 0:
                draw = rng.random()
                families[0, i] = draw >= exp(only_head - log_total)
                families[1, i] = not families[0, i] or 1 - draw > exp(only_tail - log_total)
                to_tail, to_head, sign = families[0, i], families[1, i], -1
            else:
                to_tail, to_head, sign = parents[tail, i], parents[head, i], 1
            log_proposal = (0.0 if to_tail else only_head) + (0.0 if to_head else only_tail) - log_total
            log_ratio += sign * (log_proposal + penalty * (to_tail and to_head))

    for row, node in enumerate((tail, head)):
        if _room(score, rules, node, families[row]) < 0:
            return
    for row, node in enumerate((tail, head)):
        new = local_score(score, node, families[row], NO_NEIGHBOURS, gains[row])
        log_ratio += beta * (new - chain.local[node])
    if log(rng.random()) < log_ratio:
        for row, node in enumerate((tail, head)):
            for i in range(d):
                parents[node, i] = families[row, i]
            _rescore(score, chain, node)


@entry
def sweep(
    score: Score, rules: Rules, chain: Chain, beta: float, penalty: float, rng: np.random.Generator
) -> None:
    """Visit every node's parents, then a random share of the edges."""
    d, parents = len(chain.local), chain.parents
    for node in range(d):
        _mark_descendants(parents, node, rules.reached, rules.stack)
        _toggle_parents(score, rules, chain, node, beta, penalty, rng)
        if rng.random() < REPLACE_RATE:
            _replace_parent(score, rules, chain, node, beta, rng)
    for a in range(d):
        for b in range(a):
            if (parents[a, b] or parents[b, a]) and rng.random() < REVERSE_RATE:
                tail, head = (b, a) if parents[a, b] else (a, b)
                if rules.allowed[tail, head] and not _has_detour(
                    parents, tail, head, rules.reached, rules.stack
                ):
                    _reverse_edge(score, rules, chain, tail, head, beta, penalty, rng)
    score.work[0] += d * (200 + d * (20 + d))

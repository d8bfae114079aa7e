"""MC3: Markov chains on DAGs at several temperatures, which swap states.

Independent ladders of chains are annealed from a hot start, and the coldest chain of each is recorded.
"""

import numpy as np

from ...errors import InputError
from ..blankets import blanket_roles
from ..diagnostics import disagreement, effective_sample_size
from ..problem import Problem
from ..scores import ALL_NEIGHBOURS, Score, make_score, score_families
from . import Draws, Run
from .moves import Chain, Rules, sweep

# Heat alone would fill the graph, as most DAGs are dense. A hot chain pays this much for each edge instead.
HOT_EDGE_PENALTY = 2.0
START_ROWS = 10  # annealing starts as if the data had this many rows
BURN_IN_SHARE = 0.6
MIN_BURN_IN_SWEEPS = 12
MAX_DISAGREEMENT = 0.15
MIN_EFFECTIVE_SAMPLES = 20


def sample(problem: Problem, run: Run, *, chains: int = 4, temperatures: int = 2) -> Draws:
    if chains < 2:
        raise InputError("chains must be 2 or more: convergence is judged by comparing them.")
    score = make_score(problem)
    work = run.effort * work_per_ladder(problem, score)
    per_chain = -(-run.n_samples // chains)
    ladders = [Ladder(problem, score, temperatures, run.rng) for _ in range(chains)]
    sweep_cost = np.mean([ladder.anneal(BURN_IN_SHARE * work) for ladder in ladders])
    # The length is fixed before sampling: stopping by work done would favour the costly graphs.
    sweeps = max(4, int(min(1, run.effort) * per_chain), int((1 - BURN_IN_SHARE) * work / sweep_cost))
    records = min(sweeps, max(per_chain, 250))
    states = [ladder.advance(sweeps // records) for ladder in ladders for _ in range(records)]
    dags, scores = map(np.array, zip(*states, strict=True))
    graphs, traces = dags.reshape(chains, records, *dags.shape[1:]), scores.reshape(chains, records)

    spread, effective = disagreement(graphs), effective_sample_size(traces)
    diagnostics = {
        "chain_disagreement": spread,
        "effective_sample_size": effective,
        "swap_rate": np.mean([ladder.swaps / max(1, ladder.offers) for ladder in ladders]),
        "mean_log_score": np.mean(traces),
        "sweeps": sweeps,
    }
    if problem.targets:
        blankets = blanket_roles(dags, problem.targets, problem.domain).blanket
        diagnostics["blanket_disagreement"] = disagreement(blankets.reshape(*graphs.shape[:3]))
    complaint = None
    if spread > MAX_DISAGREEMENT or effective < MIN_EFFECTIVE_SAMPLES:
        complaint = f"an edge's share is uncertain by ±{spread:.2f}, from {effective:.0f} effective draws"
    kept = np.linspace(records - 1, 0, per_chain).round().astype(int)
    dags = graphs[:, kept].swapaxes(0, 1).reshape(-1, *graphs.shape[2:])
    return Draws(dags[: run.n_samples], diagnostics, complaint)


def work_per_ladder(problem: Problem, score: Score) -> float:
    """In the units of `Score.work`: it grows with the pairs of nodes, and slowly with the cells."""
    return 1e5 * (problem.n_nodes**2 + 100) * len(score.degrees) ** 0.25


class Ladder:
    """Chains at rising temperatures; the first one's target is the posterior."""

    def __init__(self, problem: Problem, score: Score, temperatures: int, rng: np.random.Generator) -> None:
        d = problem.n_nodes
        self.score, self.rng = score, rng
        self.rules = Rules(
            allowed=problem.allowed.T.copy(),
            parent_limit=problem.parent_limit,
            reached=np.zeros(d, bool),
            stack=np.zeros(d, np.int64),
            families=np.zeros((4, d), bool),
            gains=np.zeros((4, d)),
        )
        start = problem.required.T
        self.chains = [
            Chain(start.copy(), *score_families(score, np.arange(d), start, ALL_NEIGHBOURS))
            for _ in range(temperatures)
        ]
        # Scores fluctuate more in larger graphs, so there the rungs must be closer for swaps to succeed.
        self.betas = (1 + 4 / d) ** -np.arange(temperatures, dtype=float)
        self.first_beta = min(1.0, START_ROWS / problem.n_rows)
        self.swaps = self.offers = 0

    def anneal(self, work: float) -> float:
        """Cool to the posterior within about `work`. Returns the work of one sweep at the end."""
        progress, costs = 0.0, []
        while progress < 1:
            before = self.score.work[0]
            self._step(self.betas * self.first_beta ** max(0.0, 1 - progress / 0.8))
            costs.append(self.score.work[0] - before)
            progress += min(costs[-1] / work, 1 / MIN_BURN_IN_SWEEPS)
        self.swaps = self.offers = 0
        return float(np.mean(costs[-1 - len(costs) // 10 :]))

    def advance(self, sweeps: int) -> tuple[np.ndarray, float]:
        """The cold chain's graph and log score, some sweeps on."""
        for _ in range(sweeps):
            self._step(self.betas)
        return self.chains[0].parents.T.copy(), self.chains[0].local.sum()

    def _step(self, betas: np.ndarray) -> None:
        chains = self.chains
        for chain, beta in zip(chains, betas, strict=True):
            sweep(self.score, self.rules, chain, beta, (1 - beta) * HOT_EDGE_PENALTY, self.rng)
        self.score.work[0] += 3e4 * len(chains)  # the calls from Python
        energies = [
            chain.local.sum() + HOT_EDGE_PENALTY * np.count_nonzero(chain.parents) for chain in chains
        ]
        for hot in range(len(chains) - 1, 0, -1):
            cold = hot - 1
            self.offers += 1
            if -self.rng.exponential() < (betas[cold] - betas[hot]) * (energies[hot] - energies[cold]):
                chains[cold], chains[hot] = chains[hot], chains[cold]
                energies[cold] = energies[hot]
                self.swaps += 1

"""The CGU-Bayes supplement's studies (C.6 and C.7), and our departures in turn, on CMNISTArjovsky."""

import time
from collections import Counter
from typing import Any

import torch

from benchmarks.studies.shared import Lines, Split, accuracy
from cgu_domainbed.data.digits.coloured import arjovsky_domains
from cgu_domainbed.data.digits.mnist import Digits
from cgu_domainbed.heads.uncertainty import exponential, inverse
from cgu_domainbed.methods import CGUBayesLearner, CMBRLLearner
from cgu_domainbed.methods.staged import StagedLearner

PAPER = {"recipe": "paper"}
DEPARTURES = [
    {"sampler": "mc3", "graph_rows": 4000, "weighting": "uniform"},
    {"cut": "evidence", "align": True},
    {"kl_weight": 0.1, "n_latents": 48},
    {"refine_heads": True, "blend": True},
    {"supervision": 1.0},
    {"repeat_dropout": 0.4, "jitter": 0.08},
]
STAGES = {"judge_stability": "Shortcuts", "find_blankets": "Blankets", "fit_heads": "Heads"}


def departures(digits: Digits, seed: int) -> Lines:
    """From the paper's recipe to ours, with each end's times."""
    split = Split.of(arjovsky_domains(digits, seed), seed)
    paper = split.learner(CGUBayesLearner, **PAPER)
    yield "time", "CGU-Bayes, paper recipe", _timed_fit(split, paper)
    yield "departures", '`recipe="paper"`', split.scores(paper)
    settings: dict[str, Any] = dict(PAPER)
    for added in DEPARTURES:
        settings |= added
        label = ", ".join(f"`{name}={value!r}`" for name, value in added.items())
        yield "departures", f"+ {label}", split.scores(split.fit(split.learner(CGUBayesLearner, **settings)))
    ours = split.learner(CGUBayesLearner)
    yield "time", "CGU-Bayes", _timed_fit(split, ours)
    yield "departures", "+ `encoder='small_conv'`: the default", split.scores(ours)
    yield "latents", str(ours.ivae.n_latents), split.scores(ours)
    yield "time", "CMBRL", _timed_fit(split, split.learner(CMBRLLearner))


def samplers(digits: Digits, seed: int) -> Lines:
    """Table 8."""
    split = Split.of(arjovsky_domains(digits, seed), seed)
    for sampler in ("mc3", "dibs", "bcd_nets", "bayesdag", "dag_gflownet"):
        learner = split.learner(CGUBayesLearner, sampler=sampler, **PAPER)
        seconds = _timed_fit(split, learner)["Blankets"]
        figures = {"Latents used": float(learner.mixture.blankets.sum(1).float().mean()), "CPU s": seconds}
        yield "samplers", f"`{sampler}`", split.scores(learner) | figures


def latents(digits: Digits, seed: int) -> Lines:
    """Figure 6. `departures` gives the default size."""
    split = Split.of(arjovsky_domains(digits, seed), seed)
    for size in (5, 16, 64):
        yield "latents", str(size), split.scores(split.fit(split.learner(CGUBayesLearner, n_latents=size)))


@torch.no_grad()
def weights(digits: Digits, seed: int) -> Lines:
    """Table 7 and α. Heads train independently, so the first L of fifteen are a model of L graphs."""
    split = Split.of(arjovsky_domains(digits, seed), seed)
    learner = split.fit(split.learner(CGUBayesLearner, n_graphs=15, n_latents=10, **PAPER))
    x, y = map(torch.from_numpy, split.held_out)
    rows = learner.encoded(x)
    fits, uncertainty = learner.mixture.fits(rows), learner.mixture.uncertainty(rows)

    def mixed(evidence: torch.Tensor, n_graphs: int) -> tuple[float, float]:
        shares = evidence[:, :n_graphs].softmax(1)
        correct = learner.likelihood.mix(fits[:, :n_graphs], shares).argmax(1) == y
        return 100 * float(correct.float().mean()), 100 * float(shares.amax(1).mean())

    rules = {
        "No weights": 0 * uncertainty,
        "1/U_e": inverse(uncertainty),
        "exp(−α·U_e)": exponential(uncertainty, 1),
    }
    for n_graphs in (3, 5, 10, 15):
        yield (
            "graphs",
            f"L = {n_graphs}",
            {column: mixed(rule, n_graphs)[0] for column, rule in rules.items()},
        )
    for alpha in (0.1, 0.5, 1, 2, 5):
        figures = zip(
            ("Held-out", "Largest weight, %"), mixed(exponential(uncertainty, alpha), 10), strict=True
        )
        yield "alpha", f"α = {alpha}", dict(figures)


def _timed_fit(split: Split, learner: StagedLearner) -> dict[str, float]:
    """CPU seconds by stage, and the microseconds that a prediction takes."""
    seconds: Counter[str] = Counter()

    def timed(work: Any, name: str) -> Any:
        def run(*args: Any) -> Any:
            start = time.process_time()
            result = work(*args)
            seconds[name] += time.process_time() - start
            return result

        return run

    for method, name in STAGES.items():
        setattr(learner, method, timed(getattr(learner, method), name))
    timed(split.fit, "Total")(learner)
    timed(accuracy, "Prediction")(learner, split.held_out)
    later = {name: seconds[name] for name in STAGES.values()}
    latency = 1e6 * seconds["Prediction"] / len(split.held_out[1])
    return {"iVAE": seconds["Total"] - sum(later.values()), **later, "Prediction, µs a row": latency}

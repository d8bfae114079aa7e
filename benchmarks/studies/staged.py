"""The CGU-Bayes supplement's studies (C.6 and C.7), and our departures in turn, on CMNISTArjovsky."""

import time
from collections import Counter
from typing import Any

import torch

from benchmarks.studies.shared import Lines, Split, accuracy
from cgu_domainbed.data.digits.coloured import arjovsky_domains
from cgu_domainbed.data.digits.mnist import Digits
from cgu_domainbed.heads.uncertainty import head_weights
from cgu_domainbed.methods import CGUBayesLearner, CMBRLLearner
from cgu_domainbed.methods.staged import StagedLearner

PAPER = {"recipe": "paper"}
LATER_DEPARTURES = {
    "align": True,
    "sampler": "mc3",
    "graph_rows": 4000,
    "cut": "evidence",
    "scale_alpha": True,
    "refine_heads": True,
    "blend": True,
    "weighting": "uniform",
}
STAGES = {
    "collect": "Encoding",
    "judge_stability": "Shortcuts",
    "find_blankets": "Blankets",
    "fit_heads": "Heads",
}


def departures(digits: Digits, seed: int) -> Lines:
    """From the paper's recipe to ours, with each end's weights and times."""
    split = Split.of(arjovsky_domains(digits, seed), seed)
    paper = split.learner(CGUBayesLearner, **PAPER)
    yield "time", "CGU-Bayes, paper recipe", _timed_fit(split, paper)
    yield "departures", '`recipe="paper"`', split.scores(paper)
    settings = dict(PAPER)
    for name, value in LATER_DEPARTURES.items():
        settings[name] = value
        yield "departures", f"+ `{name}={value!r}`", split.scores(_later_stages(split, paper, **settings))
    ours = split.learner(CGUBayesLearner)
    yield "time", "CGU-Bayes", _timed_fit(split, ours)
    yield "departures", "+ `kl_weight=0.1`: the default", split.scores(ours)
    yield "latents", str(ours.ivae.n_latents), _with_active(split, ours)
    yield "time", "CMBRL", _timed_fit(split, split.learner(CMBRLLearner))
    for name, first, recipe in (("Paper recipe", paper, PAPER), ("Default", ours, {})):
        yield from _weights(split, _later_stages(split, first, n_graphs=15, **recipe), name)


def samplers(digits: Digits, seed: int) -> Lines:
    """Table 8. Alignment gives the samplers a child of U to find, and their graphs alone decide the cut."""
    split = Split.of(arjovsky_domains(digits, seed), seed)
    first = split.fit(split.learner(CMBRLLearner, head_steps=1, **PAPER))
    for sampler in ("mc3", "dibs", "bcd_nets", "bayesdag", "dag_gflownet"):
        learner = split.learner(CGUBayesLearner, sampler=sampler, align=True, **PAPER)
        learner.reuse_first_stage(first)
        seconds = _timed_fit(split, learner)["Blankets"]
        figures = {
            "Latents used": float((learner.blankets & ~learner.cuts).sum(1).float().mean()),
            "Children of U": float(learner.cuts.sum(1).float().mean()),
            "CPU s": seconds,
        }
        yield "samplers", f"`{sampler}`", split.scores(learner) | figures


def latents(digits: Digits, seed: int) -> Lines:
    """Figure 6. `departures` gives the default size."""
    split = Split.of(arjovsky_domains(digits, seed), seed)
    for size in (5, 10, 16, 32, 64):
        yield (
            "latents",
            str(size),
            _with_active(split, split.fit(split.learner(CGUBayesLearner, n_latents=size))),
        )


def _later_stages(split: Split, first: StagedLearner, **settings: Any) -> CGUBayesLearner:
    learner = split.learner(CGUBayesLearner, **settings)
    learner.reuse_first_stage(first)
    return split.fit(learner)


def _with_active(split: Split, learner: StagedLearner) -> dict[str, float]:
    return split.scores(learner) | {"Active latents": float(learner.transform.any(0).sum())}


def _weights(split: Split, learner: CGUBayesLearner, recipe: str) -> Lines:
    """Table 7 and α. Heads train independently, so the first L of fifteen are a model of L graphs."""
    x, y = map(torch.from_numpy, split.held_out)
    group = learner.group
    uncertainty = torch.cat([learner.predict(part).head_epistemic for part in x.split(128)])
    if learner.settings.resolved("scale_alpha"):
        uncertainty = uncertainty / group.typical_uncertainty
    with torch.no_grad():
        centres = learner.centres(*learner.encoded(x), learner.thumbnails(x))

    def mixed(n_graphs: int, weighting: str, alpha: float = 1.0) -> tuple[float, float]:
        eligible = group.informative & (torch.arange(group.n_heads) < n_graphs)
        weights = head_weights(uncertainty, eligible, weighting, alpha)
        correct = learner.likelihood.mix(centres, weights).argmax(1) == y
        return 100 * float(correct.float().mean()), 100 * float(weights.amax(1).mean())

    rules = {"No weights": "uniform", "1/U_e": "inverse", "exp(−α·U_e)": "exponential"}
    for n_graphs in (1, 3, 5, 10, 15):
        figures = {column: mixed(n_graphs, rule)[0] for column, rule in rules.items()}
        yield "graphs", f"{recipe}, L = {n_graphs}", figures
    for alpha in (0.1, 0.5, 1, 2, 5):
        figures = dict(zip(("Held-out", "Largest weight, %"), mixed(10, "exponential", alpha), strict=True))
        yield "alpha", f"{recipe}, α = {alpha}", figures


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

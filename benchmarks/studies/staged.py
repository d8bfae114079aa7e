"""Our departures in turn, and the times of the CGU-Bayes supplement's C.7, on CMNISTArjovsky."""

import time
from collections import Counter
from typing import Any

from benchmarks.studies.shared import Lines, Split, accuracy
from cgu_domainbed.data.digits.coloured import arjovsky_domains
from cgu_domainbed.data.digits.mnist import Digits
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
    yield "time", "CMBRL", _timed_fit(split, split.learner(CMBRLLearner))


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

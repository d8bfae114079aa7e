"""The joint CMBRL's studies (its Table 3 and Figure 4), and our departures in turn, on CMNISTMao."""

from typing import Any

from benchmarks.studies.shared import Lines, Split
from cgu_domainbed.data.digits.coloured import mao_domains
from cgu_domainbed.data.digits.mnist import Digits
from cgu_domainbed.methods import CMBRLJointLearner
from cgu_domainbed.methods.joint import SUBSETS
from cgu_domainbed.settings import GROUPS, JointSettings

DEPARTURES = ("label_weight", "warm_up", "swap_weight", "decoder", "input_noise")
MAO_SETTINGS = {"steps": 1201, "encoder_width": 128}  # The defaults on CMNISTMao.
SCORED_ROWS = 2000  # Inference through the decoder is slow.


def joint_departures(digits: Digits, seed: int) -> Lines:
    split = Split.of(mao_domains(digits, seed), seed, SCORED_ROWS)
    settings: dict[str, Any] = {"recipe": "paper"}
    yield "joint-departures", '`recipe="paper"`', _both_ways(split, _fit(split, **settings))
    for name in DEPARTURES:
        settings[name] = JointSettings().resolved(name)
        learner = _fit(split, **settings)
        figures = _both_ways(split, learner)
        yield "joint-departures", f"+ `{name}={settings[name]!r}`", figures
    yield "components", "2", {column: figures[column] for column in ("In-domain", "Held-out")}
    for subset in (*SUBSETS[1:], SUBSETS[0]):
        learner.settings.groups = ",".join(group for group in GROUPS if group in subset)
        yield "groups", learner.settings.groups.replace(",", ", "), split.scores(learner)


def components(digits: Digits, seed: int) -> Lines:
    """`joint_departures` gives the default J."""
    split = Split.of(mao_domains(digits, seed), seed, SCORED_ROWS)
    for count in (1, 3, 4, 5):
        yield "components", str(count), split.scores(_fit(split, mixture_size=count))


def _fit(split: Split, **settings: Any) -> CMBRLJointLearner:
    return split.fit(split.learner(CMBRLJointLearner, **MAO_SETTINGS | settings))


def _both_ways(split: Split, learner: CMBRLJointLearner) -> dict[str, float]:
    learner.settings.inference = "encoder"
    fast = {f"{column}, by the encoder": value for column, value in split.scores(learner).items()}
    learner.settings.inference = "decoder"
    return split.scores(learner) | fast

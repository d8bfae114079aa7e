"""Which stage of the published description keeps the colour of the digits?"""

from typing import Any

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.studies.shared import Lines, Split
from cgu_domainbed.data.digits.coloured import COLOUR_FLIPS, DOMAIN_SIZES, LABEL_NOISE, arjovsky_domains
from cgu_domainbed.data.digits.mnist import Digits
from cgu_domainbed.methods import CGUBayesLearner
from cgu_domainbed.settings import Settings

PAPER = {"recipe": "paper"}
# The paper's values, but Y and U may share a child, and whatever U is a parent of is left out.
DROPPING = {name: rule.by_recipe["paper"] for name, rule in Settings.rules().items() if rule.by_recipe} | {
    "cut": "domain_children",
    "encoder": "mlp",
}
SHAPE, COLOUR = 0, 1


def true_latents(seed: int) -> Split:
    """The digits' own process, with the shape, the colour and two columns of noise in place of a picture."""
    rng, domains = np.random.default_rng(seed), []
    for rows, flip in zip(DOMAIN_SIZES, COLOUR_FLIPS, strict=True):
        shape = rng.random(rows) < 0.5
        y = shape ^ (rng.random(rows) < LABEL_NOISE)
        z = np.column_stack([shape, y ^ (rng.random(rows) < flip), rng.normal(size=(rows, 2))])
        domains.append((z.astype(np.float32), y.astype(np.int64)))
    return Split.of(domains, seed)


def half_with_the_colour(data: np.ndarray, n_samples: int, targets: list[int], **roles: Any) -> np.ndarray:
    dags = np.zeros((n_samples, data.shape[1], data.shape[1]), int)
    dags[:, SHAPE, targets[0]] = dags[::2, targets[0], COLOUR] = 1
    return dags


def diagnosis(digits: Digits, seed: int) -> Lines:
    truth, pictures = true_latents(seed), Split.of(arjovsky_domains(digits, seed), seed)
    halves = PAPER | {"sampler": half_with_the_colour}
    for label, settings in {
        "As published": PAPER,
        "The graphs see 100 rows": PAPER | {"graph_rows": 100},
        "Half of the graphs lack the colour; equal weights": halves | {"weighting": "uniform"},
        "The same with exp(−U_e)": halves,
        "The same with 1/U_e": halves | {"weighting": "inverse"},
        "U's children are dropped": DROPPING,
    }.items():
        learner = truth.fit(truth.learner(CGUBayesLearner, **settings | {"encoder": "columns"}))
        read = learner.mixture.blankets & ~learner.mixture.cuts
        weights = learner.predict(torch.from_numpy(truth.held_out[0])).weights.mean(0)
        figures = {"Weight on heads that read the colour, %": 100 * float(weights @ read[:, COLOUR].float())}
        yield "true-latents", label, truth.scores(learner) | figures
    quick = DROPPING | {"sampler": "mc3"}
    for label, settings in {
        "U's children are dropped": DROPPING,
        "The same with `mc3`": quick,
        "... and 10 latents": quick | {"n_latents": 10},
        "... or a KL weight of 4": quick | {"kl_weight": 4},
        "... or five times the steps": quick | {"steps": 15_000},
    }.items():
        learner = pictures.fit(pictures.learner(CGUBayesLearner, **settings))
        yield "learnt-latents", label, pictures.scores(learner) | _colour_left(learner, pictures)


@torch.no_grad()
def _colour_left(learner: CGUBayesLearner, split: Split) -> dict[str, float]:
    """How well boosting tells the colour of unseen digits from some of their latents."""
    x, mixture = split.in_domain[0], learner.mixture
    z, is_red = learner.encoded(torch.from_numpy(x)).z.numpy(), x[:, 0].any((1, 2))
    read = ((mixture.blankets & ~mixture.cuts).float().mean(0) >= 0.5).numpy()
    links = np.abs((is_red - is_red.mean()) @ z)

    def told_by(latents: np.ndarray) -> float:
        probe = HistGradientBoostingClassifier(random_state=0).fit(z[::2, latents], is_red[::2])
        return 100 * probe.score(z[1::2, latents], is_red[1::2])

    return {
        "Latents read": float(read.sum()),
        "Colour from them, %": told_by(read) if read.any() else 50.0,
        "Colour without its best three, %": told_by(np.argsort(-links)[3:]),
    }

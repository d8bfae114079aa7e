"""The staged methods, as the parts that they choose. The settings' names are read here, and not below."""

import math
from dataclasses import dataclass, replace
from functools import partial

from cgu_domainbed.errors import InputError
from cgu_domainbed.graphs.samplers.exact import MAX_NODES
from cgu_domainbed.heads.blend import Stacking, Trainer
from cgu_domainbed.heads.custom import CustomHeads, check_head
from cgu_domainbed.heads.fitting import MixtureFit
from cgu_domainbed.heads.network import Networks
from cgu_domainbed.heads.predictors import Predictor, all_features, all_latents, blankets
from cgu_domainbed.heads.ridge import Ridge
from cgu_domainbed.heads.scikit import Scikit
from cgu_domainbed.heads.training import GradientDescent
from cgu_domainbed.heads.trees import MOST_OUTPUTS, grow_trees
from cgu_domainbed.heads.uncertainty import Weighting, check_weighting, exponential, inverse
from cgu_domainbed.latent.ivae import Coder
from cgu_domainbed.likelihoods import Likelihood
from cgu_domainbed.settings import Settings

RIDGE = Ridge((1e-3, 0.3, 1.0))
MOST_MEMBERS = 6  # Every way to share them out in tenths is tried.
NARROW = 200  # Features. More make each step dear, and are fitted in fewer.


@dataclass(frozen=True)
class Parts:
    n_heads: int
    heads: MixtureFit
    weighting: Weighting | None
    restyle: float = 0.0


def cgu_bayes(settings: Settings, likelihood: Likelihood, coder: Coder) -> Parts:
    n_nodes = coder.n_latents + (1 if likelihood.discrete else likelihood.size) + 1
    if settings.sampler == "exact" and n_nodes > MAX_NODES:
        raise InputError(
            f"sampler='exact' handles {MAX_NODES} nodes, and the latents, Y and U make {n_nodes}. "
            "Lower n_latents, or use sampler='mc3'."
        )
    return Parts(settings.n_graphs, _on_blankets(settings, likelihood, coder), _weighting(settings))


def cgu_bayes_plus_plus(settings: Settings, likelihood: Likelihood, coder: Coder) -> Parts:
    """The other members are behind the cut too: no weight can see that one is confidently wrong."""
    parts = cgu_bayes(settings, likelihood, coder)
    if coder.names_columns:
        erm = Predictor("erm", all_latents, _head(settings, likelihood, coder))
        linear = Predictor("linear", all_latents, RIDGE, prior=0.5)
    else:
        noise = settings.member_noise  # A network needs less, since it also stops early.
        steps = math.ceil(settings.head_steps * min(1, NARROW / coder.n_features))
        network = _head(replace(settings, head_steps=steps), likelihood, coder)
        erm = Predictor("erm", partial(all_features, noise=noise / 3), network)
        linear = Predictor("linear", partial(all_features, noise=noise), Ridge((noise,)))
    wanted = settings.members.split(",") if isinstance(settings.members, str) else settings.members
    members = [each for each in (*parts.heads.predictors, erm, linear) if each.name in wanted]
    for estimator in (each for each in wanted if not isinstance(each, str)):
        name = type(estimator).__name__
        name += f" {len(members) + 1}" * any(name == each.name for each in members)
        members.append(Predictor(name, erm.reads, Scikit.suited(estimator, likelihood)))
    if len(members) > MOST_MEMBERS:
        raise InputError(
            f"There are {len(members)} members, and at most {MOST_MEMBERS} can share the mixture."
        )
    return replace(parts, heads=replace(parts.heads, predictors=members), restyle=settings.restyle)


def cmbrl(settings: Settings, likelihood: Likelihood, coder: Coder) -> Parts:
    return Parts(1, _on_blankets(settings, likelihood, coder), None)


def _on_blankets(settings: Settings, likelihood: Likelihood, coder: Coder) -> MixtureFit:
    is_scaled = settings.refine_heads and not coder.names_columns  # A lighter KL term narrows q by its root.
    return MixtureFit(
        [Predictor("graphs", blankets, _head(settings, likelihood, coder))],
        settings.n_draws,
        noise_scale=0.7 / math.sqrt(settings.kl_weight) if is_scaled else 1.0,
        refines=settings.refine_heads,
        scales_uncertainty=settings.scale_alpha,
    )


def _head(settings: Settings, likelihood: Likelihood, coder: Coder) -> Trainer:
    if callable(settings.head):
        check_head(settings.head, coder.n_latents, likelihood.n_parameters)
        return GradientDescent(partial(CustomHeads.untrained, head=settings.head), settings.head_steps)
    untrained = partial(Networks.untrained, width=settings.head_width, linear_path=settings.refine_heads)
    network = GradientDescent(untrained, settings.head_steps)
    if not settings.blend:
        return network
    shares: dict[Trainer, float] = {network: 0.4, RIDGE: 0.2}
    if coder.names_columns and likelihood.size <= MOST_OUTPUTS:
        shares[grow_trees] = 0.4
    return Stacking(shares)


def _weighting(settings: Settings) -> Weighting | None:
    if callable(rule := settings.weighting):
        return check_weighting(rule)
    rules = {"uniform": None, "exponential": partial(exponential, alpha=settings.alpha), "inverse": inverse}
    return rules[rule]

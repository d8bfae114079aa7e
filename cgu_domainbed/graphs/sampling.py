"""The front door: one call for every sampler."""

import inspect
import math
import warnings
from dataclasses import dataclass
from importlib import import_module
from numbers import Real
from typing import Any

import numpy as np

from ..errors import InputError, suggest
from .arguments import Column, Columns, check_count
from .problem import Problem, make_problem
from .samplers import Draws, Run

# Each is a module of `samplers` with a function `sample`, imported on demand: some need torch.
SAMPLERS = ("exact", "mc3", "dag_gflownet", "dibs", "bcd_nets", "bayesdag")
"""The samplers' names: `exact`, `mc3`, `dag_gflownet`, `dibs`, `bcd_nets` and `bayesdag`."""


class ConvergenceWarning(UserWarning):
    """The sampler has not converged: its graphs are valid, but their frequencies are not the posterior's."""


@dataclass(frozen=True)
class Posterior:
    """Graphs drawn from a posterior, and how far to trust them.

    Attributes:
        dags: An array (n_samples, d, d) of 0 and 1, as `sample_dags` returns.
        diagnostics: A dict of floats. It always holds `converged` (0 or 1), and the rest depends on the
            sampler.
    """

    dags: np.ndarray
    diagnostics: dict[str, float]


def sample_dags(
    data: Any,
    method: str = "mc3",
    n_samples: int = 1000,
    seed: int = 0,
    *,
    discrete: Columns = (),
    targets: Columns = (),
    domain: Column | None = None,
    forbidden: Any = None,
    required: Any = None,
    device: Any = "cpu",
    **options: Any,
) -> np.ndarray:
    """Draw directed acyclic graphs over the columns of a table from their posterior, under a uniform prior.

    Args:
        data: An array (n, d), or a pandas, polars or pyarrow frame. A frame's columns may be given by name in
            the other arguments, where a number always stands for a position.
        method: One of `SAMPLERS`.
        n_samples: How many graphs to return.
        seed: The same seed gives the same graphs.
        discrete: Columns of integer codes or booleans to take as categories. Columns of text always are. At
            most 6 columns may be discrete, and the others are standardised.
        targets: The columns to predict: one discrete column, or any number of continuous ones.
        domain: The column of domains, which is discrete. It gets no parent, and is no target's parent.
        forbidden: Edges to rule out, as a (d, d) mask or a list of (i, j) pairs. A mask that is a frame is
            matched by its labels.
        required: Edges that every graph must have, in the same forms.
        device: Where `dag_gflownet`, `dibs`, `bcd_nets` and `bayesdag` run.
        **options: `effort` scales the iterations, and is 1 by default. `max_parents` limits the continuous
            parents of every node but the targets: by default to 8 if a column is discrete, and otherwise not
            at all. docs/method.md#graph-samplers lists each sampler's own options.

    Returns:
        An array (n_samples, d, d) of 0 and 1, where `[s, i, j]` says whether graph s has the edge i → j. The
        nodes are in the order of the columns.

    Raises:
        InputError: The data hold NaN or a column of IDs, the constraints conflict, or an option is unknown.

    Warns:
        ConvergenceWarning: The sampler's diagnostics say that it has not converged.
    """
    problem = make_problem(data, discrete, targets, domain, forbidden, required, options.get("max_parents"))
    return _infer(problem, method, n_samples, seed, device, options).dags


def infer_posterior(
    data: Any,
    method: str = "mc3",
    n_samples: int = 1000,
    seed: int = 0,
    *,
    discrete: Columns = (),
    targets: Columns = (),
    domain: Column | None = None,
    forbidden: Any = None,
    required: Any = None,
    device: Any = "cpu",
    **options: Any,
) -> Posterior:
    """Draw graphs as `sample_dags` does, and keep the sampler's diagnostics.

    It takes the arguments of `sample_dags`.

    Returns:
        A `Posterior`.
    """
    problem = make_problem(data, discrete, targets, domain, forbidden, required, options.get("max_parents"))
    return _infer(problem, method, n_samples, seed, device, options)


def _infer(problem: Problem, method: str, n_samples: int, seed: int, device: Any, options: dict) -> Posterior:
    if method not in SAMPLERS:
        raise InputError(f"Unknown graph sampler {method!r}. {suggest(str(method), SAMPLERS)}")
    sample = import_module(f".samplers.{method}", __package__).sample
    own = inspect.getfullargspec(inspect.unwrap(sample)).kwonlydefaults or {}
    options.pop("max_parents", None)  # The problem holds it.
    _check_options(method, options, own | {"effort": 1.0})
    rng = np.random.default_rng(check_count(seed, "seed", least=0))
    run = Run(check_count(n_samples, "n_samples"), rng, options.pop("effort", 1.0), device)

    if problem.allowed.any():
        draws = sample(problem, run, **options)
    else:
        draws = Draws(np.tile(problem.required, (n_samples, 1, 1)), {})
    if draws.complaint:
        remedy = "Raise `effort`, or read the graphs as good candidates, not as frequencies."
        warnings.warn(
            f"{method} has not converged: {draws.complaint}. {remedy}", ConvergenceWarning, stacklevel=3
        )
    diagnostics = {name: float(value) for name, value in draws.diagnostics.items()}
    return Posterior(draws.dags.astype(np.int64), {"converged": float(not draws.complaint), **diagnostics})


def _check_options(method: str, options: dict[str, Any], defaults: dict[str, Any]) -> None:
    """Every option is positive, and whole unless its default is a float."""
    for name, value in options.items():
        if name not in defaults:
            raise InputError(f"{method} has no option {name!r}. {suggest(name, [*defaults, 'max_parents'])}")
        if not isinstance(defaults[name], float):
            check_count(value, name)
        elif isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
            raise InputError(f"{name} must be a positive number, not {value!r}.")

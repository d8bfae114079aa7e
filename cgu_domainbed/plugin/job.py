"""The running DomainBed job, whose command line and splits the host hands to no algorithm or dataset."""

import inspect
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

_TRAIN_OPTIONS = {"algorithm", "dataset", "test_envs", "steps", "trial_seed", "holdout_fraction", "hparams"}


def current_job() -> Namespace | None:
    """The `args` of the train script that is calling, or None when other code is."""
    return script_variables().get("args")


def script_variables() -> Mapping[str, Any]:
    """The variables of the train script that is calling; none when other code is."""
    frame = inspect.currentframe()
    while frame:
        args = frame.f_locals.get("args") if frame.f_globals.get("__name__") == "__main__" else None
        if isinstance(args, Namespace) and vars(args).keys() >= _TRAIN_OPTIONS:
            return frame.f_locals
        frame = frame.f_back
    return {}

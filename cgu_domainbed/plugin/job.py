"""The command line of the running DomainBed job, which the host hands to neither algorithms nor datasets."""

import inspect
from argparse import Namespace

_TRAIN_OPTIONS = {"algorithm", "dataset", "test_envs", "steps", "trial_seed", "holdout_fraction", "hparams"}


def current_job() -> Namespace | None:
    """The `args` of the train script that is calling, or None when other code is."""
    frame = inspect.currentframe()
    while frame:
        args = frame.f_locals.get("args") if frame.f_globals.get("__name__") == "__main__" else None
        if isinstance(args, Namespace) and vars(args).keys() >= _TRAIN_OPTIONS:
            return args
        frame = frame.f_back
    return None

"""Keeping our own defaults and draws out of a run with `recipe="paper"`.

The host asks for the defaults first and merges the user's hparams afterwards, so the recipe is not known
when they are made. They are therefore listed, and withdrawn once it is.
"""

import json
from typing import Any

from cgu_domainbed.plugin.job import current_job
from cgu_domainbed.settings import PAPER_VALUES

OURS = "robust_defaults"


def with_ours_listed(defaults: dict[str, Any]) -> dict[str, Any]:
    ours = {name: defaults[name] for name in PAPER_VALUES if defaults.get(name)}
    return defaults | {OURS: ours} if ours else defaults


def follow_recipe(hparams: dict[str, Any]) -> None:
    """Under the paper's recipe, give the paper's value to each of ours that the user has not set."""
    job = current_job()
    is_paper = hparams.get("recipe") == "paper"
    # The list has done its work, unless the caller may use these hparams again with another recipe.
    ours = hparams.pop(OURS, {}) if job or is_paper else {}
    given = json.loads(job.hparams) if job and job.hparams else {}
    for name, value in ours.items():
        if is_paper and hparams.get(name) == value and name not in given:
            hparams[name] = PAPER_VALUES[name]

from pathlib import Path

import numpy as np
import pytest

from cgu_domainbed.errors import InputError
from cgu_domainbed.graphs import SAMPLERS
from cgu_domainbed.settings import JointSettings, Settings


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"n_latent": 3}, "Did you mean 'n_latents'"),
        ({"n_graphs": 0}, "from 1 to 100"),
        ({"n_graphs": 2.5}, "whole number"),
        ({"lr": float("nan")}, "lr=nan"),
        ({"lr": True}, "lr=True"),
        ({"steps": 2}, "from 3"),
        ({"align": "no"}, "true or false"),
        ({"sampler": "gibbs"}, "one of exact, mc3"),
        ({"members": ["erm", "svm"]}, "some of graphs"),
    ],
)
def test_bad_settings_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        Settings.from_mapping(values)


def test_values_become_plain_python():
    settings = Settings.from_mapping({"n_graphs": np.int64(3), "members": ["erm", "graphs"]})
    assert (type(settings.n_graphs), settings.members) == (int, "erm,graphs")


def test_a_recipe_fills_only_what_is_unset():
    settings = Settings(recipe="paper", align=True)
    assert [settings.resolved(name) for name in ("align", "sampler", "kl_weight")] == [
        True,
        "dag_gflownet",
        1,
    ]


def test_every_sampler_can_be_chosen():
    assert set(Settings.rules()["sampler"].choices) == set(SAMPLERS)


@pytest.mark.parametrize("group", [Settings, JointSettings])
def test_the_docs_hold_the_current_tables(group):
    page = (Path(__file__).parents[2] / "docs" / "settings.md").read_text("utf-8")
    assert set(group.markdown().splitlines()) <= set(page.splitlines())

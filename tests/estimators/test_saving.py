"""Seeds, and model files."""

import json
import os
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.errors import InputError
from tests.quick import suited

QUICK = {
    "steps": 5,
    "head_steps": 20,
    "head_width": 8,
    "sampler_effort": 0.01,
    "n_graphs": 2,
    "verbose": False,
}
QUICK |= {"align": False, "cut": "none"}
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"dose": RNG.normal(size=120), "ward": RNG.choice([1, 2], 120)})
LABELS = np.where(FRAME["dose"] > 0, "007", "näh")
DOMAINS = np.tile(["north", "south"], 60)
IMAGES = RNG.integers(256, size=(120, 1, 6, 6), dtype=np.uint8)
pytestmark = pytest.mark.filterwarnings("ignore:mc3 has not converged")


def fitted(seed):
    return CGUBayesClassifier(**QUICK, random_state=seed).fit(FRAME, LABELS, domains=DOMAINS)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    fitted(0).save(path := tmp_path_factory.mktemp("models") / "model.cgu")
    return path


def test_the_seed_alone_decides_the_model(saved, tmp_path):
    torch.manual_seed(99)
    fitted(0).save(tmp_path / "again.cgu")
    assert (tmp_path / "again.cgu").read_bytes() == saved.read_bytes()
    assert not np.array_equal(fitted(1).predict_proba(FRAME), load(saved).predict_proba(FRAME))


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (CGUBayesClassifier(**QUICK, categorical=["ward"]), FRAME, LABELS),
        (CGUBayesClassifier(**suited(QUICK | {"method": "CMBRL"}), n_latents=3), IMAGES, LABELS == "007"),
        (CGUBayesRegressor(**QUICK, method="CGUBayesPlusPlus"), FRAME.to_numpy(), FRAME + np.array([0, 1e9])),
    ],
)
def test_round_trip(model, X, y, tmp_path):
    model.set_params(random_state=3).fit(X, y, domains=DOMAINS).save(tmp_path / "model")
    again = load(tmp_path / "model")
    np.testing.assert_array_equal(again.predict(X), model.predict(X), strict=True)
    np.testing.assert_array_equal(again.uncertainty(X).epistemic, model.uncertainty(X).epistemic)
    assert again.get_params() == model.get_params() | {"verbose": True}
    assert list(again.domains_) == ["north", "south"]


def test_code_in_a_file_is_refused_and_not_run(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model_dict": MakesAFolder()}, tmp_path / "model")
    with pytest.raises(InputError, match="pickled code"):
        load(tmp_path / "model")
    assert not (tmp_path / "ran").exists()


def test_a_newer_file_asks_for_an_upgrade(saved, tmp_path):
    content = torch.load(saved)
    description = json.loads(content["model_dict"]["learner._extra_state"].numpy().tobytes())
    newer = json.dumps(description | {"format_version": 999}).encode()
    content["model_dict"]["learner._extra_state"] = torch.tensor(list(newer), dtype=torch.uint8)
    torch.save(content, tmp_path / "model")
    with pytest.raises(InputError, match=r"version 999.*Upgrade"):
        load(tmp_path / "model")


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
@settings(max_examples=25, derandomize=True, deadline=None)
def test_damage_is_reported_or_harmless(saved, where, flip):
    content, broken = bytearray(saved.read_bytes()), saved.with_name("broken")
    position = int(where * len(content))
    broken.write_bytes(content[:position])
    with pytest.raises(InputError, match="damaged"):
        load(broken)
    content[position] ^= flip
    broken.write_bytes(content)
    with suppress(InputError):
        np.testing.assert_array_equal(load(broken).predict_proba(FRAME), load(saved).predict_proba(FRAME))

"""`recipe="paper"` among a dataset's defaults and random draws."""

import pytest

NAMES = ("supervision", "feature_dropout", "kl_weight")


@pytest.mark.parametrize("dataset", ["PACSFrozen", "BLTSynthetic"])
def test_our_defaults_and_draws_give_way_to_the_papers_values(domainbed, dataset):
    def used(**given):
        hparams = domainbed.hparams_registry.random_hparams("CMBRL", dataset, 1) | {"encoder": "mlp"} | given
        settings = domainbed.algorithms.CMBRL((8,), 2, 2, hparams).learner.settings
        expected = hparams | ({"supervision": 1.0} if hparams["supervision"] is None else {})
        assert [getattr(settings, name) for name in NAMES] == [expected[name] for name in NAMES]
        return [getattr(settings, name) for name in NAMES]

    assert used(recipe="paper") == [0, 0, 1]
    assert used(recipe="paper", supervision=2.0) == [2, 0, 1]
    assert used()[0] == 1 and used()[2] < 1


@pytest.mark.parametrize(("given", "supervision"), [({}, 0), ({"supervision": 1.0}, 1)])
def test_the_records_show_the_values_used(train, given, supervision):
    small = {"image_size": 16, "frames": 20, "head_steps": 2, "batch_size": 4}
    records, _ = train("CMBRL", "BLTSynthetic", "--hparams_seed", 1, recipe="paper", **small, **given)
    hparams = records[-1]["hparams"]
    assert [hparams[name] for name in (*NAMES, "head_loss")] == [supervision, 0, 1, "likelihood"]
    assert None not in hparams.values() and "drawn_for" not in hparams


def test_the_joint_method_has_three_components_on_pacs(domainbed):
    defaults = domainbed.hparams_registry.default_hparams
    datasets = ("PACS", "PACSFrozen", "VLCS", "VLCSFrozen")
    assert [defaults("CMBRLJoint", name)["mixture_size"] for name in datasets] == [3, 3, 2, 2]
    assert defaults("CGUBayes", "PACSFrozen")["encoder"] == "mlp"
    assert "encoder" not in defaults("ERM", "PACSFrozen")

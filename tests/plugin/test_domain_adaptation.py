"""Our algorithms under the real host's `--task domain_adaptation`."""

import json
from typing import ClassVar

import numpy as np
import pytest
import torch

from cgu_domainbed import load
from cgu_domainbed.errors import InputError

QUICK = {"head_steps": 60, "sampler_effort": 0.05, "batch_size": 256}
STEPS = 20
ADAPT = ["--task", "domain_adaptation"]
SHARE = ["--uda_holdout_fraction", 0.25]
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.graphs.ConvergenceWarning")


def site(slope, seed, discrete=True, rows=1200):
    """A cause of the target, and an effect whose slope is the site's own."""
    cause, noise, other = np.random.default_rng(seed).standard_normal((3, rows))
    y = cause + noise
    effect = slope * (np.sign(y) if discrete else y) + 0.5 * other
    return np.stack([cause, effect], 1), (y > 0).astype(np.int64) if discrete else y


@pytest.fixture
def sites(domainbed, monkeypatch):
    """Register `Sites` and `SiteQuantities`. Their first domain is reversed."""
    from cgu_domainbed.plugin.datasets.base import PluginDataset

    class Sites(PluginDataset):
        ENVIRONMENTS: ClassVar = ["reversed", "weak", "strong", "like"]

        def load(self, options):
            discrete = self.TARGET_UNIT is None
            domains = [site(slope, seed, discrete) for seed, slope in enumerate([-1.5, 0.5, 2.0, 1.5])]
            self.set_domains(*zip(*domains, strict=True), n_classes=2 if discrete else None)

    class SiteQuantities(Sites):
        TARGET_UNIT = ""

    for dataset in (Sites, SiteQuantities):
        monkeypatch.setattr(domainbed.datasets, dataset.__name__, dataset, raising=False)


def drive(domainbed, name, unlabeled, steps=STEPS):
    """A caller's own loop, outside any job."""
    torch.manual_seed(0)
    algorithm = getattr(domainbed.algorithms, name)((2,), 2, 3, QUICK | {"steps": steps})
    domains = [tensors(site(slope, seed)) for seed, slope in enumerate([0.5, 2.0, 1.5], 1)]
    for _ in range(steps):
        rows = torch.randint(1200, (256,))
        log = algorithm.update([(x[rows], y[rows]) for x, y in domains], unlabeled)
    return algorithm, log


def tensors(domain):
    return torch.tensor(domain[0], dtype=torch.float32), torch.tensor(domain[1])


def test_a_job_scores_the_held_out_domain_adapted_and_trains_as_without(train, sites, domainbed, tmp_path):
    from domainbed.lib.query import Q

    plain, script = train("CGUBayes", "Sites", *SHARE, steps=STEPS, **QUICK)
    trained, (x, y) = script["algorithm"].state_dict(), tensors(site(-1.5, 9))
    assert not script["algorithm"].adaptations and "adapted_domains" not in plain[-1]
    assert plain[-1]["cut_latents"] == 1 and "cut_latents" not in plain[0]

    records, script = train("CGUBayes", "Sites", *SHARE, *ADAPT, steps=STEPS, **QUICK)
    last, state = records[-1], script["algorithm"].state_dict()
    assert all(torch.equal(trained[name], state[name]) for name in trained if "_extra_state" not in name)
    assert all(last[f"env{env}_out_acc"] == plain[-1][f"env{env}_out_acc"] for env in (1, 2, 3))
    assert (last["unlabelled_rows"], last["adapted_domains"]) == (240, 1)
    assert plain[-1]["env0_in_acc"] < 0.8 and last["env0_in_acc"] > 0.95
    assert domainbed.model_selection.IIDAccuracySelectionMethod.sweep_acc(Q(records)) == last["env0_in_acc"]
    assert (load(tmp_path / "model.pkl").predict(x.numpy()) == y.numpy()).mean() > 0.95


@pytest.mark.parametrize(("dataset", "least"), [("Sites", 0.95), ("SiteQuantities", 0.85)])
def test_each_held_out_domain_gets_its_own_adaptation(train, sites, tmp_path, dataset, least):
    records, _ = train("CGUBayes", dataset, "--test_envs", 3, 0, *SHARE, *ADAPT, steps=STEPS, **QUICK)
    last = records[-1]
    splits = ["0_in", "0_out", "3_in", "3_out", "0_uda", "1_uda"]
    assert min(last[f"env{split}_acc"] for split in splits) > least > last["env2_out_acc"] > 0.35
    assert "adaptation" not in load(tmp_path / "model.pkl").findings_


def test_update_and_predict_alone_adapt_and_count_each_row_once(domainbed):
    (unlabelled, _), (x, y) = tensors(site(-1.5, 8, rows=200)), tensors(site(-1.5, 9))
    adapted, log = drive(domainbed, "CMBRL", [unlabelled.repeat(2, 1)])
    plain, _ = drive(domainbed, "CMBRL", None)
    assert log["unlabelled_rows"] == 200
    assert (adapted.predict(x).argmax(1) == y).float().mean() > 0.95
    with adapted.adapted_to(None):
        assert torch.equal(adapted.predict(x), plain.predict(x))
    for algorithm in (plain, adapted):  # A row's prediction depends on no other row.
        torch.testing.assert_close(algorithm.predict(x[:1]), algorithm.predict(x)[:1], atol=1e-4, rtol=0)


def test_without_the_task_the_held_out_rows_change_nothing(train, sites, domainbed, monkeypatch):
    def state():
        return train("CGUBayes", "Sites", *SHARE, **QUICK)[1]["algorithm"].state_dict()

    def load_otherwise(self, options, load=domainbed.datasets.Sites.load):
        load(self, options)
        self.datasets[0].tensors = tensors(site(5.0, 7))

    first = state()
    monkeypatch.setattr(domainbed.datasets.Sites, "load", load_otherwise)
    assert all(torch.equal(first[name], value) for name, value in state().items())


@pytest.mark.parametrize(("name", "rows"), [("CMBRLJoint", 50), ("CGUBayes", 0)])
def test_a_model_that_cannot_adapt_still_finishes(domainbed, name, rows):
    _, log = drive(domainbed, name, [torch.randn(rows, 2)], steps=3)
    assert (log["unlabelled_rows"], log["adapted_domains"]) == (rows, 0)


def test_the_kept_rows_are_bounded_in_bytes(domainbed):
    from cgu_domainbed.plugin.distinct import Distinct, fingerprints

    photos = torch.arange(9.0).reshape(9, 1, 1, 1).expand(9, 3, 8, 8)
    kept = Distinct(most_rows=9, most_bytes=5 * 3 * 8 * 8 * 4)
    for batch in (photos[[0, 1, 0]], photos[1:], photos):
        kept.add(fingerprints(batch), batch)
    assert torch.equal(torch.cat([x for _, x in kept.batches]), photos[:5])


def test_the_share_can_come_among_the_hparams_as_the_hosts_sweep_needs(train):
    records, script = train("ERM", "Debug28", *ADAPT, uda_holdout_fraction=0.25, batch_size=8)
    assert records[-1]["args"]["uda_holdout_fraction"] == 0.25
    assert len(script["uda_splits"][0][0]) == 3  # Fewer than a batch, on which the host would hang.


@pytest.mark.parametrize(
    ("options", "hparams", "message"),
    [
        (ADAPT, {}, "its sweep as --hparams '" + json.dumps({"uda_holdout_fraction": 0.1})),
        ([*ADAPT, "--uda_holdout_fraction", 1], {}, "less than 1"),
        (ADAPT, {"uda_holdout_fraction": "0.1"}, "must be a fraction"),
        ([*ADAPT, *SHARE], {"uda_holdout_fraction": 0.5}, "differ"),
    ],
)
def test_a_bad_share_stops_the_job_at_once(train, options, hparams, message):
    with pytest.raises(InputError, match=message):
        train("CGUBayes", "Debug28", *options, **hparams)

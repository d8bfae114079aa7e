"""The linear unit tests: the generator against its closed forms, and the datasets in the real host."""

import numpy as np
import pytest
from scipy.stats import norm

from cgu_domainbed.data.simulated.linear_unit_tests import EXAMPLES, linear_unit_test
from cgu_domainbed.errors import InputError


def halves(problem, x):
    """The invariant inputs and the spurious ones."""
    return np.split(x @ problem.unmixing, 2, axis=1)


def regress(x, y):
    """Least squares: the slopes, and the variance left."""
    slopes = np.linalg.lstsq(x, y, rcond=None)[0]
    return slopes, (y - x @ slopes).var(0)


@pytest.mark.parametrize("example", ["1", "1s"])
def test_the_causes_keep_their_slopes_while_the_noise_grows(example):
    problem = linear_unit_test(example, seed=0, rows=40_000)
    slopes, with_effects = [], []
    for (x, y), spread in zip(problem.training, [0.1, 1.5, 2.0], strict=True):
        causes, _ = halves(problem, x)
        assert causes.std(0) == pytest.approx([spread] * 5, rel=0.02)
        slope, left = regress(causes, y)
        assert left == pytest.approx(5 * spread**2, rel=0.03)
        slopes.append(slope)
        with_effects.append(regress(x, y)[1] / left)
    assert np.ptp(slopes, axis=0).max() < 0.06
    # The effects have unit noise, so they tell more of the target as its own noise grows.
    assert with_effects[0] > 0.99
    assert with_effects[2] < with_effects[1] < 0.95


@pytest.mark.parametrize("example", ["2", "2s"])
def test_the_animal_decides_and_the_background_nearly_agrees(example):
    problem = linear_unit_test(example, seed=0, rows=40_000)
    for (x, y), agreement, cows in zip(problem.training, [0.95, 0.97, 0.99], [0.3, 0.5, 0.7], strict=True):
        animal, background = halves(problem, x)
        assert np.array_equal(animal.sum(1) > 0, y)
        assert y.mean() == pytest.approx(cows, abs=0.01)
        assert ((background.sum(1) > 0) == y).mean() == pytest.approx(agreement, abs=0.004)
        assert animal[y == 1].mean(0) == pytest.approx([0.01] * 5, rel=0.02)
        assert animal[y == 1].var(0) == pytest.approx([1e-5] * 5, rel=0.05)


@pytest.mark.parametrize("example", ["3", "3s"])
def test_the_small_margin_is_fixed_and_the_large_one_moves(example):
    problem = linear_unit_test(example, seed=0, n_environments=6, rows=20_000)
    directions = []
    for x, y in problem.training:
        invariant, spurious = (part * (1 - 2 * y[:, None]) for part in halves(problem, x))
        assert y.mean() == 0.5
        assert invariant.mean(0) == pytest.approx([0.1] * 5, abs=0.004)
        assert np.hstack([invariant, spurious]).std(0) == pytest.approx([0.1] * 10, rel=0.03)
        assert (invariant.sum(1) < 0).mean() == pytest.approx(norm.cdf(-(5**0.5)), abs=0.003)
        directions.append(spurious.mean(0))
    assert np.linalg.matrix_rank(directions - np.mean(directions, 0), tol=0.02) == 5


@pytest.mark.parametrize("example", EXAMPLES)
def test_shuffling_breaks_only_the_spurious_link(example):
    problem = linear_unit_test(example, seed=0, rows=20_000)

    def links(x, y):
        return np.corrcoef(x @ problem.unmixing, y, rowvar=False)[-1, :-1]

    for (x, y), (shuffled, fresh) in zip(problem.training, problem.shuffled, strict=True):
        assert not np.array_equal(y, fresh)
        assert links(shuffled, fresh)[:5] == pytest.approx(links(x, y)[:5], abs=0.04)
        assert np.abs(links(shuffled, fresh)[5:]).max() < 0.03
        assert halves(problem, shuffled)[1].std(0) == pytest.approx(halves(problem, x)[1].std(0), rel=0.03)
    assert np.abs(links(*problem.training[2])[5:]).max() > 0.15


@pytest.mark.parametrize("example", "123")
def test_scrambling_rotates_the_same_rows(example):
    plain, scrambled = (linear_unit_test(name, seed=3, rows=50) for name in (example, f"{example}s"))
    assert np.array_equal(plain.unmixing, np.eye(10))
    assert scrambled.unmixing @ scrambled.unmixing.T == pytest.approx(np.eye(10))
    assert np.abs(scrambled.unmixing).max() < 0.99
    for (x, y), (rotated, same) in zip(plain.training, scrambled.training, strict=True):
        assert rotated @ scrambled.unmixing == pytest.approx(x)
        assert np.array_equal(y, same)


def test_an_unknown_example_is_refused():
    with pytest.raises(InputError, match="no linear unit test '4'"):
        linear_unit_test("4", seed=0)


@pytest.mark.parametrize(
    ("name", "example", "count"), [*((example, example, 3) for example in EXAMPLES), ("3s6", "3s", 6)]
)
def test_a_dataset_holds_the_environments_and_their_shuffled_pool(domainbed, name, example, count):
    assert f"LinearExample{name}" in domainbed.datasets.DATASETS
    hparams = {"rows_per_domain": 20}
    dataset = getattr(domainbed.datasets, f"LinearExample{name}")(None, [count], hparams)
    assert hparams["environments"] == [*(f"E{index}" for index in range(count)), "shuffled"]
    assert hparams["simulated"]
    assert (dataset.input_shape, dataset.num_classes, hparams["metric"]) == (
        ((10,), 1, "1-relative_mse") if example[0] == "1" else ((10,), 2, "accuracy")
    )
    problem = linear_unit_test(example, seed=0, n_environments=count, rows=20)
    pool = [np.concatenate(parts) for parts in zip(*problem.shuffled, strict=True)]
    for environment, (x, y) in zip(dataset, [*problem.training, pool], strict=True):
        assert environment.tensors[0].numpy() == pytest.approx(x)
        assert environment.tensors[1].numpy().ravel() == pytest.approx(y)


def test_erm_takes_the_shortcut_of_its_trial(train):
    options = ["--test_envs", 3, "--trial_seed", 5, "--seed", 1]
    records, script = train("ERM", "LinearExample3s", *options, steps=60, rows_per_domain=300, mlp_width=32)
    assert min(records[-1][f"env{index}_out_acc"] for index in range(3)) > 0.95
    assert records[-1]["env3_in_acc"] < 0.65
    x = script["dataset"][0].tensors[0].numpy()
    assert x == pytest.approx(linear_unit_test("3s", seed=5, rows=300).training[0][0])
    assert x != pytest.approx(linear_unit_test("3s", seed=0, rows=300).training[0][0])


@pytest.mark.filterwarnings("ignore:.*converged")
def test_cgu_bayes_runs_on_the_regression(train):
    small = {"rows_per_domain": 300, "n_graphs": 2, "head_steps": 200, "sampler_effort": 0.05}
    records, _ = train("CGUBayes", "LinearExample1", "--test_envs", 3, steps=60, **small)
    assert records[-1]["hparams"]["metric"] == "1-relative_mse"
    assert -0.5 < records[-1]["env3_in_acc"] < 0.5  # The target is mostly noise.
    assert records[-1]["env3_in_acc"] != records[0]["env3_in_acc"]

"""The judge, on problems whose graph is known."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LogisticRegression

from cgu_domainbed.data.simulated.linear_unit_tests import linear_unit_test
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.latent.basis import Basis
from cgu_domainbed.likelihoods import Categorical, Gaussian
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Rows
from cgu_domainbed.shortcuts.directions import Shift, of_interaction
from cgu_domainbed.shortcuts.factors import factors
from cgu_domainbed.shortcuts.findings import report
from cgu_domainbed.shortcuts.judge import factors_to_cut, shift_without
from cgu_domainbed.shortcuts.sample import Sample
from cgu_domainbed.shortcuts.search import Knowledge, search
from cgu_domainbed.shortcuts.thresholds import GAP

pytestmark = pytest.mark.filterwarnings("ignore:.*too few to tell")


def decide(x, y, domain, causes=(), columns=None):
    likelihood = Gaussian(1) if y.dtype.kind == "f" else Categorical(int(y.max()) + 1)
    targets = likelihood.features(torch.tensor(y if likelihood.discrete else stats.zscore(y))).float()
    z, nothing = torch.tensor(stats.zscore(x)).float(), torch.zeros(x.shape[1], dtype=torch.bool)
    rows = Rows(z, 0 * z + 0.05, z[:, :0], targets, torch.tensor(domain), *torch.arange(len(z)).expand(2, -1))
    is_cause = torch.tensor([column in causes for column in range(x.shape[1])])
    known = Knowledge(tuple(map(str, range(x.shape[1]))) if columns is None else columns, is_cause, nothing)
    decision = search(rows, Basis.standardising(rows, True), likelihood, known, Noise(0).seed(), rotate=True)
    return SimpleNamespace(**vars(decision) | report(decision, known, domain.max() + 1))


def simulated(shortcuts, seed=1, **options):
    table = simulate_table(seed, shortcuts, n_domains=len(shortcuts[0]) if shortcuts else 2, **options)
    return table.x, table.y, table.domain


def leading(decision):
    return decision.leader.kind, np.flatnonzero(decision.cuts[0][0]).tolist()


def environments(problem):
    x, y = map(np.concatenate, zip(*problem.training, strict=True))
    return x, y, np.arange(len(y)) // len(problem.training[0][1])


@pytest.mark.parametrize(
    ("shortcuts", "options"),
    [
        ([(2, 1), (0.5, 1.2)], {}),
        ([(5, 3)], {}),
        ([(2, 1)], {"cause_shift": 1}),
        ([(2, 1)], {"label_shift": 2}),
        ([(2, 1)], {"n_classes": 3}),
        ([(2, 1), (0.5, 1.2)], {"n_classes": None}),
        ([(2, 1)], {"n_classes": None, "nonlinear": True}),
    ],
)
def test_exactly_the_shortcuts_are_cut_and_by_name(shortcuts, options):
    assert leading(decide(*simulated(shortcuts, **options))) == ("latent", [4, 5][: len(shortcuts)])


@pytest.mark.parametrize("classes", [2, None])
@pytest.mark.parametrize("options", [{}, {"cause_shift": 1}, {"label_shift": 0.5}])
def test_shifting_causes_and_label_shift_are_stable(classes, options):
    assert decide(*simulated([], n_classes=classes, **options)).outcome == "stable"


def u_shaped(step, classes):
    """Column 0 is a cause whose mean moves by `step` from domain to domain, and column 3 is noise."""
    rng, domain = np.random.default_rng(0), np.arange(3000) % 3
    x = rng.normal(size=(3000, 4))
    x[:, 0] += step * (domain - 1)
    y = stats.zscore(0.4 * x[:, 0] ** 2 + 0.6 * x[:, 1] + 0.5 * x[:, 2] + 0.6 * rng.normal(size=3000))
    return x, (y > 0).astype(int) if classes else y, domain


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("step", [0.3, 1])
def test_a_u_shaped_cause_whose_range_moves_is_kept(step, classes):
    assert decide(*u_shaped(step, classes)).leader is None


@pytest.mark.parametrize("classes", [False, True])
def test_a_shortcut_is_cut_without_a_u_shaped_cause_that_moves_a_little(classes):
    x, y, domain = u_shaped(0.3, classes)
    x[:, 3] += np.array([2, -1, 0.5])[domain] * stats.zscore(y)
    assert leading(decide(x, y, domain)) == ("latent", [3])


def test_a_mechanism_that_changes_as_a_whole_is_not_mended():
    rng, domain = np.random.default_rng(0), np.arange(3000) % 3
    x = rng.normal(size=(3000, 4))
    assert decide(x, x.sum(1) * (1 + domain) + rng.normal(size=3000), domain).outcome == "unmended"


def test_a_shortcut_is_cut_from_data_that_also_drift_a_little():
    x, y, domain = simulated([], n_classes=None, rows=5000)
    y = y + 0.12 * domain
    shortcut = y * (1.5 - domain) + np.random.default_rng(0).normal(size=len(y))
    decision = decide(np.column_stack([x, shortcut]), y, domain)
    assert leading(decision) == ("latent", [8])


@pytest.mark.parametrize("seed", range(3))
def test_a_drift_is_not_mended_by_drowning_it_in_noise(seed):
    table = simulate_table(seed, [], n_domains=5, n_classes=None, rows=1500)
    assert decide(table.x, table.y + 0.04 * table.domain, table.domain).outcome != "cut"


@pytest.mark.parametrize("seed", range(3))
def test_a_slight_drift_at_many_sites_is_not_worth_the_main_input(seed):
    """Each of eight sites has its own gauge, which is a few percent off. A weak input is stable."""
    random, site = np.random.default_rng(seed), np.arange(12_000) % 8
    weak, main, idle = random.normal(size=(3, len(site)))
    y = 0.6 * weak + main + 0.4 * random.normal(size=len(site))
    gauge = (main + 0.3 * random.normal(size=len(site))) * np.linspace(0.88, 1.12, 8)[site]
    x = np.column_stack([weak, gauge, idle + 0.7 * random.permutation(8)[site] * 0.3])
    assert decide(x, y, site).outcome == "unmended"


def test_a_mixed_shortcut_costs_one_axis_and_spares_a_named_cause():
    x, y, domain = simulated([(2, 1)], n_classes=None, mixed=True)
    kind, axes = leading(decide(x, y, domain))
    assert (kind, len(axes)) == ("fitted", 1)
    cause = np.random.default_rng(0).normal(size=len(y))
    decision = decide(np.column_stack([x, cause]), y + 0.1 * cause, domain, causes=[9])
    assert decision.outcome == "cut"
    assert decision.basis.transform[:, 9].nonzero()[:, 0].tolist() == [9]


@pytest.mark.parametrize("seed", [1, 2])
def test_classes_that_each_domain_draws_in_its_own_style_are_not_cut(seed):
    """As in photos and sketches. Six fitted directions take all the interaction, and mend nothing."""
    rng = np.random.default_rng(seed)
    y, domain = rng.integers(4, size=2400), rng.integers(3, size=2400)
    z = 0.8 * rng.normal(size=(4, 24))[y] + 0.2 * rng.normal(size=(3, 24))[domain]
    z += 0.1 * rng.normal(size=(4, 3, 24))[y, domain] + rng.normal(size=z.shape)
    decision = decide(z, y, domain, columns=())
    assert not decision.leader


@pytest.mark.parametrize("planted", [0, 2])
def test_directions_have_a_gap_only_where_some_shift_far_more(planted):
    rng = np.random.default_rng(0)
    y, domain = rng.integers(20, size=4000), rng.integers(2, size=4000)
    styles = 0.3 * rng.normal(size=(20, 2, 40)) * np.where(np.arange(40) < planted, 8, 1)
    z = rng.normal(size=(20, 40))[y] + styles[y, domain] + rng.normal(size=(4000, 40))
    sample = Sample(z, np.eye(20)[y], domain, True)
    whole, rest = Shift.of(sample), shift_without(sample, of_interaction(sample, 2))
    assert (whole.size > 3 * rest.size) == bool(planted)
    assert decide(z, y, domain, columns=()).cuts[0][0].sum() <= planted


@pytest.mark.parametrize("planted", [False, True])
def test_slopes_that_all_shift_alike_are_not_cut(planted):
    """Each of twenty domains has its own slopes, as each group of people has its own faces."""
    rng, domain = np.random.default_rng(0), np.arange(4000) % 20
    z, slopes = rng.normal(size=(4000, 40)), 1 + 0.2 * rng.normal(size=(20, 40))
    slopes[:, 0] += 3 * planted * (-1) ** np.arange(20)
    y = (slopes[domain] * z).sum(1) + rng.normal(size=4000)
    assert np.flatnonzero(decide(z, y, domain).cuts[0][0]).tolist() == [0] * planted


@pytest.mark.parametrize("is_a_palette", [False, True])
def test_tight_classes_are_not_taken_for_a_factor_with_a_value_for_each(is_a_palette):
    """In both cases the rows lie in ten clumps. They are a factor only if the domains deal them otherwise."""
    rng = np.random.default_rng(0)
    y, domain = rng.integers(10, size=3000), rng.integers(2, size=3000)
    strays = rng.random(3000) < 0.03 + 0.3 * domain * is_a_palette
    clump = np.where(strays, rng.integers(10, size=3000), y)
    z = 2 * rng.normal(size=(10, 24))[clump] + rng.normal(size=(3000, 24))
    z += 0.3 * rng.normal(size=(10, 2, 24))[y, domain] * (not is_a_palette)
    sample = Sample(z, np.eye(10)[y], domain, True)
    proposals = factors_to_cut(sample, np.arange(3000), factors(sample))
    assert any(each.gap > GAP and len(each.patterns) == 9 for each in proposals) == is_a_palette


def test_a_mix_beats_leaving_out_most_of_the_columns():
    x, y, domain = simulated([(2, 1)], seed=700, n_classes=None, mixed=True, rows=5000)
    kept = np.arange(len(y)) % 5000 < 2000
    assert leading(decide(x[kept], y[kept], domain[kept]))[0] == "fitted"


def test_columns_beat_a_mix_that_only_cancels_in_the_training_domains():
    decision = decide(*environments(linear_unit_test("3", 0, rows=1500)))
    assert leading(decision) == ("latent", [5, 6, 7, 8, 9])


@pytest.mark.parametrize("seed", [800, 802, 804, 806])
def test_two_valued_factors_beat_columns_and_mixes_that_keep_some_of_them(seed):
    # They bend a quantity's mean so little that most views pass the first test, and at seed 800 all do.
    shortcuts = [(1.3, 0.8, -1.3), (0.5, 1.0, -1.0)]
    x, y, domain = simulated(shortcuts, seed, n_classes=None, two_valued=True, mixed=True)
    kind, axes = leading(decide(x[domain < 2], y[domain < 2], domain[domain < 2]))
    assert (kind, len(axes)) == ("clumps", 2)


@pytest.mark.parametrize("seed", range(3))
def test_columns_beat_a_mix_that_predicts_better_while_an_idle_column_moves(seed):
    x, y, domain = simulated([(2, 0.7), (0.6, 1.5)], seed, n_classes=None)
    x[:, -1] += domain
    assert leading(decide(x, y, domain)) == ("latent", [4, 5])


def coloured_latents(seed, flips, shape_signal):
    """Forty learnt latents of 500 rows a domain, among which a colour and a faint shape are mixed."""
    rng, domain = np.random.default_rng(seed), np.arange(1000) % 2
    y, z = rng.integers(2, size=1000), rng.normal(size=(1000, 40))
    colour = y ^ (rng.random(1000) < np.array(flips)[domain])
    z[:, 0] = 0.1 * z[:, 0] + 2 * colour
    z[:, 1] += shape_signal * y
    return z @ stats.ortho_group.rvs(40, random_state=seed), y, domain


@pytest.mark.parametrize(
    ("flips", "shape_signal", "fewest", "most"),
    [((0.1, 0.2), 0.9, 26, 30), ((0.15, 0.15), 0.9, 0, 2), ((0.1, 0.3), 0.0, 0, 6)],
    ids=["a shortcut", "a stable factor", "nothing else predicts"],
)
def test_a_factor_of_learnt_latents_is_judged_on_few_rows(flips, shape_signal, fewest, most):
    decisions = [decide(*coloured_latents(seed, flips, shape_signal), columns=()) for seed in range(30)]
    assert fewest <= sum(each.outcome == "cut" and leading(each)[0] == "clumps" for each in decisions) <= most


def test_a_two_valued_column_is_cut_by_name():
    assert leading(decide(*simulated([(1.5, 0.5)], two_valued=True))) == ("latent", [4])


def test_a_cause_whose_effect_varies_alone_is_cut_unless_it_is_named():
    rng, domain = np.random.default_rng(0), np.arange(6000) % 3
    x = rng.normal(size=(6000, 4))
    y = x[:, 0] * (1 + domain) + x[:, 1] + 1.5 * (domain - 1) + rng.logistic(size=6000) > 0
    assert leading(decide(x, y.astype(int), domain))[1] == [0]
    assert decide(x, y.astype(int), domain, causes=[0]).outcome == "unmended"


def test_a_rotated_effect_of_a_target_whose_noise_changes_is_cut():
    problem = linear_unit_test("1s", 0, rows=3000)
    x, y, domain = environments(problem)
    decision = decide(x, y, domain)
    view = decision.basis.transform[:, ~decision.cuts[0][0]].numpy() / x.std(0)[:, None]
    fresh, truth = map(np.concatenate, zip(*problem.shuffled, strict=True))

    def error(columns):
        return np.mean((fresh @ columns @ np.linalg.lstsq(x @ columns, y)[0] - truth) ** 2)

    assert error(view) < 1.05 * error(problem.unmixing[:, :5]) < 0.9 * error(np.eye(10))


def test_the_features_of_one_column_are_cut_together():
    assert leading(decide(*simulated([(2, 1)]), columns=tuple("abcdsfgsh")))[1] == [4, 7]


def test_one_wild_cell_or_heavy_tails_do_not_hide_a_shortcut():
    x, y, domain = simulated([(2, 1)])
    assert leading(decide(np.exp(x), y, domain))[1] == [4]
    x[7, 4] = 999
    assert leading(decide(x, y, domain))[1] == [4]


@pytest.mark.parametrize("seed", range(4))
def test_tiny_domains_are_never_called_stable(seed):
    x, y, domain = simulated([(2, 1, 0.5)], seed, rows=8000)
    kept = np.arange(len(y)) % 8000 < np.array([8000, 60, 25])[domain]
    decision = decide(x[kept], y[kept], domain[kept])
    assert decision.outcome == "undecided" or (
        decision.outcome != "stable" and decision.suspects[0]["latents"] == [4]
    )


@pytest.mark.parametrize(("classes", "suspects"), [(2, []), (3, ["4"])])
def test_a_class_that_one_of_two_domains_lacks(classes, suspects):
    x, y, domain = simulated([(2, 1)], n_classes=classes)
    kept = (domain == 0) | (y < classes - 1)
    decision = decide(x[kept], y[kept], domain[kept])
    assert [each["column"] for each in decision.suspects if each["p_value"] < 0.005] == suspects
    assert (decision.outcome == "undecided") == (classes == 2) and decision.outcome != "stable"


@pytest.mark.parametrize("wrong", ["input", "target"])
def test_one_wrong_cell_of_a_precise_relation_cuts_no_direction(wrong):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 3))
    y = x[:, 0] + x[:, 1] + 0.02 * rng.normal(size=1000)
    x[0, 0], y[0] = (-7, y[0]) if wrong == "input" else (x[0, 0], 30)
    assert not decide(x, y, np.arange(1000) % 2).leader


def test_one_wrong_target_hides_no_mixed_shortcut():
    x, y, domain = simulated([(2, 1)], n_classes=None, mixed=True, rows=1000)
    y[0] = 30 * y.std()
    assert leading(decide(x, y, domain))[0] == "fitted"


def planted(seed, n_columns=8, gains=(2, 0.5, 1.25), rows=1500, **options):
    """Column 4 is the shortcut."""
    return simulated([gains], seed, n_noise=n_columns - 5, rows=rows, **options)


@pytest.mark.parametrize("seed", range(3))
def test_an_input_that_is_offset_at_each_site_is_kept(seed):
    x, y, domain = simulated([], seed, rows=3000)
    x[:, 0] += 0.8 * domain
    assert decide(x, y, domain).outcome == "stable"


@pytest.mark.parametrize("classes", [2, None])
def test_one_shortcut_is_found_among_208_columns(classes):
    assert leading(decide(*planted(0, 208, n_classes=classes))) == ("latent", [4])


@pytest.mark.parametrize("seed", range(3))
def test_a_shortcut_is_cut_and_ranked_first_where_labels_and_inputs_shift_too(seed):
    decision = decide(*planted(seed, cause_shift=1, label_shift=1))
    assert decision.suspects[0]["column"] == "4" and 4 in leading(decision)[1]


@pytest.mark.parametrize("seed", range(3))
def test_two_strong_shortcuts_mixed_into_twelve_columns_are_cut(seed):
    x, y, domain = simulated([(3, 1.5, 0.5, -2), (1, 3, 2, -2)], seed, n_noise=6, mixed=True)
    old = domain < 3
    decision = decide(x[old], y[old], domain[old])
    z = x / x[old].std(0) @ decision.basis.transform[:, ~decision.cuts[0][0]].numpy()
    assert leading(decision)[0] == "fitted"
    assert LogisticRegression().fit(z[old], y[old]).score(z[~old], y[~old]) > 0.75


@pytest.mark.parametrize("rows", [1000, 2000])
def test_a_mixed_shortcut_of_two_small_domains_is_cut_as_a_direction(rows):
    x, y, domain = simulated([(2, 1, -2)], 0, n_classes=None, rows=4000, mixed=True)
    kept = (domain < 2) & (np.arange(len(y)) % 4000 < rows)
    assert leading(decide(x[kept], y[kept], domain[kept]))[0] == "fitted"


def test_suspects_are_ranked_with_their_slopes_when_nothing_is_cut():
    rng, domain = np.random.default_rng(0), np.arange(9000) % 3
    y, slopes = rng.normal(size=9000), np.array([[1, 1, 1], [1, 1.1, 0.9], [1, 1, 1]]).T
    decision = decide(slopes[domain] * y[:, None] + rng.normal(size=(9000, 3)), y, domain)
    assert not decision.leader
    shifts = [each["shift"] for each in decision.suspects]
    assert decision.suspects[0]["column"] == "1" and len(shifts) == 3 and shifts == sorted(shifts)[::-1]
    assert np.argsort(decision.suspects[0]["slopes"]).tolist() == [2, 0, 1]


@pytest.mark.parametrize("fault", ["one domain", "a tiny site", "constant columns", "more columns than rows"])
def test_it_cuts_nothing_that_it_cannot_support_and_says_why(fault):
    x, y, domain = simulated([], rows=40 if fault.startswith("more") else 500, n_noise=200)
    domain = {"one domain": 0 * domain, "a tiny site": 1 * (np.arange(len(y)) < 8)}.get(fault, domain)
    decision = decide(np.where(fault == "constant columns", domain[:, None], x), y, domain)
    assert not decision.leader
    assert decision.verdict == ("one_domain" if fault == "one domain" else "too_few_rows")

import html
import re

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.cli import main
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.errors import InputError
from cgu_domainbed.estimators.structure import Structure
from cgu_domainbed.figures import save
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.methods.erm import ERMLearner
from cgu_domainbed.methods.learner import Problem
from cgu_domainbed.outputs import FIGURE
from cgu_domainbed.reports.explanation import outcome
from cgu_domainbed.reports.explanation.graph import edge_shares
from cgu_domainbed.reports.explanation.page import explain
from cgu_domainbed.reports.explanation.sources import model_splits, split_examples
from cgu_domainbed.reports.explanation.wording import plain
from cgu_domainbed.settings import BaseSettings
from cgu_domainbed.shortcuts.alignment import align
from cgu_domainbed.userdata import Examples
from tests.explanation.pages import measures, tables, words
from tests.quick import suited
from tests.release.make_models import MODELS

QUICK = {"steps": 9, "head_steps": 60, "n_graphs": 3, "sampler_effort": 0.02, "refine_heads": False}
OF_PREDICTIONS = {"calibration", "rejection", "weights"}
SHORTCUT = r"<script>$\oops$"
pytestmark = pytest.mark.filterwarnings("ignore:.*(converged|one domain)")


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """A folder with a table whose third column is a shortcut, and the model of `cgu fit`."""
    folder = tmp_path_factory.mktemp("table")
    table = simulate_table(0, ((2.0, 0.3, -2.0),), rows=500, n_causes=2, n_noise=0)
    frame = pd.DataFrame(table.x, columns=["age", "a & b", SHORTCUT])
    frame.assign(y=np.array(["no", "yes"])[table.y], site=np.array(list("ABC"))[table.domain]).to_csv(
        folder / "t.csv", index=False
    )
    options = [
        "--target",
        "y",
        "--domain",
        "site",
        "--holdout",
        "C",
        "--set",
        *(f"{k}={v}" for k, v in QUICK.items()),
    ]
    assert main(["fit", str(folder / "t.csv"), "--out", str(folder / "m.pt"), *options]) == 0
    return folder


def test_the_command_names_the_shortcut_as_text_even_without_data(fitted, capsys):
    stale = fitted / "page-figures" / "saliency.pdf"
    stale.parent.mkdir()
    save(Figure, stale, FIGURE)
    for name in ("cut-2-sites", "graph of last week"):
        stale.with_stem(name).write_bytes(stale.read_bytes())
    data = (fitted / "t.csv").rename(fitted / "moved.csv")
    status = main(["explain", str(fitted / "m.pt"), "--out", str(fitted / "page.html")])
    data.rename(fitted / "t.csv")
    assert status == 0
    assert "A shortcut was found and cut." in capsys.readouterr().out
    page = (fitted / "page.html").read_text(encoding="utf-8")
    assert f"Cut: “{html.escape(SHORTCUT)}”." in page
    assert f"<td>{html.escape(SHORTCUT)}</td>" in page
    assert not re.search("chance|odds", re.sub('src="[^"]*"', "", page), re.IGNORECASE)
    assert "<script" not in page
    assert "made without data. There is no file" in page
    assert set(re.findall(r'src="(.{10})', page)) == {"data:image"}
    pdfs = {path.stem: path.read_bytes() for path in stale.parent.iterdir()}
    assert pdfs.keys() == {"graph", "roles", "responses", "graph of last week"}
    assert all(pdf.startswith(b"%PDF") and b"/Type3" not in pdf for pdf in pdfs.values())


def test_scores_are_the_models_and_say_what_was_trained_on(fitted):
    model, frame = load(fitted / "m.pt"), pd.read_csv(fitted / "t.csv")
    errors = (model.predict(frame) != frame.y).groupby(frame.site == "C").mean()
    page = explain(model, model_splits(model, None))
    assert tables(page, "")[0].headings[1:] == ["Training sites", "Held out: C"]
    assert [measures(page)[label] for label in ("Rows scored", "Trained on", "Error")] == [
        ["1,000", "500"],
        ["yes", "no"],
        [f"{errors[False]:.1%}", f"{errors[True]:.1%}"],
    ]
    shortcut, cause, _ = (np.ptp(axes.lines[0].get_ydata()) for axes in page.figures["responses"].axes)
    assert shortcut < 1e-4 < 0.2 < cause


def test_other_files_may_have_been_trained_on_or_have_no_labels(fitted, tmp_path):
    model, frame = load(fitted / "m.pt"), pd.read_csv(fitted / "t.csv")
    frame.replace({"y": {"no": "maybe"}}).to_csv(tmp_path / "copy.csv", index=False)
    with pytest.warns(UserWarning, match="'maybe'. They count as errors"):
        assert [split.trained_on for split in model_splits(model, tmp_path / "copy.csv")] == [
            "not known",
            "no",
        ]
    frame.drop(columns=["y", "site"]).to_csv(tmp_path / "bare.csv", index=False)
    page = explain(model, model_splits(model, tmp_path / "bare.csv"))
    assert "The data have no labels" in words(page)
    assert page.figures.keys() == {"graph", "roles", "responses", "weights"}
    assert tables(page, "Importance")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "m.pt"], "would overwrite"),
        (["--out", "page.txt"], "ends in .html"),
        (["--data", "gone.csv"], "no file or folder gone.csv"),
        (["--rows", "0"], "1 or more"),
    ],
)
def test_bad_options(fitted, monkeypatch, capsys, options, message):
    monkeypatch.chdir(fitted)
    assert main(["explain", "m.pt", *options]) == 1
    assert message in capsys.readouterr().err


def test_an_unfinished_checkpoint_is_refused(fitted, tmp_path, capsys):
    model = load(fitted / "m.pt")
    model.learner_.steps_taken = 4
    model.save(tmp_path / "m.pt")
    assert main(["explain", str(tmp_path / "m.pt"), "--out", str(tmp_path / "page.html")]) == 1
    assert "step 4 of 9" in capsys.readouterr().err


def test_what_is_read_beyond_the_graphs_is_marked_and_gets_no_edge(fitted):
    model = load(fitted / "m.pt")
    learner, age = model.learner_, model.latent_names_.index("age")
    learner.mixture.graphs[:, age] = learner.mixture.graphs[:, :, age] = False
    learner.findings |= {"widened": True, "sampler": {"converged": 0.0, "blanket_disagreement": 0.0}}
    page = explain(model, [])
    assert "beyond their graphs' own: “age”." in words(page)
    assert "converge" not in words(page)
    axes = page.figures["roles"].axes[0]
    shares = axes.collections[0].get_array()[
        :, [each.get_text() for each in axes.get_xticklabels()].index("age")
    ]
    roles = dict(zip((each.get_text() for each in axes.get_yticklabels()), shares, strict=True))
    assert roles == dict.fromkeys(["parent", "child", "spouse", "unstable", "cut"], 0) | {
        "added": 1,
        "blanket": 1,
    }
    learner.findings |= {"widened": False, "sampler": {"converged": 1.0, "blanket_disagreement": 0.9}}
    assert "did not converge on the target's blanket" in words(explain(model, []))


def test_the_evidence_is_what_was_measured(fitted):
    model = load(fitted / "m.pt")
    model.findings_["suspects"][0] |= {
        "shift": 0.777,
        "p_value": 0.04,
        "chance": 0.25,
        "slopes": [-0.5, None],
    }
    model.findings_["evidence"]["gap"] = 4.2
    page = explain(model, [])
    table = tables(page, "Suspect")[0]
    assert table.rows[0] == [SHORTCUT, "0.777", "0.040", "25%", "-0.50", "—"]
    assert "shifts 4.2 times as much" in words(page)


def test_the_outcomes_are_told_apart_and_from_what_the_heads_do(fitted):
    structure = Structure(learner := load(fitted / "m.pt").learner_)
    told = []
    for name in ("stable", "unmended", "undecided", "not_examined", "cut"):
        learner.findings["outcome"] = name
        passages = outcome.verdict(structure)
        told += [passages.headline, passages.finding + passages.advice]
    assert len(set(told)) == len(told)
    learner.settings.cut, structure.cuts[:] = "none", False
    assert "the heads do not follow" in plain(outcome.verdict(structure).headline)[0]
    assert plain(outcome.verdict(structure).consequences)[:2] == [
        "With cut='none', nothing is cut on evidence.",
        f"The best cut would leave out “{SHORTCUT}”.",
    ]


@pytest.mark.parametrize("name", ["wide", "plus_plus", "paper", "job/model.pkl"])
def test_a_model_of_the_earlier_release_shows_no_figures_of_its_rules(name):
    page = explain(load(MODELS / (name if "/" in name else f"{name}/model.cgu")), [])
    assert not tables(page, "Set")
    for phrase in ("holds no invariance tests", "that the sampler did not draw"):
        assert (phrase in words(page)) == (name != "paper")


def test_a_job_on_the_hosts_dataset_names_its_sites():
    model = load(MODELS / "job/model.pkl")
    count = len(model.domains_)
    model.metadata_["args"] |= {"dataset": "SVIRO", "test_envs": [*range(count, 10)]}
    model.metadata_["hparams"].pop("environments", None)
    assert "sites of SVIRO: aclass, escape," in words(explain(model, []))


def test_a_cut_axis_that_mixes_columns():
    """The axis is planted: it moves c by 0.6 standard deviations and d by 0.8, whatever their units."""
    table = simulate_table(0, (), n_domains=2, rows=100, n_causes=2, n_noise=2)
    frame = pd.DataFrame(table.x * [1, 1, 100, 0.1], columns=list("abcd"))
    model = CGUBayesClassifier(align=False, cut="none", verbose=False, **suited(QUICK | {"method": "CMBRL"}))
    learner = model.fit(frame, table.y, table.domain).learner_
    transform, (axis,) = align(np.array([[0, 0, 0.6, 0.8]]), np.eye(4))
    learner.mixture.basis.transform, learner.mixture.cuts[0, axis] = torch.from_numpy(transform).float(), True
    learner.findings["axes"] = [
        {"latent": int(axis), "kind": "fitted", "chance": 1, "shift_log_odds": 9, "slope_log_odds": 9}
    ]
    page = explain(model, [])
    assert "“mix 1” is carried by “d” (64%) and “c” (36%)." in words(page)
    assert model.cut_columns_ == []
    roles = dict(tables(page, "Role")[0].rows)
    assert [name for name in roles if roles[name] == "Partly cut"] == ["c", "d"]
    assert sorted(model.latent_names_) == ["a", "b", "c*", "mix 1"]
    assert "CMBRL finds one blanket" in words(page)
    assert "made without data" in words(page)
    names = [label.get_text() for label in page.figures["traversals"].axes[0].get_yticklabels()]
    assert sorted(names) == ["a", "b", "c*", "mix 1"]


@pytest.fixture(scope="module")
def regression():
    rng = np.random.default_rng(0)
    x = rng.random((36, 1, 32, 32), np.float32)
    y = 100 * x.mean((1, 3))[:, :2]
    options = QUICK | {
        "encoder": "conv",
        "encoder_width": 8,
        "n_latents": 3,
        "batch_size": 4,
        "kl_weight": 1e-3,
    }
    model = CGUBayesRegressor(random_state=0, verbose=False, **options).fit(x, y)
    model.learner_.mixture.basis.transform = torch.eye(3)  # So few steps leave every latent inactive.
    return model, x, y


def test_images_with_several_targets_from_arrays(regression, tmp_path):
    model, x, y = regression
    np.savez(tmp_path / "d.npz", X=x, y=y)
    page = explain(model, model_splits(model, tmp_path / "d.npz"))
    assert "too few to tell" in page.texts("h2")[0]
    assert "There is one training site" in words(page)
    assert page.figures.keys() == {"extremes", "saliency", "traversals", "graph", "roles"} | OF_PREDICTIONS
    assert page.texts("figcaption")[1].startswith("Grad-CAM")
    low, high = model.predict_interval(x, 0.9)
    cover = ((low <= y) & (y <= high)).mean()
    assert measures(page)["90% intervals for a training site: true values held"] == [f"{cover:.1%}"]
    assert page.figures["calibration"].axes[0].lines[0].get_xydata()[-2] == pytest.approx([0.9, cover])


def test_several_targets_are_one_node(regression):
    learner = regression[0].learner_
    learner.mixture.graphs[:] = False
    learner.mixture.graphs[0, 0, 3] = learner.mixture.graphs[0, 0, 4] = learner.mixture.graphs[1, 0, 4] = True
    learner.mixture.graphs[:, 3, 4] = learner.mixture.graphs[2, 5, 1] = True
    expected = np.zeros((5, 5))
    expected[0, 3], expected[4, 1] = 2 / 3, 1 / 3
    assert edge_shares(Structure(learner, reserves=True)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"images": x}, "holds images"),
        (lambda x, y: {"X": x[:, 0]}, r"rows of shape \(1, 32, 32\)"),
        (lambda x, y: {"X": x, "y": y[1:]}, "needs 36 rows of 2"),
        (lambda x, y: {"X": x, "y": y * np.nan}, "finite numbers"),
        (lambda x, y: {"X": x, "y": y.astype(object)}, "Python objects"),
    ],
)
def test_bad_arrays(regression, tmp_path, change, message):
    model, x, y = regression
    np.savez(tmp_path / "d.npz", **change(x, y))
    with pytest.raises(InputError, match=message):
        model_splits(model, tmp_path / "d.npz")


def test_any_other_learner_gets_what_needs_only_predictions():
    table = simulate_table(0, rows=20)
    learner = ERMLearner(Problem(table.x.shape[1:], Categorical(2), 3), BaseSettings(steps=3), seed=0)
    model = CGUBayesClassifier.from_learner(learner.fit(table.x, table.y, table.domain), {})
    page = explain(model, split_examples(model, Examples(table.x, table.y, None)), most_rows=50)
    assert page.figures.keys() == {"calibration", "rejection"}
    assert "50 of their 60 rows" in words(page) and measures(page)["Trained on"] == ["not known"]

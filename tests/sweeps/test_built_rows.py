"""Rows that are built on others, and what jobs keep, in the real host."""

import csv
import io
import json
import multiprocessing
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from cgu_domainbed import load
from cgu_domainbed.cli import main
from cgu_domainbed.cli import sweep as sweep_command
from cgu_domainbed.errors import InputError
from cgu_domainbed.reports.leaderboard.reading import read_sweep
from cgu_domainbed.sweeps.parallel import run_parallel

CLASSES = Path(__file__).with_name("small_classes.py")
QUICK = "head_steps = 30, sampler_effort = 0.1, n_latents = 4, n_graphs = 2"
LATER = 'n_graphs = 3, head_width = 9, weighting = "inverse"'
PLUS = 'algorithm = "CGUBayesPlusPlus"'


def forked(folder, work):
    """The exit status and the output. In a fork, the included classes do not stay registered."""

    def run():
        os.chdir(folder)
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        sys.stdout = sys.stderr = Path("output.txt").open("w", buffering=1)  # noqa: SIM115
        sys.exit(work())

    (process := multiprocessing.get_context("fork").Process(target=run)).start()
    process.join()
    return process.exitcode, (folder / "output.txt").read_text()


def sweep(folder, dataset, rows, *options, top="steps = 60\ncheckpoint_freq = 15", status=0):
    """`rows` are by label."""
    text = f'include = ["{CLASSES}"]\ndatasets = ["{dataset}"]\nheld_out = [2]\ntrials = 1\n{top}\n'
    text += "".join(f'[[rows]]\nlabel = "{label}"\n{row}\n' for label, row in rows.items())
    (folder / "x.toml").write_text(text)

    def work():
        sweep_command.run_parallel = lambda tasks, slots, reuse_imports: run_parallel(tasks, slots, True)
        return main(["sweep", "x.toml", "--output-dir", "out", "--jobs", "2", *options])

    ended, output = forked(folder, work)
    assert ended == status, output
    return output


def jobs_of(folder):
    return {
        job.label: job for job in read_sweep(folder / "out").jobs if job.finished and job.test_envs == [2]
    }


def last_scores(job):
    return {name: values[-1] for name, values in job.log.items() if name.endswith("_acc")}


def held_out(job, name="log_probabilities"):
    return np.load(job.predictions)[f"{int(job.log['step'][-1])}/env2_in/{name}"]


def figures(folder, capsys, *options):
    assert main(["report", str(folder / "out"), "--format", "csv", *options]) == 0
    lines = csv.DictReader(io.StringIO(capsys.readouterr().out))
    return {(line["selection"], line["algorithm"], line["metric"]): line["mean"] for line in lines}


ROWS = {
    "ERM": 'algorithm = "ERM"',
    "DRO": 'algorithm = "GroupDRO"',
    "base": f'algorithm = "CGUBayes"\nhparams = {{ {QUICK} }}',
    "whole": f'algorithm = "CGUBayes"\nhparams = {{ {QUICK.replace("n_graphs = 2", LATER)} }}',
    "built": f'base = "base"\nhparams = {{ {LATER} }}',
    "on ERM": f'algorithm = "CGUBayes"\nbase = "ERM"\nsteps = 60\nhparams = {{ {QUICK} }}',
    "mixed": f'{PLUS}\nbase = "base"\nmembers = ["ERM", "DRO", "on ERM"]\n'
    'hparams = { members = "graphs" }\ngrid = { weighting = ["uniform", "exponential"] }',
}


@pytest.fixture(scope="module")
def signs(domainbed, tmp_path_factory):
    sweep(folder := tmp_path_factory.mktemp("signs"), "Signs", ROWS, top="steps = 150\nsave_models = true")
    return folder


def test_a_built_row_gives_the_result_of_training_it_whole(signs):
    jobs = jobs_of(signs)
    assert np.array_equal(held_out(jobs["built"]), held_out(jobs["whole"]))
    assert not np.array_equal(held_out(jobs["built"]), held_out(jobs["base"]))
    assert last_scores(jobs["built"]) == last_scores(jobs["whole"])
    assert "loss" not in jobs["built"].log or np.isnan(jobs["built"].log["loss"][:-1]).all()
    assert jobs["built"].log["cut_latents"][-1] >= 1
    built, whole = (load(signs / "out" / jobs[label].name) for label in ("built", "whole"))
    assert built.findings_["suspects"] == whole.findings_["suspects"]
    assert np.array_equal(built.predict_set(np.eye(3)), whole.predict_set(np.eye(3)))


def test_members_are_mixed_by_the_papers_equations(signs):
    folders = {label: signs / "out" / job.name for label, job in jobs_of(signs).items()}

    @torch.no_grad()
    def work():
        from domainbed import datasets

        from cgu_domainbed.plugin.borrowing import open_job
        from cgu_domainbed.plugin.registration import include

        include([CLASSES])
        models, x = {label: open_job(folder) for label, folder in folders.items()}, torch.randn(50, 3)
        p = {label: model.predict(x).softmax(1) for label, model in models.items()}
        others = torch.stack([p["ERM"], p["DRO"], p["on ERM"]], 1)
        equal, weighted = (models[f"mixed, weighting={rule}"] for rule in ("uniform", "exponential"))
        own = equal.learner.predict(x).parameters.softmax(1)
        assert torch.allclose(p["mixed, weighting=uniform"], (2 * own + others.sum(1)) / 5, atol=1e-5)

        # Eq. 3, where U_e is the mutual information between the class and the noise on the features.
        learner, member = weighted.learner, weighted.members[0]
        noise = torch.randn(4, 16, generator=torch.Generator().manual_seed(0))
        features = models["ERM"].featurizer(x)[:, None] + member.noise * torch.cat([noise, -noise])
        draws = models["ERM"].classifier(features).softmax(2)
        information = torch.special.entr(draws.mean(1)).sum(1) - torch.special.entr(draws).sum(2).mean(1)
        assert information.max() > 1e-3 and torch.allclose(member.head(x, True)[1], information, atol=1e-5)
        rows = learner.encoded(x)
        scaled = [learner.mixture.uncertainty(rows) / learner.mixture.typical_uncertainty]
        scaled += [each.head(x, True)[1][:, None] / each.typical_uncertainty for each in weighted.members]
        heads = torch.cat([learner.mixture.fits(rows).softmax(2), others], 1)
        mixture = ((-torch.cat(scaled, 1)).softmax(1)[..., None] * heads).sum(1)
        assert torch.allclose(p["mixed, weighting=exponential"], mixture, atol=1e-4)
        assert not torch.allclose(mixture, p["mixed, weighting=uniform"], atol=1e-2)

        # A kept prediction is that of the example which its `row` names.
        kept, inputs = (
            np.load(folders["ERM"] / "predictions.npz"),
            datasets.Signs(None, [2], {})[2].tensors[0],
        )
        again = models["ERM"].predict(inputs[kept["149/env2_in/row"]]).log_softmax(1)
        assert np.allclose(kept["149/env2_in/log_probabilities"], again, rtol=1e-3, atol=1e-4)

        # The stages on ERM's featurizer left it as it was.
        assert torch.equal(models["on ERM"].base.features(x), models["ERM"].featurizer(x))

    status, output = forked(signs, work)
    assert status == 0, output
    with pytest.raises(InputError, match="open_job"):
        load(folders["on ERM"])


def test_the_kept_predictions_are_those_that_the_host_scored(signs):
    for job in jobs_of(signs).values():
        kept = np.load(job.predictions)
        for place in {name.rpartition("/")[0] for name in kept if "/" in name}:
            step, split = place.split("/")
            (record,) = job.log[f"{split}_acc"][job.log["step"] == int(step)]
            assert (kept[f"{place}/predicted"] == kept[f"{place}/y"]).mean() == record
        assert {f"{job.log['step'][-1]:.0f}/env{split}/y" for split in ("0_out", "1_out", "2_in")} <= set(
            kept
        )


def test_a_model_that_trained_on_the_held_out_domain_is_refused(signs, tmp_path):
    lender = signs / "out" / jobs_of(signs)["ERM"].name

    def work():
        from cgu_domainbed.plugin.registration import include
        from cgu_domainbed.sweeps.task import TRAIN_MODULE, Task

        include([CLASSES])
        options = f"--dataset Signs --algorithm CGUBayes --test_envs 0 --steps 3 --output_dir {tmp_path}"
        argv = ["", "-m", TRAIN_MODULE, *options.split(), "--hparams", '{"base_row": "ERM 0"}']
        Task(argv, tmp_path).start({"CGU_LENDERS": json.dumps([str(lender)])}, True).join()

    forked(tmp_path, work)
    assert "test_envs=[2] and this job has [0]" in (tmp_path / "err.txt").read_text()
    assert not (tmp_path / "done").exists()


def test_on_photos_a_built_row_replays_its_bases_features(domainbed, tmp_path):
    hparams = f"{QUICK}, encoder_width = 8, batch_size = 8"
    rows = {
        "base": f'algorithm = "CGUBayes"\nhparams = {{ {hparams} }}',
        "whole": f'algorithm = "CGUBayes"\nhparams = {{ {hparams}, blend = false }}',
        "built": 'base = "base"\nhparams = { blend = false }',
    }
    sweep(tmp_path, "Pictures", rows, top="steps = 12")
    jobs = jobs_of(tmp_path)
    # Those of the training domains would differ if their pictures were augmented anew.
    assert last_scores(jobs["built"]) == last_scores(jobs["whole"])
    for split in ("env0_out", "env2_in"):
        built, whole = (
            np.load(jobs[row].predictions)[f"11/{split}/uncertainty"] for row in ("built", "whole")
        )
        assert np.array_equal(built, whole) and built.std() > 0


def test_the_hosts_own_lenders_have_the_records_of_an_unpatched_checkout(
    domainbed, host, copy_checkout, tmp_path
):
    rows = {"ERM": 'algorithm = "ERM"', "ours": 'algorithm = "CMBRL"\nbase = "ERM"\nsteps = 3'}
    sweep(tmp_path, "Debug28", rows, top="steps = 3\ncheckpoint_freq = 1\nhparams = { batch_size = 4 }")
    job = jobs_of(tmp_path)["ERM"]
    options = (
        f"--dataset Debug28 --test_envs 2 --steps 3 --checkpoint_freq 1 --seed {job.seed} --output_dir stock"
    )
    path = f"{copy_checkout(tmp_path / 'unpatched')}{os.pathsep}{host.env['PYTHONPATH']}"
    command = "-m", "domainbed.scripts.train", *options.split(), "--hparams", '{"batch_size": 4}'
    host.run(*command, env={"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": ""}, cwd=tmp_path)
    ours, stock = (
        [
            json.loads(line) | {"args": 0, "step_time": 0}
            for line in (folder / "results.jsonl").read_text().splitlines()
        ]
        for folder in (job.predictions.parent, tmp_path / "stock")
    )
    assert ours == stock and len(ours) == 3


def test_every_selection_finds_its_predictions_and_no_more_are_kept(domainbed, tmp_path, capsys):
    rows = {"ERM": 'algorithm = "ERM"\nhparams = { lr = 0.1 }'}
    sweep(tmp_path, "Signs", rows)
    job = jobs_of(tmp_path)["ERM"]
    best = job.log["step"][(job.log["env0_out_acc"] + job.log["env1_out_acc"]).argmax()]
    assert {name.split("/")[0] for name in np.load(job.predictions) if "/" in name} == {f"{best:.0f}", "59"}
    sweep(
        tmp_path,
        "Signs",
        rows,
        "--rerun",
        "ERM",
        top="steps = 60\ncheckpoint_freq = 15\nleave_one_out = true",
    )
    found = figures(tmp_path, capsys, "--metrics", "calibration")
    assert all(
        found[name, "ERM", "nll"] for name in ("training-domain", "leave-one-out", "last-step", "oracle")
    )
    assert len({name.split("/")[0] for name in np.load(job.predictions) if "/" in name}) == 5


def test_a_regression_has_intervals_for_every_row(domainbed, tmp_path, capsys):
    rows = {
        "ERM": 'algorithm = "ERM"',
        "ours": 'algorithm = "CGUBayes"\nhparams = { head_steps = 100, n_graphs = 2, blend = false }',
        "mixed": f'{PLUS}\nbase = "ours"\nmembers = ["ERM"]',
    }
    sweep(tmp_path, "Lines", rows, top="steps = 100")
    found = figures(tmp_path, capsys, "--metrics", "intervals")
    for label in rows:  # The noise has a deviation of 0.5.
        assert 87 < float(found["last-step", label, "coverage"]) < 98
        assert 1.5 < float(found["last-step", label, "width"]) < 2.3
    assert held_out(jobs_of(tmp_path)["ours"], "lower").shape == (800, 1)


def test_built_rows_adapt_to_the_held_out_domain(domainbed, tmp_path):
    rows = {label: ROWS[label] for label in ("ERM", "base", "whole", "built", "on ERM")}
    rows["mixed"] = f'{PLUS}\nbase = "on ERM"\nmembers = ["base"]'
    sweep(tmp_path, "Signs", rows, top='steps = 150\ntask = "domain_adaptation"\nuda_holdout_fraction = 0.5')
    jobs = jobs_of(tmp_path)
    assert (
        last_scores(jobs["built"]) == last_scores(jobs["whole"])
        and jobs["built"].log["adapted_domains"][-1] == 1
    )
    assert [jobs[label].log["unlabelled_rows"][-1] for label in ("on ERM", "mixed")] == [200, 200]


def test_rows_are_added_later_and_run_again(domainbed, tmp_path):
    def started():
        return {label: (job.predictions.stat().st_mtime_ns) for label, job in jobs_of(tmp_path).items()}

    rows = {label: ROWS[label] for label in ("ERM", "DRO")}
    sweep(tmp_path, "Signs", rows)
    first, scores = started(), last_scores(jobs_of(tmp_path)["ERM"])
    rows["on ERM"] = ROWS["on ERM"]
    assert "ERM since it kept no model for on ERM" in sweep(tmp_path, "Signs", rows)
    second = started()
    assert second["DRO"] == first["DRO"] and last_scores(jobs_of(tmp_path)["ERM"]) == scores
    assert "3 done" in sweep(tmp_path, "Signs", rows)
    assert "on ERM since it needs one of them" in sweep(tmp_path, "Signs", rows, "--rerun", "ERM")
    assert [label for label, time in started().items() if time == second[label]] == ["DRO"]
    assert len(list(tmp_path.glob("out/outdated/*/*/done"))) == 3
    assert "Did you mean 'ERM'" in sweep(tmp_path, "Signs", rows, "--rerun", "erm", status=1)


def test_unfit_lenders_are_named(domainbed, tmp_path):
    rows = {name: f'algorithm = "{name}"' for name in ("ERM", "Failing", "Forgetful")}
    rows |= {f"on {name}": f'algorithm = "CMBRL"\nbase = "{name}"' for name in ("Failing", "Forgetful")}
    rows["mixed"] = f'{PLUS}\nmembers = ["ERM"]\nhparams = {{ {QUICK} }}'
    output = sweep(tmp_path, "Reshuffled", rows, top="steps = 5", status=1)
    assert "it needs the row 'Failing', whose job failed" in output
    assert "does not predict as it did" in output
    assert "may have trained on its held-out rows" in output and "same_seed = true" in output
    rows = {label: rows[label] for label in ("ERM", "Forgetful", "mixed")}
    assert "Forgetful since its seed has changed" in sweep(
        tmp_path, "Reshuffled", rows, top="steps = 5\nsame_seed = true"
    )
    assert len(list(tmp_path.glob("out/*_Forgetful_*"))) == 1 and jobs_of(tmp_path).keys() == rows.keys()


def test_a_dry_run_times_each_row_and_finds_what_only_a_job_would(domainbed, tmp_path):
    (tmp_path / "data").mkdir()
    rows = {label: ROWS[label] for label in ("ERM", "base", "built")}
    output = sweep(tmp_path, "Signs", rows, "--dry-run")
    assert all(f"a job of Signs: {label}\n" in output for label in rows)
    assert "3 of the 3 jobs left take roughly" in output and "B of disk" in output
    rows = {"large": 'algorithm = "ERM"\nhparams = { batch_size = 401 }'}
    assert "large FAILS" in (output := sweep(tmp_path, "Signs", rows, "--dry-run", status=1))
    assert "batch_size=401" in output and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ('base = "CGUBayes"\nhparams = { n_latents = 3 }', "sets n_latents, which acts in the first stage"),
        ('base = "CGUBayes"\nsteps = 7', "sets steps"),
        ('base = "CGUBayes"\nhparams = { n_graphs = 0 }', "n_graphs=0 is not allowed"),
        ('base = "CGUBayes"\ndraws = 2', "needs that draw of 'CGUBayes'"),
        (f'{PLUS}\nbase = "CGUBayes"\nhparams = {{ restyle = 0.3 }}', "sets restyle"),
        ('algorithm = "IRM"\nbase = "ERM"', "cannot be built on 'ERM'"),
        ('algorithm = "CGUBayes"\nmembers = ["ERM"]', 'needs algorithm = "CGUBayesPlusPlus"'),
        (f'{PLUS}\nmembers = ["ERM"]', "ColoredMNIST draws its domains with each job's own seed"),
        (f'{PLUS}\nmembers = ["adapted"]', "may have seen held-out rows"),
        ('algorithm = "CGUBayes"\nhparams = { base_row = "ERM" }', "no hyperparameter 'base_row'"),
    ],
)
def test_a_row_that_cannot_be_built_is_refused_by_name(domainbed, tmp_path, capsys, row, message):
    adapted = 'label = "adapted"\nalgorithm = "ERM"\ntask = "domain_adaptation"\nuda_holdout_fraction = 0.1'
    text = f'datasets = ["ColoredMNIST"]\nalgorithms = ["ERM", "CGUBayes"]\n[[rows]]\n{adapted}\n'
    (tmp_path / "x.toml").write_text(f'{text}[[rows]]\nlabel = "mine"\n{row}')
    assert main(["sweep", str(tmp_path / "x.toml"), "--dry-run"]) == 1
    assert message in (error := capsys.readouterr().err) and "Row 'mine'" in error

"""TOML descriptions as DomainBed datasets."""

import json
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from cgu_domainbed.data.tables import TableFormat
from cgu_domainbed.errors import InputError
from cgu_domainbed.userdata.description import read_description
from cgu_domainbed.userdata.standardising import standardised

PATIENTS = 'data = "patients.csv"\ndomain = "site"\nignore = ["id", "balance"]\n'


@pytest.fixture
def describe(domainbed, tmp_path, monkeypatch):
    from cgu_domainbed.plugin.datasets.described import described_datasets

    def dataset(text):
        (tmp_path / "Mine.toml").write_text(text)
        monkeypatch.setenv("CGU_DATASETS", str(tmp_path / "Mine.toml"))
        (found,) = described_datasets()
        monkeypatch.setattr(domainbed.datasets, found.__name__, found, raising=False)
        return found

    return dataset


def test_the_stock_sweep_reaches_the_data_in_its_child_job(
    host, domainbed, describe, patients, tmp_path, monkeypatch
):
    # Sites of 30 rows: less than a default batch.
    patients[:90].to_csv(tmp_path / "patients.csv", index=False)
    describe(f'target = "outcome"\n{PATIENTS}')
    for name in ("PATH", "PYTHONPATH"):
        monkeypatch.setenv(name, host.env[name])
    launchers = domainbed.command_launchers.REGISTRY
    monkeypatch.setitem(launchers, "first", lambda commands: launchers["local"](commands[:1]))
    options = "launch --datasets Mine --algorithms ERM --n_hparams 1 --n_trials 1 --single_test_envs"
    options += " --steps 40 --data_dir none --output_dir out --command_launcher first --skip_confirmation"
    monkeypatch.setattr(sys, "argv", ["sweep", *options.split()])
    monkeypatch.chdir(tmp_path)
    runpy.run_module("domainbed.scripts.sweep", run_name="__main__")
    (results,) = tmp_path.glob("out/*/results.jsonl")
    record = json.loads(results.read_text().splitlines()[-1])
    assert (record["hparams"]["environments"], record["hparams"]["batch_size"]) == (["007", "010", "020"], 24)
    assert record[f"env{record['args']['test_envs'][0]}_in_acc"] > 0.9


@pytest.mark.parametrize("algorithm", ["ERM", "CORAL", "IRM", "CGUBayes"])
@pytest.mark.parametrize(
    ("text", "outputs"),
    [(f'target = "outcome"\n{PATIENTS}', 2), (f'target = "pressure"\n{PATIENTS}', 1), ('data = "scans"', 2)],
    ids=["classes", "quantity", "folders"],
)
def test_each_algorithm_takes_each_kind_of_data(
    domainbed, describe, patients, scans, algorithm, text, outputs
):
    dataset_type = describe(text)
    hparams = domainbed.hparams_registry.default_hparams(algorithm, "Mine")
    dataset = dataset_type(None, [2], hparams)
    model = domainbed.algorithms.get_algorithm_class(algorithm)(
        dataset.input_shape, dataset.num_classes, 2, hparams
    )
    batches = [next(iter(torch.utils.data.DataLoader(dataset[env], hparams["batch_size"]))) for env in (0, 1)]
    assert np.isfinite(model.update(batches)["loss"])
    assert model.predict(batches[0][0]).shape == (hparams["batch_size"], outputs)


def test_pixels_are_normalised_as_the_jobs_backbone_expects(describe, scans):
    kind = describe('data = "scans"')
    own, halves = (
        kind(None, [2], {"encoder": encoder, "backbone": "vit_tiny_patch16_224"})[0][0][0]
        for encoder in ("conv", "backbone")
    )
    torch.testing.assert_close(halves * 0.5 + 0.5, (own * 0.226 + 0.449).expand_as(halves))


def test_a_rare_flag_has_unit_variance_as_in_stored_jobs():
    flag = (np.arange(1000) < 2).astype(float)
    features, _ = standardised(pd.DataFrame({"flag": flag}), np.ones(1000, bool), [])
    np.testing.assert_allclose(features[:, 0], (flag - flag.mean()) / flag.std(), rtol=1e-5)


def test_nothing_is_learnt_from_the_held_out_rows():
    table = pd.DataFrame({"dose": np.tile([10.0, 30.0], 500), "fixed": 1.0})
    training = np.arange(1000) < 800
    features, encoder = standardised(table, training, [])
    assert encoder.feature_names == ["dose", "fixed"]
    np.testing.assert_array_equal(features, [[-1, 0], [1, 0]] * 500)
    table[~training] = 1e6
    np.testing.assert_array_equal(standardised(table, training, [])[0][training], features[training])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('data = "a.csv"\ntraget = "y"', "Did you mean 'target'"),
        ('data = "a.csv"\ntarget = 3', "a quoted name"),
        ('data = "a.csv"\ntask = "regresion"', "Did you mean 'regression'"),
        ('data = "a.csv"\nname = "my data"', "cannot name a dataset"),
        ('target = "y"', "say where"),
        ("format = 2\nnovelty = 1", "Upgrade"),
        ("data = a.csv", "line 1"),
    ],
)
def test_bad_descriptions(tmp_path, text, message):
    (tmp_path / "Mine.toml").write_text(text)
    with pytest.raises(InputError, match=rf"Mine\.toml: .*{message}"):
        read_description(tmp_path / "Mine.toml")


def test_the_tables_format_takes_a_name_or_a_list(tmp_path):
    (tmp_path / "Mine.toml").write_text('data = "a"\ncolumns = ["x", "y"]\nmissing = "-9"\nsheet = "2020"')
    source = read_description(tmp_path / "Mine.toml").source
    assert source.data == tmp_path / "a"
    assert source.format == TableFormat(columns=("x", "y"), missing=("-9",), sheet="2020")


def test_data_that_the_host_cannot_use(describe, patients, tmp_path):
    with pytest.raises(InputError, match="'PACS' is taken"):
        describe('name = "PACS"\ndata = "patients.csv"')
    with pytest.raises(InputError, match="two or more domains"):
        describe('name = "One"\ndata = "patients.csv"\ntarget = "outcome"').description()
    patients.loc[0, "site"] = "tiny"
    patients.to_csv(tmp_path / "patients.csv", index=False)
    with pytest.raises(InputError, match="'tiny' of Mine has 1 row"):
        describe(f'target = "outcome"\n{PATIENTS}').description()


def test_a_label_that_one_site_has_is_named(describe, patients, tmp_path):
    patients.loc[::9, "outcome"] = "-1"
    patients.to_csv(tmp_path / "patients.csv", index=False)
    with pytest.warns(UserWarning, match="only one domain: '-1' in '007'"):
        describe(f'name = "Lone"\ntarget = "outcome"\n{PATIENTS}').description()


def test_known_columns_and_wild_cells_reach_our_algorithms(domainbed, describe, patients, tmp_path):
    patients["flag"] = (patients.index == 3).astype(int)
    patients.loc[6, "pressure"] = 1e12
    patients.to_csv(tmp_path / "patients.csv", index=False)
    dataset_type = describe(f'target = "outcome"\ncauses = "dose_mg"\nshortcuts = ["sex"]\n{PATIENTS}')
    hparams = domainbed.hparams_registry.default_hparams("CMBRL", "Mine") | {"steps": 3, "head_steps": 5}
    with pytest.warns(UserWarning, match=r"'pressure' has 1 cell, 1e\+12 \(.*line 8\)"):
        dataset = dataset_type(None, [2], hparams)
    model = domainbed.algorithms.CMBRL(dataset.input_shape, 2, 2, json.loads(json.dumps(hparams)))
    for _ in range(3):
        model.update([dataset[env].tensors for env in (0, 1)])
    problem = model.learner.problem
    assert problem.columns == ("Dose mg", "flag", "pressure", "sex", "sex", "sex")
    assert (problem.causes, problem.shortcuts) == (("Dose mg",), ("sex",))
    assert dataset[1].tensors[0][:, 2].std() > 0.4


def test_a_job_keeps_the_rows_of_a_subject_in_one_fold(describe, patients, tmp_path, monkeypatch):
    from cgu_domainbed.methods.staged import StagedLearner

    patients.assign(visitor=patients.index % 30).to_csv(tmp_path / "patients.csv", index=False)
    describe(f'target = "outcome"\ngroup = "visitor"\n{PATIENTS}')
    seen = []
    monkeypatch.setattr(StagedLearner, "fit_heads", lambda self, rows, *found: seen.append(rows))
    options = f"--dataset Mine --algorithm CMBRL --steps 5 --output_dir {tmp_path / 'job'}"
    monkeypatch.setattr(sys, "argv", ["train", *options.split()])
    for stream in ("stdout", "stderr"):  # The script replaces them.
        monkeypatch.setattr(sys, stream, getattr(sys, stream))
    runpy.run_module("domainbed.scripts.train", run_name="__main__")
    (rows,) = seen
    assert len(rows.subject.unique()) == len(torch.stack([rows.subject, rows.domain]).unique(dim=1).T) == 20


def test_described_photos_are_augmented_only_if_asked_and_only_in_training(describe, tmp_path):
    from PIL import Image
    from torch.utils.data import default_collate

    pixels = np.random.default_rng(0).integers(256, size=(70, 70, 3), dtype=np.uint8)
    for index in range(24):
        (folder := tmp_path / "photos" / "ab"[index % 2] / "xy"[index // 12]).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels).save(folder / f"{index}.png")

    def batches(text, **hparams):
        kind = describe(f'name = "Mine{len(text)}{len(hparams)}"\ndata = "photos"\nimage_size = 40\n{text}')
        dataset = kind(None, [0], {"encoder": "backbone", "backbone": "test_resnet"} | hparams)
        return [default_collate([domain[0], domain[11]]) for domain in dataset]

    with pytest.warns(UserWarning, match="tiny domain"):
        (plain, _), fine_tuned = batches('images = "finetune"'), 'images = "finetune"\naugment = true'
        cached, augmented = batches('images = "finetune"', fast_loader=True), batches(fine_tuned)
        with pytest.raises(InputError, match='`augment` needs images = "finetune"'):
            batches("augment = true")
    assert plain[0].shape == (2, 3, 40, 40) and plain[1].tolist() == [0, 1]
    for same in (*cached, augmented[0]):
        torch.testing.assert_close(same, plain, check_device=False)
    assert not torch.allclose(*augmented[1][0], atol=0.1)

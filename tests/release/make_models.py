"""Saves small models in `models/`, each with some inputs and what it said of them.

This must be run at commit 4c3dfb0, the release whose files the tests guard, and not on today's code. With
that commit checked out in RELEASE, and DomainBed in $DOMAINBED_DIR or ~/DomainBed:

    PYTHONPATH=RELEASE python tests/release/make_models.py

A failing test is no reason to run it again: users hold files like these.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import cgu_domainbed
from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.checkout.hook import set_patched
from cgu_domainbed.data.simulated.tables import simulate_table

MODELS = Path(__file__).parent / "models"
COMMON = {"steps": 400, "encoder_width": 8, "head_width": 8, "random_state": 0, "verbose": False}
STAGED = COMMON | {"n_latents": 4, "n_graphs": 3, "head_steps": 300, "sampler_effort": 0.1}
SHORTCUT = ((2.5, 1.0, 0.2),)
ORDINARY_ROWS = 8


def outputs(model, x):
    """All that the estimator's public methods say of these rows."""
    said = {"predict": model.predict(x)} | model.uncertainty(x)._asdict()
    if hasattr(model, "predict_proba"):
        return said | {"predict_proba": model.predict_proba(x)}
    return said | dict(zip(("lower", "upper"), model.predict_interval(x, level=0.8), strict=True))


def read_inputs(folder):
    if (folder / "inputs.csv").exists():
        return pd.read_csv(folder / "inputs.csv")
    return np.load(folder / "inputs.npy")


def with_far_rows(x):
    """Ordinary rows, then four far outside the training range: in every value, or in a single one."""
    far = x[:4].copy()
    far[0] *= 30
    far[1] -= 100
    far[2].flat[0] = 1000
    far[3].flat[4] = -50  # In the tables, the shortcut.
    return np.concatenate([x[:ORDINARY_ROWS], far]).astype(np.float32)


def table(**options):
    data = simulate_table(0, SHORTCUT, **{"rows": 700, "n_noise": 1} | options)
    return data.x, data.y, data.domain


def frame():
    """Named columns, labels and domains, with a categorical column and missing cells."""
    x, y, domain = table()
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(x.round(3), columns=["age", "dose", "weight", "pulse", "marker", "noise"])
    rows["pulse"] = np.array(["low", "usual", "high"], object)[np.digitize(rows["pulse"], [-0.5, 0.5])]
    for column in ("dose", "pulse"):
        rows.loc[rng.random(len(rows)) < 0.1, column] = np.nan
    return rows, np.array(["ill", "well"])[y], np.array(["north", "south", "west"])[domain]


def frame_inputs(rows):
    odd = rows[:5].copy()
    odd.loc[0, "age"], odd.loc[1, "marker"], odd.loc[2, "pulse"] = 1000, -50, "never seen"
    odd.loc[3, ["dose", "pulse"]] = np.nan
    odd.loc[4, "weight"] = np.nan  # Never missing in training.
    return pd.concat([rows[:ORDINARY_ROWS], odd])


def images():
    """A bar whose place is the class, and a second channel whose brightness is a shortcut."""
    rng = np.random.default_rng(0)
    y, domain = rng.integers(2, size=900), np.arange(900) % 2
    x = rng.normal(0, 0.2, (900, 2, 8, 8)).astype(np.float32)
    x[np.arange(900), 0, 2 + 3 * (y ^ (rng.random(900) < 0.15))] += 1
    x[:, 1] += (y ^ (rng.random(900) < 0.05 + 0.3 * domain))[:, None, None]
    return x, y, domain


def cases():
    classifier, rotated = CGUBayesClassifier, table(mixed=True)
    yield "frame", classifier(**STAGED), frame()
    yield "rotated", classifier(**STAGED), rotated
    yield "plus_plus", classifier(method="CGUBayesPlusPlus", **STAGED), table(n_classes=3)
    yield "cmbrl", classifier(method="CMBRL", **STAGED), table()
    yield "joint", classifier(method="CMBRLJoint", group_size=2, n_spurious=2, **COMMON), images()
    yield "regression", CGUBayesRegressor(**STAGED), table(n_classes=None)
    yield "images_mlp", classifier(encoder="mlp", **STAGED | {"encoder_width": 16}), images()
    yield "images_conv", classifier(encoder="conv", **STAGED), images()
    yield "paper", classifier(recipe="paper", **STAGED), table()
    yield "wide", classifier(encoder="auto", supervision=20.0, **STAGED), table(n_noise=255)


def run_job(destination, checkpoint=None):
    source = Path(os.environ.get("DOMAINBED_DIR") or "~/DomainBed").expanduser()
    hparams = {name: STAGED[name] for name in STAGED.keys() - {"steps", "random_state", "verbose"}}
    hparams |= {"image_size": 16, "frames": 40, "lr": 2e-3}
    with tempfile.TemporaryDirectory() as scratch:
        bulk = shutil.ignore_patterns("__pycache__", "data", "results")
        shutil.copytree(source / "domainbed", Path(scratch, "domainbed"), ignore=bulk)
        set_patched(Path(scratch), True)
        Path(scratch, "outdated.py").write_text("raise ImportError('wilds must not look for updates')\n")
        command = "-m domainbed.scripts.train --algorithm CGUBayes --dataset BLTSynthetic --steps 150"
        command += " --save_model_every_checkpoint" * bool(checkpoint) + " --output_dir job --hparams"
        arguments = [sys.executable, *command.split(), json.dumps(hparams, sort_keys=True)]
        subprocess.run(arguments, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        shutil.copy(Path(scratch, "job", "model.pkl"), destination)
        if checkpoint:
            shutil.copy(Path(scratch, "job", checkpoint), destination.parent)


def record(folder, model, inputs):
    if isinstance(inputs, pd.DataFrame):
        inputs.to_csv(folder / "inputs.csv", index=False)
    else:
        np.save(folder / "inputs.npy", inputs)
    said = {name: values.tolist() for name, values in outputs(model, read_inputs(folder)).items()}
    said |= {"findings": model.findings_, "domains": model.domains_.tolist(), "method": model.method}
    lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in said.items())
    (folder / "expected.json").write_text(f"{{\n{lines}\n}}\n")
    print(folder.name, model.findings_.get("axes"))


def main():
    print("Saving with", cgu_domainbed.__file__)
    for name, model, (x, y, domain) in cases():
        (folder := MODELS / name).mkdir(parents=True, exist_ok=True)
        model.fit(x, y, domains=domain).save(folder / "model.cgu")
        record(folder, model, frame_inputs(x) if name == "frame" else with_far_rows(x))
        if name == "frame":
            x.assign(outcome=y, site=domain)[::14].to_csv(folder / "labelled.csv", index=False)
    (folder := MODELS / "job").mkdir(exist_ok=True)
    run_job(folder / "model.pkl")
    record(folder, load(folder), with_far_rows(np.random.default_rng(0).normal(size=(8, 1, 16, 16))))


if __name__ == "__main__":
    main()

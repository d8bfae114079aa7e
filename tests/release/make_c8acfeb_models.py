"""Saves small models in `c8acfeb/models/`, as `make_models.py` does for the first release.

This must be run at commit c8acfeb, and not on today's code. With that commit checked out in RELEASE, and
DomainBed in $DOMAINBED_DIR or ~/DomainBed:

    PYTHONPATH=RELEASE:tests/release python tests/release/make_c8acfeb_models.py

A failing test is no reason to run it again: users hold files like these.
"""

import json
import shutil
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

import numpy as np
import pandas as pd
from make_models import (
    ORDINARY_ROWS,
    STAGED,
    cases,
    frame,
    frame_inputs,
    read_inputs,
    record,
    run_job,
    table,
    with_far_rows,
)

import cgu_domainbed
from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor, load
from cgu_domainbed.cli import main as cgu
from cgu_domainbed.errors import InputError

MODELS = Path(__file__).absolute().parent / "c8acfeb" / "models"


def with_wild_cells():
    """The release pulled in one input and one target."""
    x, y, domain = table(n_classes=None)
    x[100, 0], y[200] = -9999, 1e4
    return x, y, domain


def keep(name, model, inputs):
    (folder := MODELS / name).mkdir(parents=True, exist_ok=True)
    if not any(folder.glob("model.*")):
        model.save(folder / "model.cgu")
    record(folder, model, inputs)
    if model.method == "CMBRLJoint":
        return
    x = read_inputs(folder)[:ORDINARY_ROWS]
    ask = model.predict_set if hasattr(model, "predict_set") else model.predict_interval
    said = {f"new_domain={new}": np.asarray(ask(x, 0.8, new)).tolist() for new in (False, True)}
    said["latents"] = model.latents(x).to_numpy().tolist()
    with suppress(InputError):  # Not every model can say.
        said["score"] = model.unfamiliar(x)["score"].tolist()
    (folder / "ordinary.json").write_text(json.dumps(said) + "\n")


def main():
    print("Saving with", cgu_domainbed.__file__)
    for name, model, (x, y, domain) in [*cases(), ("wild", CGUBayesRegressor(**STAGED), with_wild_cells())]:
        if name == "wide":
            model.set_params(encoder="mlp")
        inputs = frame_inputs(x) if isinstance(x, pd.DataFrame) else with_far_rows(x)
        keep(name, model.fit(x, y, domains=domain), inputs)

    x, y, domain = table()
    model = CGUBayesClassifier(**STAGED).fit(x, y, domains=domain)
    keep("adapted", model.adapt(x[domain == 1]), with_far_rows(x))

    x, y, domain = frame()
    (folder := MODELS / "command").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        x.assign(outcome=y, site=domain).to_csv("visits.csv", index=False)
        settings = [f"{name}={STAGED[name]}" for name in sorted(STAGED.keys() - {"random_state", "verbose"})]
        cgu(["fit", "visits.csv", "--target=outcome", "--domain=site", "--out=model.cgu", "--set", *settings])
        shutil.copy("model.cgu", folder)
    keep("command", load(folder / "model.cgu"), frame_inputs(x))

    (folder := MODELS / "job").mkdir(exist_ok=True)
    run_job(folder / "model.pkl", checkpoint="model_step0.pkl")
    keep("job", load(folder), with_far_rows(np.random.default_rng(0).normal(size=(8, 1, 16, 16))))


if __name__ == "__main__":
    main()

import json
import runpy
import sys

import pytest
import torch

from cgu_domainbed import load
from cgu_domainbed.cli import main
from cgu_domainbed.errors import InputError


@pytest.mark.parametrize(
    ("dataset", "hparams"), [("BLTSynthetic", {"frames": 20, "image_size": 16}), ("Debug28", {})]
)
def test_the_rows_are_those_of_the_train_script(domainbed, monkeypatch, tmp_path, dataset, hparams):
    from cgu_domainbed.plugin.run_data import run_splits

    hparams = hparams | {"batch_size": 2, "encoder_width": 4, "n_latents": 2, "head_steps": 2}
    options = f"--algorithm CMBRL --dataset {dataset} --steps 3 --test_envs 1 --trial_seed 3 --seed 5"
    options += " --uda_holdout_fraction 0.25"
    arguments = [*options.split(), "--hparams", json.dumps(hparams), "--output_dir", str(tmp_path)]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "argv", ["train", *arguments])
        for stream in ("stdout", "stderr"):  # The script replaces them.
            patch.setattr(sys, stream, getattr(sys, stream))
        patch.setattr(domainbed.datasets.Debug28, "N_WORKERS", 0)
        script = runpy.run_module("domainbed.scripts.train", run_name="__main__")

    validation, held_out = run_splits(load(tmp_path).metadata_)
    expected = [x for env, (split, _) in enumerate(script["out_splits"]) if env != 1 for x, _ in split]
    assert torch.equal(validation.inputs(), torch.stack(expected))
    assert torch.equal(held_out.inputs(), torch.stack([x for x, _ in script["in_splits"][1][0]]))
    names = [str(name) for name in script["dataset"].ENVIRONMENTS]
    sites = [names[env] for env, (split, _) in enumerate(script["out_splits"]) if env != 1 for _ in split]
    assert (validation.row_sites.tolist(), held_out.site_names) == (sites, [names[1]])
    assert main(["explain", str(tmp_path), "--out", str(tmp_path / "page.html"), "--rows", "9"]) == 0
    assert f"Held out: {names[1]}" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("dataset", "message"), [("Mine", "no dataset 'Mine'"), ("PACS", "no folder")])
def test_data_that_cannot_be_built(domainbed, tmp_path, dataset, message):
    from cgu_domainbed.plugin.run_data import run_splits

    with pytest.raises(InputError, match=message):
        run_splits({"args": {"dataset": dataset}, "hparams": {}}, tmp_path / "gone")

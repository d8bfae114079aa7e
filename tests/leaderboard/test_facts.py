"""The hparams that jobs used, their backbones, their time and their parameters."""

import json

import pytest

HOST = {"lr": 0.1, "resnet18": False, "resnet50_augmix": True, "vit": False, "vit_dropout": 0.0}
HOST |= {"lars": False, "class_balanced": False, "data_augmentation": True}
OUR_DATA = {"environments": ["+90%", "b", "c"]}


@pytest.fixture
def shown(cell):
    return lambda **wanted: json.loads(cell(**wanted)["hparams"])[0]


def test_facts_decide_and_survive_an_export(write_job, report, shown, cell, tmp_path):
    facts = {"parameters": 1234567, "used_hparams": ["lr", "vit", "absent"]}
    job = write_job([0.5] * 3, recorded=HOST, facts=facts, times=[5.0, 0.1, 0.3000001])
    (job / "checkpoint.pt").write_bytes(b"\0")
    assert shown() == {"lr": 0.1, "vit": False}
    assert json.loads(cell()["seconds"]) == pytest.approx([5 + 100 * 0.1 + 100 * 0.3])
    text = report("--export", export := tmp_path / "records.jsonl")
    assert "| 1,234,567  | 201   | 224 ms | 45 s " in text
    assert "resnet18" not in text and "did not record" not in text
    assert report(path=export) == text
    assert report("--format", "csv", path=export) == report("--format", "csv")


def test_settings_that_our_methods_read_to_no_effect_are_left_out(write_job, shown):
    recorded = {"encoder": "mlp", "n_graphs": 3, "significance": 0.01, "backbone_lr": 0.1, "freeze_bn": True}
    write_job(algorithm="CGUBayes", recorded=recorded, facts={"used_hparams": list(recorded)})
    assert shown() == {"encoder": "mlp", "n_graphs": 3}


def test_what_was_not_recorded_is_not_made_up(write_job, report, tmp_path):
    write_job(times=[2.0])
    text = report("--export", export := tmp_path / "records.jsonl")
    assert "| not recorded |" in text and "did not record" in text
    assert "cgu-records/3" in export.read_text() and '"parameters":null' in export.read_text()
    write_job(trial=1, facts={"parameters": 7})
    assert "7 (1 of 2 jobs)" in report() and "2 s (1 of 2 jobs)" in report()


@pytest.mark.parametrize(
    "damage",
    [b"", b"[]", b"\xff", {"format": "cgu-job/9"}, {"parameters": "many"}, {"used_hparams": "lr"}],
)
def test_damaged_facts_are_named_and_ignored(write_job, report, shown, damage):
    job = write_job(facts=damage if isinstance(damage, dict) else None)
    if isinstance(damage, bytes):
        (job / "facts.json").write_bytes(damage)
    assert f"{job.name}/facts.json is damaged" in report() and shown() == {"lr": 0.5}


@pytest.mark.parametrize(("dataset", "n_domains"), [("ColoredMNIST", 3), ("PACS", 4)])
def test_without_facts_only_photos_are_said_to_have_a_backbone(write_job, report, dataset, n_domains):
    for algorithm, augmix in {"ERM": True, "IRM": False}.items():
        recorded = HOST | {"resnet50_augmix": augmix}
        write_job([[(0.5, 0.5)] * n_domains], dataset=dataset, algorithm=algorithm, recorded=recorded)
    assert ("different backbones" in report()) == (dataset == "PACS")


@pytest.mark.parametrize(
    ("recorded", "kl_weight", "sampler"),
    [({}, 0.5, "mc3"), ({"recipe": "paper"}, 1.0, "dag_gflownet"), ({"kl_weight": 0.3}, 0.3, "mc3")],
)
def test_none_becomes_the_value_that_the_release_used(write_job, shown, recorded, kl_weight, sampler):
    old = {"recipe": "robust", "kl_weight": None, "sampler": None, "encoder": "mlp", "backbone": "resnet50"}
    write_job(algorithm="CGUBayes", recorded=OUR_DATA | old | {"members": "erm"} | recorded)
    expected = {"kl_weight": kl_weight, "sampler": sampler, "encoder": "mlp"}
    assert shown() == {"recipe": "robust"} | recorded | expected


def test_unequal_backbones_and_image_sizes_are_named(write_job, report):
    def write(algorithm, **recorded):
        facts = {"used_hparams": list(recorded)}
        write_job([[(0.5, 0.5)] * 4], dataset="PACS", algorithm=algorithm, recorded=recorded, facts=facts)

    write("ERM", resnet50_augmix=True)
    write("CGUBayes", backbone="timm/resnet50.ram_in1k", image_size=224)
    assert "rows used different" not in report()
    write("IRM", backbone="resnet18.a1_in1k", image_size=112)
    text = report()
    assert "resnet50.ram_in1k for ERM, CGUBayes; resnet18.a1_in1k for IRM." in text
    assert "224 pixels for ERM, CGUBayes; 112 pixels for IRM." in text

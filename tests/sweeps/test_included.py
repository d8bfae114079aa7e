"""Users' own classes, from their own files."""

import json
import pickle
import re
import sys
from pathlib import Path

import pytest

from cgu_domainbed.errors import InputError
from cgu_domainbed.sweeps.experiment import read_experiment
from cgu_domainbed.sweeps.host_tasks import environment_with
from cgu_domainbed.sweeps.parallel import run_parallel
from cgu_domainbed.sweeps.task import Task

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text("utf-8")
CLASSES, EXPERIMENT = re.findall(r"```\w+\n(.*?)```", PAGE.split("## Your own classes")[1], re.DOTALL)[:2]
HEAD = "from domainbed import algorithms, datasets\n"
MINE = HEAD + "class Mine(algorithms.ERM): pass\n"


@pytest.fixture
def plan(domainbed, tmp_path, monkeypatch):
    """Plans an experiment that includes the first of the files. The host forgets the classes afterwards."""
    from cgu_domainbed.plugin.sweep import plan

    def write_and_plan(files, text='algorithms = ["Mine"]', include=None, dataset="Debug28"):
        for name, source in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(source)
        include = json.dumps(include or list(files)[:1])
        (tmp_path / "x.toml").write_text(f'include = {include}\ndatasets = ["{dataset}"]\n{text}')
        return plan(read_experiment(tmp_path / "x.toml"))[0]

    monkeypatch.setattr(sys, "path", sys.path.copy())
    lists = {
        domainbed.algorithms: domainbed.algorithms.ALGORITHMS,
        domainbed.datasets: domainbed.datasets.DATASETS,
    }
    before = {module: len(names) for module, names in lists.items()}
    yield write_and_plan
    for module, names in lists.items():
        while len(names) > before[module]:
            delattr(module, names.pop())


def test_the_example_of_the_docs_runs(host, tmp_path):
    (tmp_path / "my_classes.py").write_text(CLASSES)
    (tmp_path / "x.toml").write_text(EXPERIMENT)
    options = [
        "--trials",
        1,
        "--draws",
        2,
        "--held-out",
        "far",
        "--jobs",
        1,
        "--output-dir",
        tmp_path / "out",
    ]
    host.run("-m", "cgu_domainbed", "sweep", tmp_path / "x.toml", *options, env={"CUDA_VISIBLE_DEVICES": ""})
    default, drawn = (
        json.loads(path.read_text().splitlines()[-1])["hparams"]["noise"]
        for path in sorted(tmp_path.glob("out/Blobs_NoisyERM_env2_*/results.jsonl"))
    )
    assert default == 0.1 and drawn != 0.1 and 0.01 <= drawn <= 1


def test_a_new_interpreter_unpickles_the_classes_as_a_loader_worker_does(plan, host, domainbed, tmp_path):
    source = MINE + "import first_neighbour\nfrom .second import TWO\nMine.SUM = first_neighbour.ONE + TWO\n"
    plan(
        {
            "my code/datasets.py": source,
            "my code/first_neighbour.py": "ONE = 1",
            "my code/second.py": "TWO = 2",
        }
    )
    script = f"import pickle; print(pickle.loads({pickle.dumps(domainbed.algorithms.Mine)!r}).SUM)"
    env = environment_with(read_experiment(tmp_path / "x.toml").include)
    (outcome,) = run_parallel([Task([sys.executable, "-c", script], tmp_path / "job", env)], [host.env])
    assert outcome.output()[-1] == "3"


def test_classes_of_neighbours_join_once_and_bases_do_not(plan, domainbed):
    from cgu_domainbed.plugin.included import is_included

    source = HEAD + "from .models import Mine\nfrom domainbed.algorithms import IRM\nclass _Aid(IRM): pass\n"
    source += "class Base(datasets.MultipleDomainDataset): pass\nclass Sites(Base): ENVIRONMENTS = ['a', 'b']"
    plan({"all.py": source, "models.py": MINE}, include=["all.py", "models.py", "all.py"])
    assert [name for name in domainbed.algorithms.ALGORITHMS if name in ("Mine", "_Aid")] == ["Mine"]
    assert domainbed.datasets.DATASETS[-1] == "Sites" and "Base" not in domainbed.datasets.DATASETS
    assert is_included(domainbed.algorithms.Mine) and not is_included(domainbed.algorithms.IRM)


def test_including_a_file_renames_no_folder(plan):
    jobs = plan({"a.py": MINE}, 'algorithms = ["ERM"]')
    assert jobs == plan({"b.py": MINE.replace("Mine", "Other")}, 'algorithms = ["ERM"]')


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.txt": MINE}, "must be a list of Python files"),
        ({"a.py": HEAD + "class Mine(\n"}, r"a\.py, line 2: SyntaxError"),
        ({"a.py": HEAD + "import no_such_package"}, r"a\.py, line 2: ModuleNotFoundError"),
        (
            {"a.py": "from . import b", "b.py": "import json\n\njson.loads('')"},
            r"b\.py, line 3: JSONDecodeError",
        ),
        ({"a.py": "raise SystemExit(2)"}, r"a\.py, line 1: SystemExit"),
        ({"a.py": "from domainbed.algorithms import ERM\nclass Mine: pass"}, "holds no algorithm or dataset"),
        ({"a.py": HEAD + "class IRM(algorithms.ERM): pass"}, "IRM is taken by domainbed.algorithms"),
        ({"a.py": HEAD + "class PACS(datasets.VLCS): pass"}, "PACS is taken by domainbed.datasets"),
        ({"a.py": HEAD + "class CGUBayes(algorithms.ERM): pass"}, "taken by cgu_domainbed"),
        ({"a.py": MINE + "First = Mine\n" + MINE}, r"Mine is taken by .*a\.py"),
        (
            {"a.py": HEAD + "class Sites(datasets.MultipleDomainDataset): pass"},
            "Sites must list.*ENVIRONMENTS",
        ),
        ({"a.py": HEAD + "class Sites(datasets.VLCS): ENVIRONMENTS = 'ab'"}, "but has 'ab'"),
        ({"a.py": MINE + "Mine.OPTIONS = {'noise': 1}"}, "must be a subclass"),
        ({"a.py": CLASSES.replace("@dataclass\n", "")}, "decorated with @dataclass"),
    ],
)
def test_mistakes_in_a_file_are_named(plan, files, message):
    with pytest.raises(InputError, match=message):
        plan(files)


def test_missing_files_and_clashes_between_files_are_named(plan, monkeypatch):
    with pytest.raises(InputError, match=r"include names .*typo\.py, which is not a file"):
        plan({}, include=["typo.py"])
    with pytest.raises(InputError, match=r"b\.py: the name Mine is taken by .*a\.py"):
        plan({"a.py": MINE, "b.py": MINE}, include=["a.py", "b.py"])
    monkeypatch.setenv("CGU_INCLUDE", "gone.py")
    with pytest.raises(InputError, match=r"CGU_INCLUDE names .*gone\.py"):
        environment_with([])


def test_which_hparams_a_row_may_set(plan):
    def row(algorithm, hparams, dataset="Debug28"):
        text = f'algorithms = ["{algorithm}"]\nhparams = {{ {hparams} }}'
        return json.loads(plan({"a.py": CLASSES + MINE}, text, dataset=dataset)[0].args["hparams"])

    assert row("Mine", "anything = 1") == {"anything": 1}
    assert row("ERM", "anything = 1", "Blobs") == {"anything": 1}
    assert row("NoisyERM", "noise = 2, image_size = 64") == {"noise": 2, "image_size": 64}
    for algorithm, hparams, message in [
        ("NoisyERM", "nois = 1", "Did you mean 'noise'"),
        ("NoisyERM", "noise = 11", "from 0 to 10"),
        ("ERM", "anything = 1", "no hyperparameter 'anything'"),
    ]:
        with pytest.raises(InputError, match=message):
            row(algorithm, hparams)

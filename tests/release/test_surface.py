"""Today's public names include the release's, which `record_surface.py` wrote to `surface.json`."""

import json

import pytest

from tests.release import record_surface as today

RELEASED = json.loads(today.SURFACE.read_text())
# No page ever showed these exports, which are for the neighbouring modules.
INTERNAL = ("cgu_domainbed.graphs.scores:", "cgu_domainbed.graphs.samplers.")
RELEASED["python"] = {key: names for key, names in RELEASED["python"].items() if not key.startswith(INTERNAL)}


def lost(released, current):
    """The entries that are gone, and the names gone from the others."""
    gone = [key for key in released if key not in current]
    return gone + [
        f"{key}: {name}" for key in released for name in released[key] if name not in current.get(key, [name])
    ]


def by_place(parameters):
    return parameters[: parameters.index("*")] if "*" in parameters else parameters


@pytest.mark.parametrize("name", [name for name in RELEASED["python"] if "." not in name.split(":")[1]])
def test_a_name_imports_and_takes_the_same_arguments(name, request):
    if name.startswith("cgu_domainbed.plugin"):
        request.getfixturevalue("domainbed")
    current = today.signatures(name)
    released = {key: names for key, names in RELEASED["python"].items() if f"{key}.".startswith(f"{name}.")}
    assert not lost({key: set(names) - {"*"} for key, names in released.items()}, current)
    for key, names in released.items():
        assert by_place(current[key])[: len(by_place(names))] == by_place(names), key


def test_the_packages_export_what_they_did():
    assert {name for name in RELEASED["python"] if "." not in name.split(":")[1]} <= set(today.public_names())


@pytest.mark.filterwarnings("ignore:.*converged")
@pytest.mark.parametrize(
    "part", ["estimator_arguments", "settings", "commands", "description_keys", "findings"]
)
def test_nothing_is_lost(part):
    assert not lost(RELEASED[part], getattr(today, part)())


def test_domainbed_knows_the_same_algorithms_and_datasets(domainbed):
    assert not lost(RELEASED["plugin"], today.plugin())
    registered = {*domainbed.algorithms.ALGORITHMS, *domainbed.datasets.DATASETS}
    assert registered >= {*RELEASED["plugin"]["algorithms"], *RELEASED["plugin"]} - {"algorithms"}


def test_a_loss_is_noticed():
    assert lost({"a": ["x", "y"], "b": ["z"]}, {"a": ["x", "new"], "c": []}) == ["b", "a: y"]

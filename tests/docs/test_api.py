"""docs/api.md is current, and says what each public function takes and returns.

The generator only parses the source, so these tests compare its entries with the imported objects.
"""

import inspect
import re
from copy import copy
from functools import reduce
from importlib import import_module

import griffe
import pytest

from cgu_domainbed.declaration import SettingGroup
from docs import generate

ENTRIES = {name: found for _, _, name, found in generate.entries()}
MODULES = {name: module for _, module, name, _ in generate.entries()}
# This package exports names for its neighbours, and not for users.
INTERNAL = {"cgu_domainbed.graphs.scores"}


def imported(name):
    return reduce(getattr, name.split("."), import_module(MODULES[name]))


def parameters(value):
    """Without the settings, which docs/settings.md lists."""
    try:
        declared = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):  # A constant, a property, or a class with a built-in constructor.
        return []
    settings = value.rules() if inspect.isclass(value) and issubclass(value, SettingGroup) else {}
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return [stars.get(p.kind, "") + p.name for p in declared if p.name not in ("self", *settings)]


def gaps(name, entry):
    """What the entry's docstring lacks, or has in excess."""
    if not entry.docstring:
        return ["no docstring"]
    if entry.is_attribute:
        return []
    lender = re.search(r"takes the arguments of `(\w+)`", entry.docstring.value)
    sections = generate.sections(ENTRIES[lender[1]] if lender else entry)
    arguments, fields = (
        [each.name for each in sections.get(kind, ())] for kind in ("parameters", "attributes")
    )
    real, documented = parameters(imported(name)), arguments or fields  # A result's fields are its arguments.
    found = [f"{each} is undocumented" for each in real if each not in documented]
    found += [f"{each} is no argument" for each in arguments if each not in real]
    if entry.is_function and str(entry.returns) != "None" and not sections.keys() & {"returns", "yields"}:
        found.append("its result is undocumented")
    return found


def test_the_page_is_current():
    assert generate.PAGE.read_text("utf-8") == generate.page(), "docs/api.md is stale. Run `make docs`."


@pytest.mark.parametrize("in_plugin", [False, True])
def test_every_parameter_and_result_is_documented(in_plugin, request):
    if in_plugin:
        request.getfixturevalue("domainbed")
    chosen = [name for name, module in MODULES.items() if (".plugin" in module) == in_plugin]
    assert chosen
    assert {name: found for name in chosen if (found := gaps(name, ENTRIES[name]))} == {}


def test_every_export_is_on_the_page():
    files = (generate.ROOT / "cgu_domainbed").rglob("*.py")
    exporting = [file for file in files if re.search("^__all__", file.read_text("utf-8"), re.MULTILINE)]
    names = (".".join(file.relative_to(generate.ROOT).with_suffix("").parts) for file in exporting)
    modules = {name.removesuffix(".__init__") for name in names}
    assert modules > INTERNAL
    assert {name for module in modules - INTERNAL for name in generate.find(module).exports} <= ENTRIES.keys()


def test_every_name_that_the_docs_import_is_on_the_page():
    pages = [generate.ROOT / "README.md", *generate.PAGE.parent.glob("*.md")]
    text = "\n".join(page.read_text("utf-8") for page in pages)
    lists = re.findall(r"^from cgu_domainbed\S* import (.*)", text, re.MULTILINE)
    assert {name for names in lists for name in names.split(", ")} <= ENTRIES.keys()


def test_the_names_of_the_samplers_are_current():
    assert tuple(re.findall(r"`(\w+)`", ENTRIES["SAMPLERS"].docstring.value)) == imported("SAMPLERS")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("    encoder:", "    module:", ["encoder is undocumented", "module is no argument"]),
        ("Returns:", "Notes:", ["its result is undocumented"]),
    ],
)
def test_a_gap_is_noticed(old, new, expected):
    entry = copy(ENTRIES["load"])
    entry.docstring = griffe.Docstring(entry.docstring.value.replace(old, new))
    assert gaps("load", entry) == expected

"""The package's imports: of its own folders, and of other packages."""

import ast
import re
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

from cgu_domainbed.errors import InputError
from cgu_domainbed.extras import require

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]


def imports():
    """Pairs of a module and a name that it imports, even lazily, as tuples of their parts."""
    for file in (ROOT / "cgu_domainbed").rglob("*.py"):
        module = file.relative_to(ROOT).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                start = module[: -node.level] if getattr(node, "level", 0) else ()
                for alias in node.names:
                    name = ".".join(filter(None, [*start, getattr(node, "module", None), alias.name]))
                    yield module, tuple(name.split("."))


def test_no_folders_import_each_other():
    graph = {}
    for module, name in imports():
        if name[0] == "cgu_domainbed":
            # Where their paths part, one child of a folder depends on another.
            depth = next((at for at in range(min(len(module), len(name))) if module[at] != name[at]), None)
            if depth:
                graph.setdefault(module[: depth + 1], set()).add(name[: depth + 1])
    assert ("cgu_domainbed", "heads") in graph["cgu_domainbed", "methods"]
    TopologicalSorter(graph).prepare()  # It raises at a cycle, and names it.


def test_the_packages_that_are_imported_are_those_that_are_declared():
    def names(requirements):
        return {re.match(r"[\w-]+", each)[0] for each in requirements}

    extras = {key: names(each) for key, each in PROJECT["optional-dependencies"].items()}
    optional = set().union(*(each for key, each in extras.items() if key not in ("dev", "domainbed")))
    modules = {name[0] for _, name in imports()} - sys.stdlib_module_names - {"cgu_domainbed", "domainbed"}
    providers = packages_distributions()
    used = {providers[module][0].lower().replace("_", "-") for module in modules}
    assert used == names(PROJECT["dependencies"]) | optional


def test_a_missing_extra_is_named_with_its_command():
    with pytest.raises(InputError, match=r"Flying needs the package py-wings.*`pip install py-wings`"):
        require("wings", "Flying", "py-wings")

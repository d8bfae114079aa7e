"""Writes `surface.json`: the names that users of the release may rely on.

This must be run at commit 4c3dfb0, and not on today's code. With that commit checked out in RELEASE:

    PYTHONPATH=RELEASE:DOMAINBED python tests/release/record_surface.py

The tests call the same functions on today's code. Each gives lists of names, by what they belong to.
"""

import argparse
import dataclasses
import inspect
import json
import re
import sys
from importlib import import_module
from pathlib import Path

import cgu_domainbed
from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.cli import COMMANDS
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.methods import METHODS
from cgu_domainbed.settings import AllSettings
from cgu_domainbed.userdata import description

SURFACE = Path(__file__).parent / "surface.json"
# What the docs and the package's metadata name, beyond the packages' exports.
DOCUMENTED = (
    "cgu_domainbed.cli:main",
    "cgu_domainbed.data.encoding:TableEncoder",
    "cgu_domainbed.errors:InputError",
    "cgu_domainbed.plugin:register",
    "cgu_domainbed.settings:AllSettings",
)


def public_names():
    root = Path(cgu_domainbed.__file__).parent
    names = set(DOCUMENTED)
    for file in root.rglob("__init__.py"):
        if re.search("^__all__", file.read_text(), re.MULTILINE):
            package = ".".join(file.parent.relative_to(root.parent).parts)
            names |= {f"{package}:{name}" for name in import_module(package).__all__}
    return sorted(names)


def parameters(function):
    """In order. A `*` stands before those that can only be given by name."""
    try:
        declared = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # A constant, or a class with a built-in constructor.
        return []
    by_place = [p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD and p.name != "self"]
    by_name = [p.name for p in declared if p.kind == p.KEYWORD_ONLY]
    return by_place + ["*"] * bool(by_name) + by_name


def signatures(name):
    """The parameters of `module:name`, and for a class those of each public member that we define."""
    module, attribute = name.split(":")
    value = getattr(import_module(module), attribute)
    found = {name: parameters(value)}
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("cgu_domainbed")]
        members = {member for base in ours for member in vars(base) if not member.startswith("_")}
        if dataclasses.is_dataclass(value):
            members -= {field.name for field in dataclasses.fields(value)}
        found |= {f"{name}.{member}": parameters(getattr(value, member)) for member in sorted(members)}
    return found


def estimator_arguments():
    return {kind.__name__: sorted(kind().get_params()) for kind in (CGUBayesClassifier, CGUBayesRegressor)}


def settings():
    choices = {name: list(rule.choices) for name, rule in AllSettings.rules().items()}
    return choices | {f"method {name}": list(kind.settings_type.rules()) for name, kind in METHODS.items()}


def commands():
    found = {}

    def visit(name, parser):
        found[name] = []
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                for word, subparser in action.choices.items():
                    visit(f"{name} {word}", subparser)
            else:
                spellings = action.option_strings or [action.dest]
                found[name] += spellings + [f"{spellings[-1]}={choice}" for choice in action.choices or ()]

    for command in COMMANDS:
        parser = argparse.ArgumentParser(add_help=False)
        import_module(f"cgu_domainbed.cli.{command}").add_arguments(parser)
        visit(f"cgu {command}", parser)
    return found


def description_keys():
    return {"keys": list(description._KEYS)}


def findings():
    """The keys after a quick fit on a table with a shortcut."""
    data = simulate_table(0, ((2.5, 1.0, 0.2),), rows=700, n_noise=1)
    small = {"steps": 200, "n_graphs": 3, "head_width": 8, "head_steps": 50, "sampler_effort": 0.1}
    found = {}
    for method in ("CGUBayes", "CGUBayesPlusPlus", "CMBRL"):
        own = {"steps": 200, "head_width": 8, "head_steps": 50} if method == "CMBRL" else small
        model = CGUBayesClassifier(method=method, random_state=0, verbose=False, **own)
        model.fit(data.x, data.y, domains=data.domain)
        if not (axes := model.findings_["axes"]):
            raise AssertionError(f"{method} found no axis on a table with a plain shortcut.")
        found[method] = sorted(model.findings_)
        found[f"{method} axes"] = sorted(set.intersection(*map(set, axes)))
    return found


def plugin():
    """Each algorithm, and each dataset's own hparams. DomainBed must be importable."""
    from cgu_domainbed.plugin.algorithms import ALGORITHMS
    from cgu_domainbed.plugin.datasets import DATASETS

    return {"algorithms": list(ALGORITHMS)} | {kind.__name__: list(kind.OPTIONS.rules()) for kind in DATASETS}


def main():
    print("Recording", cgu_domainbed.__file__)
    sys.modules["outdated"] = None  # Else wilds looks for updates.
    surface = {"python": {key: value for name in public_names() for key, value in signatures(name).items()}}
    for part in (estimator_arguments, settings, commands, description_keys, findings, plugin):
        surface[part.__name__] = part()
    sections = (
        f' "{part}": {{\n' + ",\n".join(f'  "{key}": {json.dumps(names)}' for key, names in entries.items())
        for part, entries in surface.items()
    )
    SURFACE.write_text("{\n" + "\n },\n".join(sections) + "\n }\n}\n")


if __name__ == "__main__":
    main()

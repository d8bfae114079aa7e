"""Writes docs/api.md from the docstrings. `make docs` runs it.

griffe parses the source and imports none of it, so the page needs no DomainBed.
"""

import re
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "api.md"
EXPORTS = "*"  # What is left of the module's `__all__`.
# The page's parts, and the names that each takes from each module. "Class.method" shows no other method,
# and "Class." shows none.
CONTENTS = {
    "Estimators": {
        "cgu_domainbed": "CGUBayesClassifier CGUBayesRegressor load",
        "cgu_domainbed.estimators": "CGUBayesEstimator Uncertainty",
        "cgu_domainbed.heads.uncertainty": "Prediction",
    },
    "Comparing models": {"cgu_domainbed": f"compare {EXPORTS}"},
    "Graphs": {"cgu_domainbed.graphs": f"sample_dags infer_posterior Posterior blanket_roles {EXPORTS}"},
    "Reading data": {
        "cgu_domainbed.data.tables": f"read_table stream_table table_columns TableFormat {EXPORTS}",
        "cgu_domainbed.data.encoding": EXPORTS,
        "cgu_domainbed.userdata": f"read_for_model {EXPORTS}",
    },
    "Errors and warnings": {"cgu_domainbed.errors": "InputError", "cgu_domainbed.estimators": EXPORTS},
    "Declaring settings": {
        "cgu_domainbed.declaration": "setting SettingGroup",
        "cgu_domainbed.settings": "Settings AllSettings",
    },
    "DomainBed": {
        "cgu_domainbed.plugin": "register",
        "cgu_domainbed.plugin.datasets.base": "PluginDataset",
        "cgu_domainbed.plugin.algorithms": "LearnerAlgorithm",
        "cgu_domainbed.plugin.borrowing": "open_job",
        "cgu_domainbed.cli": "main",
    },
    "Replacing a stage": {
        "cgu_domainbed.methods.staged": "StagedLearner.finish StagedLearner.judge_stability "
        "StagedLearner.find_blankets StagedLearner.fit_heads",
        "cgu_domainbed.methods": "CGUBayesLearner. CMBRLLearner.",
        "cgu_domainbed.methods.blankets": "Blankets",
    },
}
OPENING = """\
# API reference

<!-- Written by `make docs` from the docstrings. Edit those, and not this page. -->

In a shape, n is the number of rows and d the number of columns. Python's `help` has the whole docstrings."""


@cache
def package() -> griffe.Module:
    return griffe.load(
        "cgu_domainbed", search_paths=[ROOT], docstring_parser="google", allow_inspection=False
    )


def find(path: str) -> griffe.Object:
    """The definition, wherever it was imported from."""
    found = package().modules_collection[path]
    return found.final_target if found.is_alias else found


def entries() -> Iterator[tuple[str, str, str, griffe.Object]]:
    """Everything on the page in its order: its part, module, name and definition."""
    shown = set()
    for title, modules in CONTENTS.items():
        for module, text in modules.items():
            listed = text.replace(EXPORTS, " ".join(find(module).exports or ()))
            for name in (word.split(".")[0] for word in listed.split()):
                if (found := find(f"{module}.{name}")).path in shown:
                    continue
                shown.add(found.path)
                yield title, module, name, found
                only = re.findall(rf"\b{name}\.(\w*)", listed)
                for key, member in found.members.items() if found.is_class else ():
                    is_method = member.is_function or "property" in member.labels
                    if key in only or (is_method and not only and not key.startswith("_")):
                        yield title, module, f"{name}.{key}", member


def sections(found: griffe.Object) -> dict[str, list]:
    """A docstring's sections by kind, such as `parameters`, without its prose."""
    parsed = found.docstring.parse(
        "google", warnings=False, returns_named_value=False, returns_multiple_items=False
    )
    return {section.kind.value: section.value for section in parsed if section.kind.value != "text"}


def signature(found: griffe.Object) -> str:
    """Without types. A class lists the arguments that its docstring has, which leaves out the settings."""
    if found.is_class:
        names = [each.name for each in sections(found).get("parameters", ())]
        return f"({', '.join(names)})" if names else ""
    if not found.is_function:
        return ""
    stars = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
    shown: list[str] = []
    for each in (each for each in found.parameters if each.name not in ("self", "cls")):
        if each.kind is griffe.ParameterKind.keyword_only and not any(s.startswith("*") for s in shown):
            shown.append("*")
        default = f"={each.default}" if each.default and each.kind not in stars else ""
        shown.append(stars.get(each.kind, "") + each.name + default)
    return f"({', '.join(shown)})"


def item(name: str, found: griffe.Object) -> Iterator[str]:
    """A list item with the summary and the result, and one below it for each argument and field."""
    indent, parts = "  " * name.count("."), sections(found)
    results = [
        f"**Returns:** {each.description}" for kind in ("returns", "yields") for each in parts.get(kind, ())
    ]
    summary = found.docstring.value.split("\n\n")[0]
    yield _wrapped(f"**`{name.split('.')[-1]}{signature(found)}`** {' '.join([summary, *results])}", indent)
    for field in (*parts.get("parameters", ()), *parts.get("attributes", ())):
        yield _wrapped(f"`{field.name}`: {field.description}", indent + "  ")


def _wrapped(text: str, indent: str) -> str:
    linked = re.sub(r"docs/([\w-]+\.md)(#[\w-]*\w)?", r"[\1](\1\2)", " ".join(text.split()))
    indents = {"initial_indent": f"{indent}- ", "subsequent_indent": f"{indent}  "}
    return textwrap.fill(linked, 120, break_long_words=False, break_on_hyphens=False, **indents)


def page() -> str:
    lines, place = [OPENING], ("", "")
    for title, module, name, found in entries():
        lines += [f"\n## {title}"] * (title != place[0])
        lines += [f"\nFrom `{module}`:\n"] * ((title, module) != place)
        lines += item(name, found)
        place = title, module
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")

"""Writes docs/api.md from the docstrings. `make docs` runs it.

It parses the source and imports none of it, so the page depends on no library's version, and needs no
DomainBed. Docstrings are in Google's style: prose, then sections such as `Args:` and `Returns:`.
"""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import resolve_name
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "api.md"
WIDTH = 120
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
    "DomainBed and the command line": {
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
TABLES = {"Args": "Argument", "Attributes": "Attribute", "Raises": "Raises", "Warns": "Warns"}
OPENING = """\
# API reference

<!-- Written by `make docs` from the docstrings. Edit those, and not this page. -->

This page says what each public function and class takes and returns. For examples, start with
[Estimators](estimators.md), [Graph samplers](samplers.md) or [Extending](extending.md). Words such as *head*,
*latent* and *cut* are defined in [the method's terms](method.md#terms). In a shape, n is the number of rows
and d the number of columns."""


@dataclass(frozen=True)
class Entry:
    """One documented thing. The name of a class's member has a dot."""

    module: str
    name: str
    node: ast.stmt
    docstring: str

    @property
    def is_property(self) -> bool:
        return "property" in map(ast.unparse, getattr(self.node, "decorator_list", ()))

    @property
    def prose(self) -> str:
        return re.split(r"\n\n\w+:\n", self.docstring)[0]

    @property
    def sections(self) -> dict[str, str]:
        found = re.findall(r"^(\w+):\n((?:    .*\n?)+)", self.docstring, re.MULTILINE)
        return {title: textwrap.dedent(text) for title, text in found}

    def items(self, title: str) -> dict[str, str]:
        """A section's `name: meaning` entries."""
        found = re.findall(r"^(\S+): (.*(?:\n .*)*)", self.sections.get(title, ""), re.MULTILINE)
        return {name: " ".join(meaning.split()) for name, meaning in found}


def source_of(module: str) -> Path:
    path = ROOT.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


@cache
def parsed(module: str) -> ast.Module:
    return ast.parse(source_of(module).read_text("utf-8"))


def definition(module: str, name: str) -> tuple[ast.stmt, str]:
    """The statement that defines a module's name, wherever it was imported from, and its docstring."""
    for node, after in pairwise([*parsed(module).body, None]):
        if getattr(node, "name", None) == name:
            return node, ast.get_docstring(node) or ""
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return node, inspect.cleandoc(after.value.value) if isinstance(after, ast.Expr) else ""
    package = ".".join(source_of(module).parent.relative_to(ROOT).parts)
    for node in ast.walk(parsed(module)):
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return definition(resolve_name("." * node.level + node.module, package), name)
    raise LookupError(f"{module} has no {name}. Correct CONTENTS in docs/generate.py.")


def exports(module: str) -> list[str]:
    return ast.literal_eval(definition(module, "__all__")[0].value)


def entries() -> Iterator[tuple[str, Entry]]:
    """Everything on the page in its order, each with the title of its part."""
    shown = set()
    for title, modules in CONTENTS.items():
        for module, text in modules.items():
            listed = text.replace(EXPORTS, " ".join(exports(module))) if EXPORTS in text else text
            for name in (word.split(".")[0] for word in listed.split()):
                node, docstring = definition(module, name)
                if node in shown:
                    continue
                shown.add(node)
                yield title, Entry(module, name, node, docstring)
                only = re.findall(rf"\b{name}\.(\w*)", listed)
                for member in _methods(node):
                    if member.name in only or not (only or member.name.startswith("_")):
                        about = ast.get_docstring(member) or ""
                        yield title, Entry(module, f"{name}.{member.name}", member, about)


def _methods(node: ast.stmt) -> list[ast.FunctionDef]:
    body = node.body if isinstance(node, ast.ClassDef) else []
    return [member for member in body if isinstance(member, ast.FunctionDef)]


def parameters(entry: Entry) -> list[str] | None:
    """As they are declared, without their types; None for what a user does not call."""
    node = entry.node
    if isinstance(node, ast.ClassDef):
        if "Args" not in entry.sections:
            return None
        node = next((member for member in _methods(node) if member.name == "__init__"), node)
    if isinstance(node, ast.ClassDef):  # A dataclass, or a class that inherits its constructor.
        fields = [member for member in node.body if isinstance(member, ast.AnnAssign)]
        declared = {field.target.id: _declared(field.target.id, field.value) for field in fields}
        is_by_name = any("kw_only=True" in ast.unparse(decorator) for decorator in node.decorator_list)
        return ["*"] * is_by_name + [declared.get(name, name) for name in entry.items("Args")]
    if not isinstance(node, ast.FunctionDef) or entry.is_property:
        return None
    args = node.args
    defaults = [None] * (len(args.args) - len(args.defaults)) + args.defaults
    by_place = list(map(_declared, (arg.arg for arg in args.args), defaults))
    by_name = list(map(_declared, (arg.arg for arg in args.kwonlyargs), args.kw_defaults))
    star = [f"*{args.vararg.arg}"] if args.vararg else ["*"] * bool(by_name)
    rest = [f"**{args.kwarg.arg}"] if args.kwarg else []
    return [name for name in by_place if name not in ("self", "cls")] + star + by_name + rest


def _declared(name: str, default: ast.expr | None) -> str:
    if default is None:
        return name
    return f"{name}={ast.unparse(default) if isinstance(default, ast.Constant | ast.Tuple) else '...'}"


def _wrapped(text: str, indent: str = "") -> str:
    options = {"subsequent_indent": indent, "break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(" ".join(text.split()), WIDTH, **options)


def _linked(text: str) -> str:
    return re.sub(r"docs/([\w-]+\.md)(#[\w-]*\w)?", r"[\1](\1\2)", text)


def blocks(entry: Entry) -> Iterator[str]:
    """An entry's heading, signature, paragraphs and tables."""
    is_member, declared = "." in entry.name, parameters(entry)
    yield f"{'####' if is_member else '###'} {entry.name}"
    code = [] if is_member else [f"from {entry.module} import {entry.name}"]
    if declared is not None:
        code.append(_wrapped(f"{entry.name.split('.')[-1]}({', '.join(declared)})", "    "))
    if code:
        yield "\n".join(["```text", *code, "```"])
    yield from map(_wrapped, _linked(entry.prose).split("\n\n"))
    for title, text in entry.sections.items():
        if title in TABLES:
            meanings = {name: _linked(text).replace("|", r"\|") for name, text in entry.items(title).items()}
            rows = [f"| `{name}` | {meaning} |" for name, meaning in meanings.items()]
            about = "Meaning" if title in ("Args", "Attributes") else "When"
            yield "\n".join([f"| {TABLES[title]} | {about} |", "|---|---|", *rows])
        else:
            yield _wrapped(f"**{title}:** {_linked(text)}")


def page() -> str:
    parts: dict[str, list[Entry]] = {}
    for title, entry in entries():
        parts.setdefault(title, []).append(entry)
    index, body = ["| Part | Names |", "|---|---|"], []
    for title, members in parts.items():
        links = [f"[`{entry.name}`](#{entry.name.lower()})" for entry in members if "." not in entry.name]
        index.append(f"| {title} | {', '.join(links)} |")
        body += [f"## {title}", *(block for entry in members for block in blocks(entry))]
    return "\n\n".join([OPENING, "\n".join(index), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8", newline="\n")

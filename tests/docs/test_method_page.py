"""The method's pages against the code that they name."""

import pkgutil
import re
from pathlib import Path

import pytest

from cgu_domainbed.settings import JointSettings, Settings

DOCS = Path(__file__).parents[2] / "docs"


def table(page, heading):
    """The cells of the table directly under a heading, without its header."""
    section = (DOCS / page).read_text("utf-8").split(f"# {heading}\n")[1].split("\n#")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in re.split(r"(?<!\\)\|", line)[1:-1]] for line in lines[2:]]


@pytest.mark.parametrize("paper", ["CGU-Bayes", "CMBRL"])
def test_every_function_in_the_map_of_equations_exists(paper):
    rows = table("method.md", paper)
    assert rows
    for equations, _, code in rows:
        names = re.findall(r"`([^`]+)`", code)
        assert names or code.startswith("Not"), f"{equations} needs a function, or a word that it has none."
        for name in names:
            assert callable(pkgutil.resolve_name(f"cgu_domainbed.{name}")), name


@pytest.mark.parametrize(("paper", "last"), [("CGU-Bayes", 32), ("CMBRL", 9)])
def test_the_map_lists_every_equation_once(paper, last):
    numbers = []
    for equations, *_ in table("method.md", paper):
        if equations[0].isdigit():
            for first, end in re.findall(r"(\d+)(?:–(\d+))?", equations):
                numbers += range(int(first), int(end or first) + 1)
    assert sorted(numbers) == list(range(1, last + 1))


@pytest.mark.parametrize(
    ("page", "heading", "settings", "elsewhere"),
    [
        ("method.md", "Departures from the papers", Settings, set()),
        ("method.md", "Departures from its paper", JointSettings, {"head_loss"}),
    ],
)
def test_every_setting_that_follows_the_recipe_is_listed_as_a_departure(page, heading, settings, elsewhere):
    rules = settings.rules()
    listed = dict(row[0].strip("`").partition("=")[::2] for row in table(page, heading))
    assert {name for name, rule in rules.items() if rule.by_recipe} - elsewhere <= set(listed) <= set(rules)
    for name, shown in listed.items():
        if shown and rules[name].by_recipe:
            assert rules[name].kind(shown.strip('"')) == rules[name].by_recipe["robust"], name

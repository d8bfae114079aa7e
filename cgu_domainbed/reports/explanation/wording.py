"""The templates, and the filters by which they list names and show numbers."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from cgu_domainbed.reports.phrases import counted, listed
from cgu_domainbed.userdata.measures import Measure

Facts = dict[str, Any]
"""What a section's template is told. A figure's key is the stem of its PDF file."""


def quoted(names: Iterable[str], most: int = 6) -> str:
    return listed((f"“{name}”" for name in names), most)


def apportioned(shares: Mapping[str, float]) -> str:
    return listed((f"“{name}” ({share:.0%})" for name, share in shares.items()), 12)


def number(value: float | None, style: str = ",.0f") -> str:
    return "—" if value is None or pd.isna(value) else Measure("", style).shown(value)


def plain(html: str) -> list[str]:
    """The text of each paragraph, for a terminal."""
    return [text for part in html.split("<p>") if (text := TEMPLATES.call_filter("striptags", part))]


TEMPLATES = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
TEMPLATES.filters |= {each.__name__: each for each in (listed, quoted, apportioned, counted, number)}
TEMPLATES.filters["shell"] = shlex.join

"""Reading a page as its reader does."""

import html
import re
from dataclasses import dataclass

from cgu_domainbed.reports.explanation.page import explain
from cgu_domainbed.reports.explanation.sources import split_examples
from cgu_domainbed.userdata import Examples


@dataclass
class Table:
    headings: list[str]
    rows: list[list[str]]
    is_folded: bool


def page_of(model, *data, **options):
    """On the data that the model was fitted on, with any further sites."""
    return explain(model, split_examples(model, Examples(*data), is_own=True), **options)


def text_of(markup):
    return " ".join(html.unescape(re.sub(r"(?s)<small>.*?</small>|<.*?>", "", markup)).split())


def words(page):
    return text_of(page.html.split("</style>")[1])


def steps(page):
    return [text_of(step) for step in re.search(r"(?s)<ol>(.*)</ol>", page.html)[1].split("<li>")[1:]]


def tables(page, heading):
    """Those that have a column of this heading."""
    found = []
    for summary, table in re.findall(r"(?s)(</summary>\s*)?<table>(.*?)</table>", page.html):
        cells = (re.findall(r"(?s)<t[dh].*?</t[dh]>", row) for row in table.split("<tr>")[1:])
        headings, *rows = ([text_of(cell) for cell in row] for row in cells)
        found += [Table(headings, rows, bool(summary))] * (heading in headings)
    return found


def measures(page):
    """The table on trust: each measure's value in each group of rows. Of two like labels, the last counts."""
    return {label: values for label, *values in tables(page, "")[0].rows}

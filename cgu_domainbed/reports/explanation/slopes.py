"""The slopes in `findings_`, as tables: the judge's suspects, and what an adaptation learnt."""

import numpy as np
import pandas as pd

from cgu_domainbed.reports.explanation.subject import Subject
from cgu_domainbed.reports.explanation.wording import Facts
from cgu_domainbed.reports.phrases import listed

MOST_LINKS = 12
MOST_SITES = 8  # That get a column each.


def slope_facts(subject: Subject) -> Facts:
    names = np.array(subject.structure.names if subject.structure else [])
    suspects, adaptation = subject.findings.get("suspects", []), subject.findings.get("adaptation", {})
    index = [
        ", ".join(names[each["latents"]]) if each["column"] is None else subject.columns[each["latents"][0]]
        for each in suspects
    ]
    slopes = _narrowed(pd.DataFrame([each["slopes"] for each in suspects], index, subject.domains, float))
    table = pd.DataFrame(suspects, index).assign(slopes=slopes.to_numpy().tolist())
    facts: Facts = {"suspects": table, "sites": [f"Slope: {site}" for site in slopes]}
    facts["classes"] = dict(zip(subject.outputs, adaptation.get("class_frequencies", []), strict=False))
    if "gains" in adaptation:
        views = pd.DataFrame(subject.findings["views"])
        views.index = [listed(names[cut]) or "Nothing" for cut in views["cut"]]
        facts["views"] = views.assign(weight=adaptation.get("weights", views["support"]))
        facts["gains"] = pd.DataFrame({"gain": adaptation["gains"]})
    if "slopes" in adaptation:
        facts["by_site"] = _links(subject, names[adaptation["latents"]])
    return facts


def _links(subject: Subject, shortcuts: np.ndarray) -> pd.DataFrame:
    """The strongest links of a shortcut to an output, at the new site and wherever they were measured."""
    adaptation, trained = subject.findings["adaptation"], subject.findings.get("links", {})
    measured = trained["slopes"] if trained.get("latents") == adaptation["latents"] else []
    known = {site: slopes for site, slopes in zip(subject.domains, measured, strict=False) if slopes}
    values, outputs = np.array([*known.values(), adaptation["slopes"]]), subject.outputs
    if subject.is_discrete and len(outputs) == 2:
        values, outputs = np.diff(values), [f"{outputs[1]} against {outputs[0]}"]
    index = [f"{shortcut}: {output}" for shortcut in shortcuts for output in outputs]
    links = pd.DataFrame(values.reshape(len(values), -1).T, index)
    links = links.iloc[np.argsort(-np.abs(values).max(0).ravel(), kind="stable")[:MOST_LINKS]]
    new = links.pop(len(known)).rename("New site")
    return pd.concat([_narrowed(links.set_axis(list(known), axis=1)), new], axis=1)


def _narrowed(slopes: pd.DataFrame) -> pd.DataFrame:
    """Of many sites, only the extremes."""
    if slopes.shape[1] <= MOST_SITES:
        return slopes
    return pd.DataFrame({"least": slopes.min(axis=1), "greatest": slopes.max(axis=1)})

"""The page on an adapted model, and on the suspects."""

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.reports.explanation.page import explain
from tests.explanation.pages import measures, page_of, tables, words

QUICK = {"head_steps": 150, "sampler_effort": 0.05, "verbose": False, "random_state": 0}
SHORTCUTS = ((2.0, 0.5, -2.0), (0.3, 1.5, -1.0))
pytestmark = pytest.mark.filterwarnings("ignore:.*converged")


def rows(gains, seed=0):
    """Three causes, and a sensor of the target with this gain at each site."""
    rng, site = np.random.default_rng(seed), np.arange(1000 * len(gains)) % len(gains)
    x = pd.DataFrame(rng.normal(size=(len(site), 4)), columns=[*"abc", "sensor"])
    y = (x[["a", "b", "c"]] @ [0.5, 0.45, 0.4] + 0.6 * rng.normal(size=len(site))).to_numpy()
    return x.assign(sensor=0.5 * x["sensor"] + np.array(gains)[site] * y), y, site


def fitted(gains=(1, 1, 1)):
    return CGUBayesRegressor(**QUICK).fit(*rows(gains))


def test_the_page_shows_the_reversal_and_scores_training_rows_as_fitted():
    data = simulate_table(0, SHORTCUTS, rows=1500, n_causes=3, n_noise=0)
    x, y, new = pd.DataFrame(data.x, columns=list("abcst")), data.y, data.domain == 2
    model = CGUBayesClassifier(method="CGUBayes", n_graphs=3, **QUICK).fit(
        x[~new], y[~new], data.domain[~new]
    )
    adapted = model.adapt(x[new])
    page = page_of(adapted, x, y, data.domain)
    (table,) = tables(page, "Shortcut")
    assert table.headings[1:] == ["0", "1", "New site"]
    links = {row[0].split(":")[0]: np.array(row[1:], float) for row in table.rows}
    for name, strengths in zip("st", SHORTCUTS, strict=True):
        assert links[name] / links[name][2] == pytest.approx(np.divide(strengths, strengths[2]), abs=0.3)
    accuracies = model.score(x[~new], y[~new]), adapted.score(x[new], y[new])
    for error, accuracy in zip(measures(page)["Error"], accuracies, strict=True):
        assert float(error.rstrip("%")) == pytest.approx(100 * (1 - accuracy), abs=0.06)


def test_the_page_ranks_the_suspects_and_shows_what_a_site_changed():
    (table,) = tables(explain(fitted((0.3, 1, 2)), []), "Suspect")
    assert table.headings[4:] == ["Slope: 0", "Slope: 1", "Slope: 2"]
    assert table.rows[0][0] == "sensor" and len(table.rows) == 4
    assert sorted(table.rows[0][4:]) == table.rows[0][4:]

    page = explain(fitted().adapt(rows([-1], seed=1)[0]), [])
    (weights,), (gains,) = tables(page, "Weight there"), tables(page, "Gain")
    assert ["sensor", "0%", "100%"] in weights.rows and ["Nothing", "100%", "0%"] in weights.rows
    assert float(dict(gains.rows)["sensor"]) < -0.8
    assert "does without: 'sensor'" in words(page)

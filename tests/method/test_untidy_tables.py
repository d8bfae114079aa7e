"""Whatever a table holds, the judge reaches an outcome that the model obeys."""

import json

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed import CGUBayesClassifier, CGUBayesRegressor
from cgu_domainbed.data.simulated.tables import simulate_table

EXTRAS = {
    "copy": lambda frame, y, domain: frame["x2"],
    "constant": lambda frame, y, domain: 1.0,
    "site": lambda frame, y, domain: domain.astype(str),
    "leak": lambda frame, y, domain: y,
    "flag": lambda frame, y, domain: np.arange(len(y)) == 3,
    "gaps": lambda frame, y, domain: frame["x0"].where(domain > 0),
    "grade": lambda frame, y, domain: pd.qcut(frame["x2"], 3, labels=list("abc"), duplicates="raise"),
}


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(10, 22))
def test_the_outcome_is_finite_and_obeyed(seed):
    rng = np.random.default_rng(seed)
    classes, n_domains = [None, 2, 4][seed % 3], int(rng.integers(2, 6))
    strengths = rng.uniform(-1, 3, (1, n_domains))
    options = {"n_causes": 2, "n_noise": int(rng.integers(3)), "mixed": rng.random() < 0.4}
    table = simulate_table(seed, strengths, n_domains=n_domains, rows=400, n_classes=classes, **options)
    kept = np.arange(len(table.y)) % 400 < rng.choice([1, 3, 30, 400, 400, 400], n_domains)[table.domain]
    kept[:50] = True
    frame, y, domain = pd.DataFrame(table.x[kept]).add_prefix("x"), table.y[kept], table.domain[kept]
    frame = frame.assign(
        **{name: make(frame, y, domain) for name, make in EXTRAS.items() if rng.random() < 0.3}
    )
    causes = ["x0", "x1"][: rng.integers(3)]
    if not classes and rng.random() < 0.5:
        y = np.column_stack([y, rng.choice([0.0, 1.0]) * frame["x1"]])

    kind = CGUBayesClassifier if classes else CGUBayesRegressor
    model = kind(method="CMBRL", steps=3, head_steps=2, causes=causes, random_state=seed, verbose=False)
    findings = model.fit(frame, y, domains=domain).findings_
    json.dumps(findings, allow_nan=False)
    assert (findings["outcome"] == "cut") == model.cuts_.to_numpy().any()
    assert model.blankets_[causes].to_numpy().all()
    assert np.isfinite(model.uncertainty(frame).total).all()

"""The sentence, from scores that are written out by hand."""

import numpy as np
import pandas as pd
import pytest

from cgu_domainbed.userdata.comparison.advice import Standings

POOR = [0.5, 0.5, 0.5, 0.5]


def advice(measure="accuracy", **given):
    models = {"constant": POOR, "linear": POOR, "boosting": POOR, "CGUBayes": POOR, "no cut": POOR}
    models |= {name.replace("_", " "): values for name, values in given.items()}
    records = [
        {"site": site, "target": "y", "model": model, measure: values[site]}
        for site in range(min(map(len, models.values())))
        for model, values in models.items()
    ]
    return Standings(pd.DataFrame(records), measure, "CGUBayes", [1.0]).advice()


def test_a_clear_lead_is_not_hidden_by_our_other_variant_or_beaten_by_the_adapted_one():
    ours, linear = [0.8, 0.81, 0.82, 0.83], [0.7, 0.7, 0.72, 0.72]
    assert advice(CGUBayes=ours, no_cut=ours, linear=linear, adapted=[1] * 4) == (
        "CGUBayes",
        "Use CGUBayes: its mean accuracy on held-out sites is 81.5% against 71.0% for the linear model, and "
        "its worst is 80.0% against 70.0%.",
    )


def test_a_lead_within_noise_offers_both_unless_the_worst_site_bears_it_out():
    said = advice(CGUBayes=[0.9, 0.79, 0.85, 0.8], linear=[0.8, 0.8, 0.8, 0.82])[1]
    assert (
        said.startswith("Use CGUBayes, or else the linear model") and "within noise (ahead at 2 of 4" in said
    )
    said = advice(CGUBayes=[0.8, 0.8, 0.8, 0.8], linear=[0.9, 0.9, 0.9, 0.3])[1]
    assert said.startswith("Use CGUBayes: ") and "within noise (ahead at 1 of 4" in said


def test_a_much_better_worst_site_outweighs_a_doubtful_lead_but_a_slightly_better_does_not():
    assert advice(CGUBayes=[0.88, 0.88, 0.9, 0.9], linear=[0.97, 0.97, 0.97, 0.73]) == (
        "CGUBayes",
        "Use CGUBayes, for its worst site: its mean accuracy on held-out sites is 89.0% against 91.0% for "
        "the linear model, a gap that is within noise (ahead at 1 of 4 sites), and its worst is 88.0% "
        "against 73.0%.",
    )
    assert advice(CGUBayes=[0.8] * 4, linear=[0.97, 0.97, 0.97, 0.73])[0] == "linear"


def test_lower_errors_win_and_the_setting_is_named():
    best, said = advice("rmse", no_cut=[0.2, 0.21, 0.2, 0.22], CGUBayes=[0.9] * 4)
    assert best == "no cut" and said.startswith("Use CGUBayes without the cut (cut=none)")
    assert "worst is 0.2200" in said


@pytest.mark.parametrize(
    ("given", "best", "words"),
    [
        ({"linear": [0.4] * 4}, None, "none beats a constant"),
        ({"linear": [0.9, 0.3, 0.6, 0.5]}, None, "Do not rely on any"),
        ({"linear": [1] * 4, "CGUBayes": [1] * 4}, "linear", "for CGUBayes, a tie"),
        ({"boosting": [0.9, 0.9]}, "boosting", "so few sites cannot tell from noise"),
        (
            {"linear": [0.9, 0.3, 0.6, 0.5], "boosting": [0.8, 0.2, 0.5, 0.6]},
            "linear",
            "a constant is within noise",
        ),
        ({"linear": [np.nan] * 4}, None, "undefined at every site"),
    ],
)
def test_doubt_is_stated(given, best, words):
    found, said = advice(**given)
    assert found == best and words in said

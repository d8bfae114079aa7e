"""What the user says of columns and recipes, in `cgu fit`."""

import pytest

from cgu_domainbed import load

FIT = "fit patients.csv --target outcome --domain site --ignore balance --method CMBRL --out model"


def test_causes_and_shortcuts_reach_the_model(cgu, patients):
    said = cgu(f"{FIT} --causes dose_mg,pressure --shortcuts SEX")
    assert "not on evidence, and left out of the tests: “sex”." in said
    assert "Kept on your word, whatever the evidence: “Dose mg” and “pressure”." in said
    assert "Cut:" not in said
    problem = load("model").learner_.problem
    assert (problem.causes, problem.shortcuts) == (("Dose mg", "pressure"), ("sex",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--causes presure", "Did you mean 'pressure'"),
        ("--causes outcome", "is in `target`"),
        ("--shortcuts site", "is in `domain`"),
        ("--shortcuts balance", "is in `ignore`"),
        ("--shortcuts id", "is left out"),
        ("--causes sex --shortcuts sex", "is in `causes` and is in `shortcuts`"),
    ],
)
def test_a_column_that_is_no_input_is_refused(cgu, patients, options, message):
    assert message in cgu(f"{FIT} {options}", status=1)


def test_images_have_no_columns(cgu, scans):
    assert "images have none" in cgu("fit scans --out model --shortcuts shade", status=1)


def test_a_wild_cell_is_named_by_its_line(cgu, patients):
    patients.loc[5, "pressure"] = 999
    patients.to_csv("patients.csv", index=False)
    assert "'pressure' has 1 cell, 999 (patients.csv, line 7)" in cgu(FIT)


def test_the_papers_recipe_has_no_supervision_on_images(cgu, scans):
    cgu("fit scans --out model --method CMBRL --image-size 36 --set recipe=paper n_latents=2")
    settings = load("model").learner_.settings
    assert (settings.encoder, settings.supervision) == ("conv", 0)

"""One fit gives the model without the cut too, exactly as a fit of its own would."""

import torch

from cgu_domainbed import CGUBayesClassifier
from cgu_domainbed.methods.uncut import also_uncut


def fit(shortcut, **settings):
    model = CGUBayesClassifier(random_state=0, verbose=False, **settings)
    return model.fit(shortcut.iloc[:, :4], shortcut["outcome"], shortcut["site"]).learner_


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_both_models_equal_separate_fits(shortcut, quick):
    settings = {"method": "CGUBayesPlusPlus", "shortcuts": "noise"}
    with also_uncut() as twins:
        learner = fit(shortcut, **quick, **settings)
    assert learner.cuts[:, 2].all() and not twins[0].cuts[:, 2].any()
    assert_same(learner, fit(shortcut, **quick, **settings))
    assert_same(twins[0], fit(shortcut, **quick, **settings, cut="none"))


def test_a_model_that_cuts_nothing_is_its_own_twin(shortcut, quick):
    with also_uncut() as twins:
        learner = fit(shortcut.assign(marker=0.0), **quick)
    assert twins == [learner]

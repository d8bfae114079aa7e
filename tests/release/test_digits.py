"""The headline result in small: on real digits, the colour shortcut is found and cut."""

import numpy as np
import pytest

from cgu_domainbed import CGUBayesClassifier
from cgu_domainbed.demo import demo_data


@pytest.mark.filterwarnings("ignore:.*converged")
def test_colour_is_cut():
    data = demo_data(seed=0)
    x, y = (np.concatenate(parts) for parts in zip(*data.training, strict=True))
    domains = np.repeat([0, 1], [len(labels) for _, labels in data.training])
    small = {"steps": 900, "encoder_width": 128, "n_graphs": 3, "head_steps": 250, "sampler_effort": 0.2}
    model = CGUBayesClassifier(random_state=0, verbose=False, **small).fit(x, y, domains=domains)
    # Colour alone scores 0.1 where it is reversed, and the noisy labels allow 0.75.
    assert model.score(*data.tests["held_out"]) > 0.58
    assert model.findings_["axes"]

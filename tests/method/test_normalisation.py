"""A backbone gets images by its own mean and standard deviation, whichever way they come."""

import json

import numpy as np
import pytest
import timm
import torch

from cgu_domainbed import CGUBayesClassifier, load
from cgu_domainbed.encoders.backbones import Backbone
from cgu_domainbed.errors import InputError
from cgu_domainbed.formats import read_description
from cgu_domainbed.reports.explanation.pixels import as_rgb

NAME = "test_resnet"  # Its mean and its standard deviation are 0.5, far from ImageNet's.
PIXELS = np.random.default_rng(0).integers(40, 200, size=(24, 3, 8, 8), dtype=np.uint8)
NORMALISED = ((PIXELS / 255 - 0.5) / 0.5).astype(np.float32)
IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
STAGED = {"method": "CMBRL", "head_steps": 3, "n_latents": 2, "align": False, "cut": "none"}
# Without the gate's offset and the noise, the trunk reads the images themselves.
JOINT = {"method": "CMBRLJoint", "recipe": "paper", "inference": "encoder"}
pytestmark = pytest.mark.filterwarnings("ignore::cgu_domainbed.estimators.UndecidedWarning")


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    weights = tmp_path_factory.mktemp("backbone") / "weights.pth"
    torch.save(timm.create_model(NAME).state_dict(), weights)
    shared = {"encoder": "backbone", "backbone": NAME, "backbone_weights": str(weights), "steps": 3}
    shared |= {"batch_size": 2, "encoder_width": 4, "random_state": 0, "verbose": False, "device": "cpu"}

    def fitted(x, settings):
        return CGUBayesClassifier(**shared, **settings).fit(x, np.arange(24) % 2, np.arange(24) // 12)

    return fitted


@pytest.fixture
def seen(monkeypatch):
    """The batches that reach a backbone."""
    batches, forward = [], Backbone.forward

    def noting(backbone, images):
        batches.append(images.detach().numpy())
        return forward(backbone, images)

    monkeypatch.setattr(Backbone, "forward", noting)
    return batches


@pytest.mark.parametrize("settings", [STAGED, JOINT], ids=["staged", "joint"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("images", [PIXELS, NORMALISED], ids=["uint8", "float"])
def test_training_and_prediction_use_the_backbones_own(images, channels, settings, fit, seen, tmp_path):
    right = np.broadcast_to(NORMALISED[:, :channels], NORMALISED.shape)
    fit(images[:, :channels], settings).save(tmp_path / "model")
    distances = np.abs(np.concatenate(seen)[:, None] - right).max((2, 3, 4))
    assert distances.min(1).max() < 1e-5
    model = load(tmp_path / "model")
    for given in (PIXELS, NORMALISED):
        model.predict(given[:, :channels])
        np.testing.assert_allclose(seen[-1], right, atol=1e-5)


@pytest.mark.parametrize("images", [PIXELS / 255, PIXELS.astype(float)])
def test_floats_that_are_not_normalised_are_refused(images, fit):
    with pytest.raises(InputError, match=f"not normalised for {NAME}"):
        fit(images, JOINT)


def test_other_channels_reach_the_backbone_as_floats_or_are_refused(fit, seen):
    fit(NORMALISED[:, :2], JOINT).predict(NORMALISED[:, :2])
    np.testing.assert_allclose(seen[-1], NORMALISED[:, :2], atol=1e-5)
    with pytest.raises(InputError, match="2 channels"):
        fit(PIXELS[:, :2], JOINT)


def saved_in_format_1(model, path, **job):
    state = {name: value for name, value in model.learner_.state_dict().items() if ".units." not in name}
    description = read_description(state["_extra_state"]) | {"format_version": 1}
    state["_extra_state"] = torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8)
    torch.save({"model_dict": state, **job}, path)
    return path


def test_a_joint_model_of_format_1_still_gives_its_backbone_standardised_images(fit, seen, tmp_path):
    model = fit(PIXELS, JOINT)
    old = load(saved_in_format_1(model, tmp_path / "old"))
    old.save(tmp_path / "again")
    for each in (old, load(tmp_path / "again")):
        each.predict(PIXELS)
        np.testing.assert_array_equal(seen[-1], model.learner_.scaler(torch.from_numpy(PIXELS)))


@pytest.mark.parametrize(
    ("hparams", "mean", "spread"),
    [
        ({"encoder": "backbone", "backbone": NAME}, [0.5] * 3, [0.5] * 3),
        ({"encoder": "backbone", "backbone": "host", "resnet18": True}, *IMAGENET),
        ({"encoder": "conv", "backbone": NAME}, [0.449], [0.226]),
    ],
)
def test_a_datasets_grey_frames_follow_the_jobs_backbone(hparams, mean, spread, domainbed):
    options = {"trial_seed": 0, "image_size": 16, "frames": 20}
    torch.manual_seed(0)
    before = torch.get_rng_state()
    dataset = domainbed.datasets.BLTSynthetic(None, [0], hparams | options)
    assert torch.get_rng_state().equal(before)
    frames = dataset[0].datasets[0]
    right = (frames.pixels[3] / 255 - np.reshape(mean, (-1, 1, 1))) / np.reshape(spread, (-1, 1, 1))
    assert dataset.input_shape == right.shape
    np.testing.assert_allclose(dataset[0][3][0], right, atol=1e-5)


def test_a_job_of_format_1_is_given_its_frames_as_they_were(fit, domainbed, tmp_path):
    from cgu_domainbed.plugin.datasets.tissue import Frames

    hparams = {"encoder": "backbone", "backbone": NAME}
    old = load(saved_in_format_1(fit(PIXELS, JOINT), tmp_path / "model.pkl", model_hparams=hparams))
    frame = Frames(PIXELS[:, :1], old.metadata_["hparams"])[0]
    np.testing.assert_array_equal(frame, (PIXELS[0, :1] / np.float32(255) - 0.449) / 0.226)


def test_pictures_have_their_true_colours(fit):
    full_range = np.where(PIXELS > 190, 255, np.where(PIXELS < 50, 0, PIXELS))
    by_imagenet = ((full_range / 255 - IMAGENET[0]) / IMAGENET[1]).astype(np.float32)
    for images, pixels in ((NORMALISED, PIXELS), (PIXELS, PIXELS), (by_imagenet, full_range)):
        shown = as_rgb(torch.from_numpy(images), fit(images, STAGED).learner_.ivae)
        np.testing.assert_allclose(shown, pixels.transpose(0, 2, 3, 1) / 255, atol=1e-5)

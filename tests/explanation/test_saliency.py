import timm
import torch
from torch import nn
from torch.nn import functional as F

from cgu_domainbed.reports.explanation.saliency import GRAD_CAM, INPUT_GRADIENTS, saliency


def peaked(maps):
    return maps / maps.amax((-2, -1), keepdim=True).clamp_min(1e-30)


@torch.no_grad()
def test_grad_cam_is_the_class_activation_map_after_average_pooling():
    """Selvaraju et al. prove that the two agree for such a network."""
    torch.manual_seed(0)
    network, images = timm.create_model("test_resnet", num_classes=2).eval(), torch.randn(2, 3, 64, 64)
    technique, heat = saliency(lambda x: network(x).unbind(1), images, network)
    maps = torch.einsum("kc,nchw->knhw", network.fc.weight, network.forward_features(images)).relu()
    assert technique == GRAD_CAM
    assert heat.any()
    torch.testing.assert_close(heat, peaked(F.interpolate(maps, 64, mode="bilinear")), atol=1e-4, rtol=0)


def test_an_mlp_gets_gradient_times_input():
    torch.manual_seed(0)
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(32, 1), nn.ReLU()), torch.randn(3, 2, 4, 4)
    nn.init.constant_(network[1].bias, 100)
    images -= images.mean((1, 2, 3), keepdim=True)
    technique, heat = saliency(lambda x: [network(x)], images, network)
    assert technique == INPUT_GRADIENTS
    torch.testing.assert_close(heat[0], peaked((network[1].weight.view(2, 4, 4) * images).abs().sum(1)))


def test_a_transformer_gets_input_gradients():
    network = timm.create_model("test_vit", img_size=32, depth=1).eval()
    assert saliency(lambda x: [network(x)[:, 0]], torch.randn(1, 3, 32, 32), network)[0] == INPUT_GRADIENTS

from functools import partial

import pytest
import torch
from sklearn.linear_model import Ridge
from torch import nn

from cgu_domainbed.heads import ridge
from cgu_domainbed.heads.network import Networks
from cgu_domainbed.heads.training import GradientDescent
from cgu_domainbed.likelihoods import Categorical, Gaussian
from cgu_domainbed.randomness import Noise
from tests.method.validations import validation_of


def test_batched_heads_train_as_separate_networks_do():
    torch.manual_seed(0)
    masks = torch.tensor([[1, 1, 0, 0], [0, 1, 1, 1], [0, 0, 0, 1]]).bool()
    x, y = torch.randn(50, 4), torch.randint(3, (50,))
    batched = Networks.untrained(masks, torch.zeros(3), 5)
    separate = []
    for head, mask in enumerate(masks):
        inputs = int(mask.sum())
        layers = nn.ModuleList([nn.Linear(inputs, 5), nn.Linear(5, 3, bias=False), nn.Linear(inputs, 3)])
        starts = [batched.hidden[head][:, mask], batched.hidden_bias[head, :, 0], batched.output[head]]
        starts += [batched.linear[head][:, mask], batched.bias[head, :, 0]]
        for parameter, start in zip(layers.parameters(), starts, strict=True):
            parameter.data = start.detach().clone()
        separate.append(layers)

    def apart():
        pairs = zip(separate, masks, strict=True)
        return torch.stack([out(first(x[:, m]).relu()) + skip(x[:, m]) for (first, out, skip), m in pairs], 1)

    for forward, module in ((lambda: batched(x), batched), (apart, nn.ModuleList(separate))):
        optimiser = torch.optim.SGD(module.parameters(), 0.3)
        for _ in range(20):
            optimiser.zero_grad()
            sum(nn.functional.cross_entropy(logits, y) for logits in forward().unbind(1)).backward()
            optimiser.step()
    assert batched(x).std() > 0.1
    torch.testing.assert_close(batched(x), apart())


def test_an_offset_explains_the_shortcut_away():
    torch.manual_seed(0)
    y = torch.randint(2, (4000,))
    x = (2 * y[:, None] - 1) * torch.tensor([0.5, 1.0]) + torch.randn(4000, 2)
    shortcut_logits = torch.stack([-x[:, 1], x[:, 1]], 1)  # The true log p(y | second column).
    train = GradientDescent(partial(Networks.untrained, width=0), 600)
    for offsets, expected in ((None, [1.0, 2.0]), (shortcut_logits, [1.0, 0.0])):
        validation = validation_of(
            Categorical(2), x, Categorical(2).features(y), torch.ones(1, 2), None, offsets
        )
        slopes = train(validation, Noise(0)).linear.diff(dim=1)[0, 0]
        torch.testing.assert_close(slopes, torch.tensor(expected), atol=0.3, rtol=0)


@pytest.mark.parametrize("n_inputs", [5, 300], ids=["primal", "dual"])
def test_solved_heads_point_where_scikit_learns_ridge_does(n_inputs):
    torch.manual_seed(0)
    x = torch.randn(200, n_inputs)
    x -= x.mean(0)
    y = x[:, :2] + 0.3 * torch.randn(200, 2)
    validation = validation_of(Gaussian(2), x, y, torch.ones(2, n_inputs))
    heads = ridge.Ridge((0.5,))(validation, Noise(0))
    for head, kept in enumerate(validation.task.trained.T):
        peer = Ridge(0.25 * int(kept.sum())).fit(x[kept], y[kept])
        found, truth = heads.linear[head, :2], torch.tensor(peer.coef_).float()
        torch.testing.assert_close(found / found.norm(), truth / truth.norm(), atol=1e-4, rtol=0)

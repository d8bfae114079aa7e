"""Plain empirical risk minimisation with the same encoder: the baseline outside DomainBed."""

from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.encoders.choice import build_network
from cgu_domainbed.encoders.scaling import input_scaler
from cgu_domainbed.heads.uncertainty import Prediction, of_one_head
from cgu_domainbed.methods.learner import Learner, Losses
from cgu_domainbed.rows import Batch


class ERMLearner(Learner):
    """Cross-entropy, or squared error. It has no early stopping and no measure of its uncertainty."""

    name = "ERM"

    def build(self, pretrained: bool) -> None:
        shape = self.problem.input_shape
        self.scaler = input_scaler(shape)
        self.trunk = build_network(self.settings, shape, pretrained)
        self.output = nn.Linear(self.trunk.n_outputs, self.likelihood.size)

    def forward(self, x: Tensor) -> Tensor:
        fit = self.output(self.trunk(x if self.trunk.is_pretrained else self.scaler(x)))
        return F.pad(fit, (0, self.likelihood.n_parameters - self.likelihood.size))

    def loss(self, batch: Batch) -> Losses:
        self.scaler.observe(batch.x)
        return self.likelihood.nll(self(batch.x), batch.y).mean(), {}

    def infer(self, x: Tensor, quickly: bool = False) -> Prediction:
        return of_one_head(self.likelihood, self(x))

"""Ahuja et al. (2020), "Invariant Risk Minimization Games"."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cgu_domainbed.declaration import SettingGroup, setting
from cgu_domainbed.plugin.baselines.base import Baseline, Minibatches, pooled

PLAYER_WIDTH = 256
REPRESENTATION_LR_SHARE = 0.1
CONFIRMING_ROWS = 2000  # They give an accuracy to about one point.
SMOOTHING = 0.1  # Weight of the newest batch in the running accuracy.


@dataclass(kw_only=True)
class IRMGameOptions(SettingGroup):
    game_representation: str = setting(
        "fixed", "Whether the players read the inputs or a shared trunk.", choices=("fixed", "learnt")
    )
    game_stop_accuracy: float = setting(
        0.6, "Play ends when training accuracy falls below this; 0 never ends it.", bounds=(0, 1)
    )
    game_warm_share: float = setting(1 / 30, "Share of the steps in which play cannot end.", bounds=(0, 1))


class StoppingRule(nn.Module):
    """Ends the game when training accuracy, having been over a threshold, is under it.

    A batch is too small to tell, so a low one pauses the game until enough rows agree or one disagrees.
    """

    smoothed: Tensor
    has_risen: Tensor
    rows: Tensor
    correct: Tensor

    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold
        for name, start in {"smoothed": 0.0, "has_risen": False, "rows": 0, "correct": 0}.items():
            self.register_buffer(name, torch.tensor(start))

    @property
    def has_stopped(self) -> bool:
        return bool(self.rows >= CONFIRMING_ROWS)

    def allows_play(self, is_correct: Tensor, is_warm: bool) -> bool:
        """`is_correct` is for a fresh batch of the training domains."""
        self.smoothed.lerp_(is_correct.float().mean(), SMOOTHING)
        self.has_risen |= self.smoothed > self.threshold
        self.rows += len(is_correct)
        self.correct += is_correct.sum()
        if is_warm and self.has_risen and self.correct < self.threshold * self.rows:
            return False
        self.rows.zero_()
        self.correct.zero_()
        return True


class IRMGame(Baseline):
    """Each domain has a classifier. In turn, each lowers its own domain's loss of their mean logits.

    A learnt representation is one more player, whose loss is that of all the domains.
    """

    OPTIONS = IRMGameOptions
    turns: Tensor

    def build(self) -> None:
        is_learnt = self.options.game_representation == "learnt"
        self.representation: Any = self.new_featurizer() if is_learnt else nn.Identity()
        self.players = nn.ModuleList(self._player(is_learnt) for _ in range(self.n_domains))
        self.optimizers = [self.adam(player) for player in self.players]
        if is_learnt:
            self.optimizers.append(self.adam(self.representation, lr_share=REPRESENTATION_LR_SHARE))
        self.rule = StoppingRule(self.options.game_stop_accuracy)
        self.register_buffer("turns", torch.tensor(0))

    def _player(self, is_learnt: bool) -> nn.Module:
        if not is_learnt:
            return nn.Sequential(trunk := self.new_featurizer(), self.new_classifier(trunk.n_outputs))
        sizes = self.representation.n_outputs, PLAYER_WIDTH, PLAYER_WIDTH, self.n_classes
        first, second, last = (nn.Linear(*pair) for pair in pairwise(sizes))
        return nn.Sequential(first, nn.ELU(), second, nn.ELU(), last)

    def step(self, minibatches: Minibatches, index: int) -> dict[str, float]:
        if self.rule.has_stopped:
            return {"turns": float(self.turns)}
        x, y, _ = pooled(minibatches)
        self.eval()  # As the host will score it, and so that a pause leaves batch norm alone.
        with torch.no_grad():
            is_correct = self.predict(x).argmax(1) == y
        self.train()
        if self.rule.allows_play(is_correct, is_warm=index >= self.options.game_warm_share * self.steps):
            mover = int(self.turns) % len(self.optimizers)
            x, y = minibatches[mover] if mover < self.n_domains else (x, y)
            self.descend((self.optimizers[mover], F.cross_entropy(self.predict(x), y)))
            self.turns += 1
        return {"turns": float(self.turns)}

    def predict(self, x: Tensor) -> Tensor:
        features = self.representation(x)
        return torch.stack([player(features) for player in self.players]).mean(0)

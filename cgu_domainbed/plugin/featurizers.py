"""Reading, replacing and replaying the features inside any algorithm, whose `predict` is all that we know."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

Tape = list[list[Tensor]]
"""Batches, each with its features in place of its inputs."""


@torch.no_grad()
def featurizer_of(algorithm: Any, x: Tensor) -> str | None:
    """The name of the first module in `predict` that is `featurizer`, or has `n_outputs` as the host's."""
    called: list[str] = []
    with ExitStack() as hooks, torch.random.fork_rng(devices=[]):
        for name, module in algorithm.eval().named_modules():
            if name and (hasattr(module, "n_outputs") or name == "featurizer"):
                hooks.enter_context(
                    module.register_forward_pre_hook(lambda *_, name=name: called.append(name))
                )
        algorithm.predict(x)
    return next(iter(called), None)


@contextmanager
def outputs_of(module: nn.Module) -> Iterator[list[Tensor]]:
    outputs: list[Tensor] = []
    with module.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        yield outputs


@contextmanager
def giving(module: nn.Module, output: Tensor) -> Iterator[None]:
    """The module's next call computes nothing, and gives this."""

    def forward(*_: Any) -> Tensor:
        del module.forward
        return output

    module.forward = forward
    try:
        yield
    finally:
        vars(module).pop("forward", None)


def recorded(
    batches: Iterable[Iterable[Tensor]], module: nn.Module, tape: Tape
) -> Iterator[Sequence[Tensor]]:
    """The same batches. What the module makes of each, as it is used, goes on the tape."""
    for x, *rest in batches:
        with outputs_of(module) as outputs:
            yield x, *rest
        tape.append([part.detach().cpu() for part in (outputs[0], *rest)])


def replayed(tape: Tape, module: nn.Module, shape: Sequence[int], device: Any) -> Iterator[Sequence[Tensor]]:
    """Batches of blank inputs, of which the module makes what is on the tape."""
    for features, *rest in tape:
        with giving(module, features.to(device)):
            yield torch.zeros((), device=device).expand(len(features), *shape), *rest

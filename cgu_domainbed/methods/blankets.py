"""What the second stage hands to the third."""

from dataclasses import dataclass, field

from torch import Tensor

from cgu_domainbed.graphs.samplers.mc3 import MAX_DISAGREEMENT


@dataclass(frozen=True)
class Blankets:
    members: Tensor
    """(heads, latents): the target's parents, children and spouses."""
    domain_children: Tensor
    """(heads, latents)."""
    graphs: Tensor | None = None
    """(heads, nodes, nodes), for a method that draws them."""
    diagnostics: dict[str, float] = field(default_factory=dict)

    @property
    def are_settled(self) -> bool:
        """Whether the sampler converged on the blankets, or as a whole if it cannot tell them apart."""
        if "blanket_disagreement" in self.diagnostics:
            return self.diagnostics["blanket_disagreement"] <= MAX_DISAGREEMENT
        return bool(self.diagnostics.get("converged", True))

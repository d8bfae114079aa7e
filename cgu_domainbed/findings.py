"""What a fit reports. No prediction depends on it. docs/estimators.md#findings says what each key holds."""

from typing import Any, TypedDict


class Findings(TypedDict, total=False):
    outcome: str
    verdict: str
    views: list[dict[str, Any]]
    suspects: list[dict[str, Any]]
    axes: list[dict[str, Any]]
    evidence: dict[str, Any]
    offset: bool
    rows: int
    subjects: int
    widened: bool
    graph_uncertainty: float
    sampler: dict[str, float]
    gains: dict[str, float]
    noise_scale: float
    shares: dict[str, float]
    members: dict[str, float]
    new_domain_is_optimistic: bool
    links: dict[str, Any]
    adaptation: dict[str, Any]
    wild_cells: list[Any]

"""DAG-GFlowNet (Deleu et al. 2022): a learnt policy builds each graph, one edge at a time."""

from .sampler import sample

__all__ = ["sample"]

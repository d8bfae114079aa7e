"""The marginal likelihood of a DAG, as a sum of one local score a node.

`statistics` reduces the rows to per-cell moments, `model` says which of them each family's score is made
of, and `kernels` evaluates it. With no discrete column the score is BGe.
"""

from .kernels import ALL_NEIGHBOURS, Score, score_families
from .model import make_score

__all__ = ["ALL_NEIGHBOURS", "Score", "make_score", "score_families"]

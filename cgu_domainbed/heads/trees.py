"""Boosted trees for each head. scikit-learn fits them, and they are kept as tensors, which need no pickle."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from torch import Tensor

from cgu_domainbed.graphs.compiled import cached
from cgu_domainbed.heads.network import Heads
from cgu_domainbed.heads.validation import Task, Validation
from cgu_domainbed.randomness import Noise

N_TREES, N_LEAVES = 100, 16
BOOSTING = {"learning_rate": 0.2, "min_samples_leaf": 5, "l2_regularization": 5.0, "max_features": 0.5}
MOST_OUTPUTS = 16  # Classes or targets. Time and the file's size grow with them.
MARGIN = 1e-5  # A threshold may lie on a value, where rounding would decide the side.


class Trees(Heads):
    """Each head's logits or means: its `levels`, plus a leaf of each tree."""

    levels: Tensor
    nodes: Tensor
    """(heads, outputs, trees, nodes, 3): a column, its threshold, and the node for values above that. Others
    go on to the next node. A leaf has its value in place of the threshold, and 0 for the node."""

    def forward(self, x: Tensor) -> Tensor:
        fits = self.levels.cpu()[..., None].repeat(1, 1, len(x))
        _add_leaves(x.detach().T.cpu().contiguous().numpy(), self.nodes.cpu().numpy(), fits.numpy())
        return fits.permute(2, 0, 1).to(x.device)


def grow_trees(validation: Validation, noise: Noise) -> Trees:
    task, size = validation.task, validation.task.likelihood.size
    levels = task.marginal[:size].repeat(len(task.masks), 1)
    nodes = np.zeros((*levels.shape, N_TREES, 2 * N_LEAVES - 1, 3), np.float32)
    for head in (task.masks.any(1) & task.trained.any(0)).nonzero()[:, 0].tolist():
        levels[head] = task.likelihood.marginal(task.y[task.trained[:, head]])[:size]
        columns = np.flatnonzero(task.masks[head])
        for output, place, tree in _boosted(task, head, noise.seed()):
            value = np.where(tree["is_leaf"], tree["value"], tree["num_threshold"] + MARGIN)
            column = columns[tree["feature_idx"]]
            nodes[head, output, place, : len(tree)] = np.c_[column, value, tree["right"]]
    return Trees(levels, torch.from_numpy(nodes))


def _boosted(task: Task, head: int, seed: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each tree's output, place and nodes, up to the head's best score on the rows that it holds out."""
    x, y = task.inputs[:, task.masks[head]].numpy(), task.y.numpy()
    trained, held_out = task.trained[:, head].numpy(), task.held_out[:, head].numpy()
    kind: Any = HistGradientBoostingRegressor
    targets: list[tuple[Any, np.ndarray]] = [([output], values) for output, values in enumerate(y.T)]
    if task.likelihood.discrete:
        kind, seen = HistGradientBoostingClassifier, np.flatnonzero(y[trained].any(0))
        logits = seen if len(seen) > 2 else seen[1:]  # Two classes share one, and one class needs none.
        targets, held_out = [(logits, y.argmax(1))] if len(logits) else [], held_out & y[:, seen].any(1)
    for outputs, values in targets:
        stop = {"X_val": x[held_out], "y_val": values[held_out]} if held_out.sum() > 1 else {}
        model = kind(max_iter=N_TREES, max_leaf_nodes=N_LEAVES, early_stopping=bool(stop), random_state=seed)
        model.set_params(**BOOSTING).fit(x[trained], values[trained], **stop)
        # The nodes have no public name, so a test compares our predictions with the library's.
        rounds = model._predictors[: model.validation_score_.argmax() if stop else None]
        for place, trees in enumerate(rounds):
            yield from ((output, place, tree.nodes) for output, tree in zip(outputs, trees, strict=True))


@cached
def _add_leaves(x, nodes, fits):  # type: ignore[no-untyped-def]
    """`x` is (inputs, rows). All the rows pass each node at once, which is faster than a walk for each."""
    at = np.empty(x.shape[1], np.uint32)
    for head, output, place in np.ndindex(nodes.shape[:3]):
        tree, fit, at[:] = nodes[head, output, place], fits[head, output], 0
        for node in np.flatnonzero(tree[:, 2]).astype(np.uint32):
            values, threshold = x[int(tree[node, 0])], tree[node, 1]
            above, below = np.uint32(tree[node, 2]), np.uint32(node + 1)
            for row in range(len(at)):
                onward = above if values[row] > threshold else below
                at[row] = onward if at[row] == node else at[row]
        for row in range(len(at)):
            fit[row] += tree[at[row], 1]

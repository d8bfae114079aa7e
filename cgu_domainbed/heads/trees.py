"""Boosted trees for each head, as tensors of a fixed shape.

They are oblivious (Prokhorenkova et al., 2018): every node of a level asks the same question, so a tree is a
few thresholds and a table of leaves. A saved model then needs no pickle, and no other library's layout.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from cgu_domainbed.graphs.compiled import cached
from cgu_domainbed.heads.network import Heads
from cgu_domainbed.heads.validation import MOST_ROWS, Task, Validation
from cgu_domainbed.randomness import Noise

N_TREES, DEPTH, N_BINS, EVEN_EDGES = 100, 6, 56, 12
RATE = 0.2
MOST_OUTPUTS = 16  # Classes or targets. Time and the file's size grow with them.
PRIOR_ROWS = 5.0  # Rows' worth of no effect, in each leaf.
ROWS_A_TREE, COLUMNS_A_TREE = 3000, 16
TREES_A_CHECK, PATIENCE = 5, 2


class Trees(Heads):
    """Each head's logits or means. The first tree also holds the level that boosting started from."""

    columns: Tensor
    thresholds: Tensor
    leaves: Tensor

    def forward(self, x: Tensor) -> Tensor:
        """(rows, inputs) to (rows, heads, size)."""
        total = torch.zeros(len(self.leaves), self.leaves.shape[2], len(x))
        values = x.detach().T.cpu().contiguous().numpy()
        columns, thresholds, leaves = (part.cpu().numpy() for part in self.buffers())
        for head, fits in enumerate(total.numpy()):
            _add_leaves(values, columns[head], thresholds[head], leaves[head], fits)
        return total.permute(2, 0, 1).to(x.device)


def grow_trees(validation: Validation, noise: Noise) -> Trees:
    """Newton boosting from the marginal. Each head keeps its trees up to its best check."""
    task = validation.task
    splits = torch.zeros(len(task.masks), N_TREES, DEPTH)
    trees = Trees(splits.int(), splits, torch.zeros(len(task.masks), N_TREES, task.likelihood.size, 2**DEPTH))
    rng = np.random.default_rng(noise.seed())
    values = task.inputs.T.contiguous()
    edges = _edges(values)
    bins = torch.searchsorted(edges, values, out_int32=True).to(torch.uint8).numpy()
    for head, (columns, thresholds, leaves) in enumerate(zip(*trees.buffers(), strict=True)):
        trained, judged = task.trained[:, head].nonzero()[:, 0], task.held_out[:, head].nonzero()[:, 0]
        if not (len(trained) and task.masks[head].any()):
            continue
        fits = task.marginal[: task.likelihood.size, None].repeat(1, len(task.y))
        data = (bins, edges, values, task.y.T.contiguous(), trained, task.masks[head].nonzero()[:, 0], fits)
        lowest, n_kept = _loss(task, fits, judged), 0
        for start in range(0, N_TREES, TREES_A_CHECK):
            new = (part[start : start + TREES_A_CHECK].numpy() for part in (columns, thresholds, leaves))
            _boost(*[*map(np.asarray, data), task.likelihood.discrete, rng, *new])
            # With too few rows for a fold, there is nothing to stop on.
            if (loss := _loss(task, fits, judged)) < lowest or len(judged) < 2:
                lowest, n_kept = loss, start + TREES_A_CHECK
            elif start + TREES_A_CHECK - n_kept >= PATIENCE * TREES_A_CHECK:
                break
        leaves[n_kept:] = 0
    trees.leaves[:, 0] += task.marginal[: task.likelihood.size, None]
    return trees


def _edges(values: Tensor) -> Tensor:
    """Each input's quantiles, and even steps over its range, which set a few extreme rows apart.

    Each lies halfway between two values. On a value, rounding would decide its side.
    """
    levels = torch.arange(1, N_BINS - EVEN_EDGES) / (N_BINS - EVEN_EDGES)
    quantiles = values[:, :MOST_ROWS].quantile(levels, dim=1, interpolation="lower").T
    steps = values.amin(1, True).lerp(values.amax(1, True), torch.arange(EVEN_EDGES) / EVEN_EDGES)
    wanted = torch.cat([quantiles, steps], 1).sort().values
    ordered = F.pad(values.sort().values, (0, 1), value=torch.finfo(values.dtype).max)
    above = torch.searchsorted(ordered, wanted, right=True)
    return ordered.gather(1, above - 1) / 2 + ordered.gather(1, above) / 2


def _loss(task: Task, fits: Tensor, rows: Tensor) -> float:
    fit, y = fits[:, rows].T, task.y[rows]
    return float(task.likelihood.nll(fit, y).sum() if task.likelihood.discrete else (fit - y).square().sum())


@cached(fastmath=True, error_model="numpy")
def _boost(bins, edges, values, y, trained, readable, fits, discrete, rng, columns, thresholds, leaves):  # type: ignore[no-untyped-def]
    """Fill in these trees, each on a sample of the rows and columns, and add them to `fits`."""
    size = len(y)
    for tree in range(len(leaves)):
        rows = trained[rng.random(len(trained)) < min(0.6, ROWS_A_TREE / len(trained))]
        slopes = np.ones((len(rows), size + 1), np.float32)  # The last column is the curvature.
        for at, row in enumerate(rows):
            top, total, squares = -np.inf, 0.0, 0.0
            for k in range(size):
                slopes[at, k], top = fits[k, row], max(top, fits[k, row])
            if discrete:
                for k in range(size):
                    slopes[at, k] = np.exp(slopes[at, k] - top)
                    total += slopes[at, k]
                for k in range(size):
                    slopes[at, k] /= total
                    squares += slopes[at, k] ** 2
                slopes[at, size] = 1 - squares
            for k in range(size):
                slopes[at, k] = y[k, row] - slopes[at, k]
        candidates = rng.permutation(readable)[: max(COLUMNS_A_TREE, len(readable) // 8)]
        sample, leaf = bins[candidates][:, rows], np.zeros(len(rows), np.int64)
        for level in range(DEPTH):
            best, edge = _best_split(sample, slopes, leaf, 2**level)
            columns[tree, level], thresholds[tree, level] = candidates[best], edges[candidates[best], edge]
            leaf = 2 * leaf + (sample[best] > edge)
        sums = np.zeros((size + 1, 2**DEPTH), np.float32)
        for at in range(len(rows)):
            for k in range(size + 1):
                sums[k, leaf[at]] += slopes[at, k]
        for k in range(size):
            for node in range(2**DEPTH):
                leaves[tree, k, node] = RATE * sums[k, node] / (sums[size, node] + PRIOR_ROWS)
        one = slice(tree, tree + 1)
        _add_leaves(values, columns[one], thresholds[one], leaves[one], fits)


@cached(fastmath=True, error_model="numpy")
def _best_split(bins, slopes, leaf, n_leaves):  # type: ignore[no-untyped-def]
    """The column and the edge that gain most over all the leaves together."""
    size, best, found = slopes.shape[1] - 1, -1.0, (0, 0)
    below = np.empty((N_BINS, size + 1, n_leaves), np.float32)
    for column in range(len(bins)):
        below[:] = 0
        for row in range(len(leaf)):
            for k in range(size + 1):
                below[bins[column, row], k, leaf[row]] += slopes[row, k]
        flat = below.reshape(N_BINS, -1)
        for edge in range(1, N_BINS):
            for cell in range(flat.shape[1]):
                flat[edge, cell] += flat[edge - 1, cell]
        whole, prior = below[N_BINS - 1], np.float32(PRIOR_ROWS)
        for edge in range(N_BINS - 1):
            left, gain = below[edge], np.float32(0)
            for k in range(size):
                for node in range(n_leaves):
                    right, weight = whole[k, node] - left[k, node], whole[size, node] - left[size, node]
                    gain += left[k, node] ** 2 / (left[size, node] + prior) + right**2 / (weight + prior)
            if gain > best:
                best, found = gain, (column, edge)
    return found


@cached()
def _add_leaves(values, columns, thresholds, leaves, fits):  # type: ignore[no-untyped-def]
    """`values` is (inputs, rows), and `fits` (size, rows)."""
    leaf = np.empty(values.shape[1], np.uint32)
    for tree in range(len(leaves)):
        leaf[:] = 0
        for level in range(DEPTH):
            column, threshold = values[columns[tree, level]], thresholds[tree, level]
            for row in range(len(leaf)):
                leaf[row] = 2 * leaf[row] + (column[row] > threshold)
        for k in range(len(fits)):
            table, fit = leaves[tree, k], fits[k]
            for row in range(len(leaf)):
                fit[row] += table[leaf[row]]

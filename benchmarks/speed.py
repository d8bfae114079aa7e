"""Prediction speed, ten heads against one, and memory against steps. CPU time, on one thread."""

import resource
import time

import numpy as np
import torch

from cgu_domainbed import CGUBayesClassifier
from cgu_domainbed.heads.training import Task, held_out_folds, train_heads
from cgu_domainbed.likelihoods import Categorical
from cgu_domainbed.methods import CGUBayesLearner
from cgu_domainbed.methods.learner import MOST_ROWS, Problem
from cgu_domainbed.randomness import Noise
from cgu_domainbed.rows import Batch
from cgu_domainbed.settings import Settings

SHAPE = (2, 14, 14)


def seconds(work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def rows_a_second() -> float:
    x = np.random.default_rng(0).random((20_000, *SHAPE), dtype=np.float32)
    model = CGUBayesClassifier(steps=3, head_steps=1, sampler_effort=0.01, verbose=False)
    model.fit(x[:200], np.arange(200) % 2, np.arange(200) // 100)
    return len(x) / min(seconds(lambda: model.predict(x)) for _ in range(2))


def ten_heads_against_one() -> float:
    z, spread, transform = torch.randn(40_000, 32), torch.rand(40_000, 32), torch.eye(32)
    y, noise = Categorical(2).features(z[:, 0] > 0), Noise(0)

    def train(n_heads: int) -> float:
        task = Task(
            Categorical(2),
            z,
            y,
            torch.ones(n_heads, 32),
            held_out_folds(torch.arange(len(z)) % 10, n_heads),
            lambda rows: z[rows] + (spread[rows] * noise.normal(z[rows])) @ transform,
            torch.zeros(len(z), n_heads, 2),
        )
        return seconds(lambda: train_heads(task, Settings().head_width, 450, noise, patience=100))

    one, ten = np.min([(train(1), train(10)) for _ in range(3)], axis=0)
    return ten / one


def peak_megabytes_by_step() -> dict[int, int]:
    """On a stream of rows that never repeat, the worst case: the store is full after MOST_ROWS."""
    learner = CGUBayesLearner(Problem(SHAPE, Categorical(2), 2), Settings(steps=10**6), seed=0)
    learner.steps_taken, size, peaks = learner.training_steps, 128, {}
    x, labels = torch.rand(size, *SHAPE), torch.arange(size) % 2
    for step in range(1, 20 * MOST_ROWS // size + 1):
        learner.step(Batch(x, labels, labels, step * size + torch.arange(size)))
        if step in (1000, 3000, 9000):
            peaks[step] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    return peaks


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("Peak MB by step:", peak_megabytes_by_step())
    print(f"Prediction: {rows_a_second():,.0f} rows a second")
    print(f"Ten heads take {ten_heads_against_one():.2f} times as long as one")

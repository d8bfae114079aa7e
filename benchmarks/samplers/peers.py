"""The two peers, which only this benchmark needs: pip install sumu==0.1.2 dibs-lib==1.3.3"""

import time

import numpy as np


def gadget(data: np.ndarray, iterations: int, n_samples: int, seed: int) -> tuple[np.ndarray, float]:
    """Graphs and CPU seconds. Half the iterations are burn-in. Gadget has no option for its prior."""
    import sumu

    np.random.seed(seed)  # noqa: NPY002 (sumu draws from the global generator)
    start = time.process_time()
    samples, _ = sumu.Gadget(
        data=sumu.Data(np.ascontiguousarray(data), discrete=False),
        scoref="bge",
        ess=10,
        max_id=-1,
        K=12,
        d=2,
        cp_algo="greedy-lite",
        mc3_chains=8,
        burn_in=iterations // 2,
        iterations=iterations // 2,
        thinning=max(1, iterations // 2 // n_samples),
        tolerance=2**-32,
    ).sample()
    seconds = time.process_time() - start
    dags = np.zeros((len(samples), data.shape[1], data.shape[1]), bool)
    for dag, families in zip(dags, samples, strict=True):
        for node, *parents in families:
            dag[list(parents[0]) if parents else [], node] = True
    return dags, seconds


def dibs_lib(
    data: np.ndarray, seed: int, steps: int, particles: int, graphs: int, acyclicity_graphs: int
) -> tuple[np.ndarray, float]:
    """Graphs, cyclic ones included, and CPU seconds without compilation: twice the second half's."""
    import jax
    from dibs.inference import MarginalDiBS
    from dibs.models import BGe, UniformDAGDistributionRejection

    d, times = data.shape[1], []

    def note_time(zs: jax.Array, **_: object) -> None:
        zs.block_until_ready()
        times.append(time.process_time())

    dags = MarginalDiBS(
        x=jax.numpy.asarray(data),
        graph_model=UniformDAGDistributionRejection(d),
        likelihood_model=BGe(n_vars=d),
        n_grad_mc_samples=graphs,
        n_acyclicity_mc_samples=acyclicity_graphs,
    ).sample(
        key=jax.random.PRNGKey(seed),
        n_particles=particles,
        steps=steps,
        callback=note_time,
        callback_every=steps // 2,
    )
    return np.asarray(dags), 2 * (times[1] - times[0])

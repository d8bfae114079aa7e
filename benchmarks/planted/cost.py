"""The judge's time and memory beside the whole fit's, at ten times the rows and ten times the columns."""

import time
import tracemalloc
import warnings
from typing import Any
from unittest import mock

import torch
from threadpoolctl import threadpool_limits

from cgu_domainbed import CGUBayesRegressor
from cgu_domainbed.data.simulated.tables import simulate_table
from cgu_domainbed.methods.staged import StagedLearner


def figures(rows: int, columns: int) -> str:
    table, judged = simulate_table(0, rows=rows // 3, n_classes=None, n_noise=columns - 5), {}
    judge = StagedLearner._judge

    def measured(*arguments: Any) -> Any:
        tracemalloc.start()
        start, result = time.process_time(), judge(*arguments)
        judged.update(seconds=time.process_time() - start, peak=tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
        return result

    with mock.patch.object(StagedLearner, "_judge", measured):
        start = time.process_time()
        model = CGUBayesRegressor(random_state=0, verbose=False).fit(table.x, table.y, table.domain)
    fitted = time.process_time()
    model.adapt(table.x)
    times = f"{fitted - start:.1f} | {judged['seconds']:.2f} | {time.process_time() - fitted:.2f}"
    return f"| {rows:,} | {columns} | {times} | {judged['peak']:.0f} |"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    figures(300, 8)  # Compiles the kernels.
    print(
        "| Rows | Columns | Fit, s | The judge, s | `adapt`, s | The judge's peak, MB |\n" + "|---" * 6 + "|"
    )
    for shape in (3000, 20), (30_000, 20), (3000, 200):
        print(figures(*shape))

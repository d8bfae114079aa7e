"""Running jobs side by side on this machine."""

import time
from collections import deque
from multiprocessing.process import BaseProcess

from cgu_domainbed.sweeps.progress import Outcome, Outcomes
from cgu_domainbed.sweeps.task import Task


def run_parallel(tasks: list[Task], slots: list[dict[str, str]], reuse_imports: bool = False) -> Outcomes:
    """Yield each job as it ends. Closing the generator, as Ctrl-C does, stops the jobs that it started."""
    waiting, free = deque(tasks), deque(slots)
    running: dict[BaseProcess, tuple[Task, dict[str, str]]] = {}
    try:
        while waiting or running:
            while waiting and free:
                task, slot = waiting.popleft(), free.popleft()
                running[task.start(slot, reuse_imports)] = task, slot
            time.sleep(0.05)
            for process in [process for process in running if process.exitcode is not None]:
                task, slot = running.pop(process)
                free.append(slot)
                yield Outcome.settle(task, process.exitcode)
    finally:
        for process in running:
            process.kill()
            process.join()

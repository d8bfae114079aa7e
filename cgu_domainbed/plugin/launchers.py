"""Launchers for DomainBed's `--command_launcher`."""

import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Generator
from contextlib import suppress
from pathlib import Path

from cgu_domainbed.errors import InputError
from cgu_domainbed.sweeps.parallel import run_parallel
from cgu_domainbed.sweeps.progress import Outcome, follow
from cgu_domainbed.sweeps.resources import job_limit, slots
from cgu_domainbed.sweeps.slurm import run_on_slurm
from cgu_domainbed.sweeps.task import Task


def parallel(commands: list[str]) -> None:
    """Fill this machine's GPUs, or else its cores. $CGU_JOBS sets the number of jobs at a time."""
    _launch(commands, lambda tasks: run_parallel(tasks, slots()), spare_root=None)


def slurm(commands: list[str]) -> None:
    """Submit job arrays and wait for them. $CGU_SLURM holds options for sbatch."""
    # The nodes do not share the temporary folder.
    _launch(commands, lambda tasks: run_on_slurm(tasks, job_limit()), spare_root=Path.cwd())


def _launch(
    commands: list[str], run: Callable[[list[Task]], Generator[Outcome, None, None]], spare_root: Path | None
) -> None:
    spare = Path(spare_root or tempfile.gettempdir(), f"cgu-logs-{uuid.uuid4().hex[:8]}")
    tasks: list[Task] = []
    try:
        tasks = [Task.from_command(command, spare / str(index)) for index, command in enumerate(commands)]
        if not follow(run(tasks), len(tasks)):
            sys.exit("To retry them, run the sweep with `delete_incomplete`, then with `launch`.")
        shutil.rmtree(spare, ignore_errors=True)
    except (InputError, OSError) as error:
        sys.exit(str(error))
    finally:
        # The host made a folder for every job, and would skip even an empty one on the next launch.
        for task in tasks:
            with suppress(OSError):
                task.folder.rmdir()


LAUNCHERS: dict[str, Callable[[list[str]], None]] = {"parallel": parallel, "slurm": slurm}

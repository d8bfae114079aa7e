"""Launchers for DomainBed's `--command_launcher`."""

import sys
from contextlib import suppress

from cgu_domainbed.errors import InputError
from cgu_domainbed.sweeps.parallel import job_limit, run_parallel, slots
from cgu_domainbed.sweeps.progress import Launcher, follow
from cgu_domainbed.sweeps.slurm import run_on_slurm
from cgu_domainbed.sweeps.task import Task


def parallel(commands: list[str]) -> None:
    """Fill this machine's GPUs, or else its cores. $CGU_JOBS sets the number of jobs at a time."""
    _launch(commands, lambda tasks: run_parallel(tasks, slots()))


def slurm(commands: list[str]) -> None:
    """Submit job arrays and wait for them. $CGU_SLURM holds options for sbatch."""
    _launch(commands, lambda tasks: run_on_slurm(tasks, job_limit()))


def _launch(commands: list[str], run: Launcher) -> None:
    tasks = [Task.from_command(command) for command in commands]
    try:
        if not follow(run(tasks), len(tasks)):
            sys.exit("To retry them, run the sweep with `delete_incomplete`, then with `launch`.")
    except (InputError, OSError) as error:
        sys.exit(str(error))
    finally:
        # The host made a folder for every job, and would skip even an empty one on the next launch.
        for task in tasks:
            with suppress(OSError):
                task.folder.rmdir()

"""The processes of `cgu compare --jobs 2` end with it."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest


def members(session):
    """The command lines of a session's live processes."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.getsid(int(process.name)) == session:
                found.append((process / "cmdline").read_bytes())
        except OSError:
            continue
    return list(filter(None, found))  # A zombie has no command line.


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_worker_outlives_a_killed_comparison(shortcut, tmp_path):
    shortcut.to_csv(tmp_path / "visits.csv", index=False)
    command = "-m cgu_domainbed compare visits.csv --target outcome --domain site --jobs 2"
    process = subprocess.Popen([sys.executable, *command.split()], cwd=tmp_path, start_new_session=True)
    while sum(b"LokyProcess" in line for line in members(process.pid)) < 2:
        assert process.poll() is None
        time.sleep(0.1)
    time.sleep(1)  # Until they have been told what to run.
    process.kill()
    deadline = time.monotonic() + 60
    while (left := members(process.pid)) and time.monotonic() < deadline:
        time.sleep(0.1)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert not left

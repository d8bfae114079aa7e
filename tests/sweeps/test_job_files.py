"""What a job finds in its folder, what it leaves there, and what the sweep makes of it."""

import errno
import os
import resource
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from cgu_domainbed.sweeps.manifest import Manifest
from cgu_domainbed.sweeps.parallel import run_parallel
from cgu_domainbed.sweeps.progress import Outcome, follow
from cgu_domainbed.sweeps.task import State, Task

TOO_LARGE = os.strerror(errno.EFBIG)


def job(folder, script):
    return Task(["sh", "-c", f'cd "$0"; {script}', str(folder)], folder)


def sweep(*tasks):
    return follow(run_parallel(list(tasks), [{}]), len(tasks))


@contextmanager
def room_for(size):
    """Files cannot grow past `size` bytes, here or in a child, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_retry_keeps_only_the_checkpoint_and_knows_that_it_is_in_a_sweep(tmp_path):
    for name in ("checkpoint.pt", "facts.json", "results.jsonl", "model.pkl", ".0123abcd.checkpoint.pt"):
        (tmp_path / name).touch()
    assert sweep(job(tmp_path, "printf $CGU_SWEEP > done"))
    assert {path.name for path in tmp_path.iterdir()} == {"checkpoint.pt", "done", "lock", "log.txt"}
    assert (tmp_path / "done").read_text() == "1"


def test_each_note_is_shown_once_with_its_first_job(tmp_path, capsys):
    first = job(tmp_path / "first", "echo 'Note: vit is ignored.'; echo 'No Note: here'; touch done")
    second = job(tmp_path / "second", "echo 'Note: vit is ignored.'; echo 'Note: damaged.' >&2; touch done")
    assert sweep(first, second)
    shown = capsys.readouterr().err
    assert shown.count("Note: ") == 2
    assert "Note: vit is ignored.\n    first in job first\n" in shown
    assert "Note: damaged.\n    first in job second\n" in shown


def test_a_full_disk_is_named_when_the_log_is_empty(tmp_path, capsys):
    task = job(tmp_path, "echo lost; echo done > done")
    with room_for(0):
        assert not sweep(task)
    assert task.log.read_text() == "" and task.state() == State.INCOMPLETE
    assert f"Cannot write in {tmp_path}: {TOO_LARGE}" in capsys.readouterr().err
    assert sweep(task)


@pytest.mark.parametrize(("room", "left"), [(12, '{"a": 1}\n'), (4, None)])
def test_a_record_that_was_cut_short_is_dropped(tmp_path, capsys, room, left):
    with room_for(room):
        assert not sweep(job(tmp_path, """printf '{"a": 1}\\n{"a": 2}\\n' > results.jsonl"""))
    records = tmp_path / "results.jsonl"
    assert (records.read_text() if records.exists() else None) == left


def test_half_a_model_is_dropped_and_the_checkpoint_stays(tmp_path, capsys):
    (tmp_path / "checkpoint.pt").touch()
    with room_for(4):
        assert not sweep(job(tmp_path, "printf weights > model.pkl"))
    assert {path.name for path in tmp_path.iterdir()} == {"checkpoint.pt", "lock", "log.txt"}


def test_a_folder_that_cannot_be_made_is_named(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert not sweep(job(tmp_path / "file" / "job", "touch done"))
    assert f"job: {os.strerror(errno.ENOTDIR)}" in capsys.readouterr().err


def test_another_failure_does_not_blame_the_disk(tmp_path, capsys):
    assert not sweep(job(tmp_path, "exit 1"))
    assert "write" not in capsys.readouterr().err


def test_a_job_that_was_taken_over_is_not_tidied(tmp_path):
    task = job(tmp_path, "printf half > results.jsonl; exec sleep 600")
    process, records = task.start({}), tmp_path / "results.jsonl"
    try:
        while not records.exists() and process.is_alive():
            time.sleep(0.02)
        Outcome.settle(task, 1)
        assert records.exists()
    finally:
        process.kill()
        process.join()


def test_a_full_disk_keeps_the_earlier_manifest(tmp_path):
    Manifest("earlier").write(tmp_path)
    with pytest.raises(OSError, match=f"{TOO_LARGE}.*sweep.json"), room_for(10):
        Manifest("later").write(tmp_path)
    assert Manifest.read(tmp_path).title == "earlier"
    assert list(map(Path, os.scandir(tmp_path))) == [tmp_path / "sweep.json"]

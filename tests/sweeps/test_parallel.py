import pytest

from cgu_domainbed.errors import InputError
from cgu_domainbed.sweeps import parallel
from cgu_domainbed.sweeps.parallel import run_parallel
from cgu_domainbed.sweeps.progress import follow
from cgu_domainbed.sweeps.slurm import run_on_slurm
from cgu_domainbed.sweeps.task import State, Task


@pytest.fixture
def tasks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *commands: [
        Task(["sh", "-c", f"{text} && touch {i}/done"], tmp_path / str(i)) for i, text in enumerate(commands)
    ]


@pytest.mark.parametrize(
    ("gpus", "jobs", "threads", "expected"),
    [
        ("", None, "", [("1", None)] * 8),
        ("", 3, "", [("2", None)] * 3),
        ("", 2, "64", [("4", None)] * 2),
        ("", 2, "1", [("1", None)] * 2),
        ("4,6,", None, "", [("4", "4"), ("4", "6")]),
        ("4,6", 4, "", [("2", "4"), ("2", "6")] * 2),
    ],
)
def test_eight_cores_are_shared_out(monkeypatch, gpus, jobs, threads, expected):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", gpus)
    monkeypatch.setenv("OMP_NUM_THREADS", threads)
    monkeypatch.setenv("CGU_JOBS", str(jobs or ""))
    assert [(s["OMP_NUM_THREADS"], s.get("CUDA_VISIBLE_DEVICES")) for s in parallel.slots()] == expected


def test_a_command_that_is_no_job_is_refused():
    with pytest.raises(InputError, match="with an --output_dir, not: echo"):
        Task.from_command("echo")


def test_zero_jobs_are_refused():
    with pytest.raises(InputError, match="--jobs must be at least 1"):
        parallel.slots(0)


def test_jobs_overlap_but_never_share_a_slot(tasks):
    # Each waits until both slots have been in use, and mkdir fails on a slot that is taken.
    both = "for i in $(seq 600); do [ -e a.used -a -e b.used ] && break; sleep 0.05; done"
    command = f"mkdir $SLOT && touch $SLOT.used && {both} && [ -e a.used -a -e b.used ] && rmdir $SLOT"
    assert follow(run_parallel(tasks(*[command] * 5), [{"SLOT": "a"}, {"SLOT": "b"}]), 5)


def test_failures_are_named_and_the_rest_still_run(tasks, tmp_path, capsys):
    jobs = tasks("echo out of $0; exit 3", "kill -9 $$", "touch last")
    assert not follow(run_parallel(jobs, [{}]), 3)
    report = capsys.readouterr().err
    for text in ("exit status 3", "out of sh", "killed by signal 9", "2 of 3 jobs failed", str(jobs[0].log)):
        assert text in report
    assert (tmp_path / "last").exists()


def test_stopping_the_launcher_stops_its_jobs(tasks):
    jobs = tasks("exec sleep 600", "until [ -e 0/lock ]; do sleep 0.05; done; sleep 0.2")
    outcomes = run_parallel(jobs, [{}, {}])
    next(outcomes)
    assert jobs[0].state() == State.RUNNING
    outcomes.close()
    assert jobs[0].state() == State.INCOMPLETE


@pytest.mark.parametrize(("options", "message"), [("", "not on PATH"), ("-p gpu", "long options")])
def test_slurm_says_what_is_wrong(tasks, monkeypatch, options, message):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("CGU_SLURM", options)
    with pytest.raises(InputError, match=message):
        next(run_on_slurm(tasks("true")))


def test_any_job_that_fills_the_gpu_is_told_what_to_lower(tasks, capsys):
    failing = tasks("echo torch.OutOfMemoryError: CUDA out of memory.; false")
    assert not follow(run_parallel(failing, [{}]), 1)
    assert "Lower batch_size" in "".join(capsys.readouterr())

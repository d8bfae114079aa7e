"""Runs `c8acfeb/sweep/experiment.toml`, and saves its jobs, one interrupted, their records and report.

Run it as `make_c8acfeb_models.py` says.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from cgu_domainbed.checkout.hook import set_patched

SWEEP = Path(__file__).absolute().parent / "c8acfeb" / "sweep"


def main():
    source = Path(os.environ.get("DOMAINBED_DIR") or "~/DomainBed").expanduser()
    with tempfile.TemporaryDirectory() as host:
        shutil.copytree(source / "domainbed", Path(host, "domainbed"), ignore=shutil.ignore_patterns("data"))
        set_patched(Path(host), True)
        path = {"PYTHONPATH": os.pathsep.join([host, os.environ["PYTHONPATH"]])}

        def cgu(command, **env):
            arguments = [sys.executable, "-m", "cgu_domainbed", *command.split()]
            return subprocess.run(arguments, cwd=SWEEP, env=os.environ | path | env).returncode

        assert cgu("sweep experiment.toml --output-dir jobs") == 0
        shutil.rmtree(next(SWEEP.glob("jobs/*CGUBayes_env2_*trial1*")))
        assert cgu("sweep experiment.toml --output-dir jobs", STOP_AT="2000") == 1
        assert cgu("report jobs --export records.jsonl.gz --output report.csv") == 0
    for log in [*SWEEP.glob("jobs/*/*.txt"), *SWEEP.glob("jobs/*/lock")]:  # They name this machine's folders.
        log.unlink()


if __name__ == "__main__":
    main()

"""Fixtures for tests against the real DomainBed, which always use a temporary copy of it."""

import importlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from cgu_domainbed.checkout.hook import set_patched

# One thread a process. The libraries read these when they are first imported.
for library in ("OMP", "MKL", "OPENBLAS", "NUMBA"):
    os.environ[f"{library}_NUM_THREADS"] = "1"


@dataclass(frozen=True)
class Host:
    path: Path
    env: dict[str, str]

    def run(self, *python_args, check=True, env=None, cwd=None):
        """Run Python with the host importable; `env` adds variables. The output comes back as text."""
        command = [sys.executable, *map(str, python_args)]
        process = subprocess.run(
            command, env=self.env | (env or {}), cwd=cwd or self.path.parent, capture_output=True, text=True
        )
        if check and process.returncode:
            pytest.fail(f"{command} exited with {process.returncode}:\n{process.stdout}\n{process.stderr}")
        return process


@pytest.fixture(scope="session")
def copy_checkout():
    """A function that makes an unpatched copy of the checkout in a given folder."""
    source = Path(os.environ.get("DOMAINBED_DIR") or "~/DomainBed").expanduser()
    if not (source / "domainbed" / "algorithms.py").is_file():
        pytest.skip(f"no DomainBed checkout at {source}: set DOMAINBED_DIR to run this test")

    def copy(path):
        bulk = shutil.ignore_patterns("__pycache__", "data", "results")
        shutil.copytree(source / "domainbed", path / "domainbed", ignore=bulk)
        set_patched(path, False)
        return path

    return copy


@pytest.fixture(scope="session")
def host(copy_checkout, tmp_path_factory):
    """A patched copy of the checkout, and the environment in which a new process finds it."""
    folder = tmp_path_factory.mktemp("host")
    path = copy_checkout(folder / "DomainBed")
    set_patched(path, True)
    # wilds asks PyPI for updates whenever it can import `outdated`; OUTDATED_IGNORE only hides the warning.
    offline = folder / "offline"
    offline.mkdir()
    (offline / "outdated.py").write_text("raise ImportError('the tests stay off the network')\n")

    def prepend(name, *folders):
        return {name: os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(name)]))}

    python = Path(sys.executable).parent
    return Host(path, dict(os.environ) | prepend("PYTHONPATH", path, offline) | prepend("PATH", python))


@pytest.fixture(scope="session")
def domainbed(host):
    """The `domainbed` package of the host's copy, imported into this process with its library modules."""
    sys.modules.setdefault("outdated", None)
    sys.path.insert(0, str(host.path))
    for module in ("algorithms", "command_launchers", "datasets", "hparams_registry", "model_selection"):
        importlib.import_module(f"domainbed.{module}")
    return sys.modules["domainbed"]

"""Finding what keeps the plugin from running inside DomainBed."""

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from cgu_domainbed.checkout.hook import is_patched
from cgu_domainbed.checkout.linking import linked_checkout

_HOST_IMPORTS = {"PIL": "pillow"} | {name: name for name in ("timm", "torch", "torchvision", "tqdm", "wilds")}
_PROBE = """
import json, sys
sys.modules["outdated"] = None  # keeps wilds off the network
from domainbed import algorithms, datasets
known = vars(algorithms) | vars(datasets)
names = algorithms.ALGORITHMS + datasets.DATASETS
print(json.dumps([name for name in names if "cgu_domainbed" in getattr(known.get(name), "__module__", "")]))
"""


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "problem"]
    text: str
    remedy: str = ""

    def __str__(self) -> str:
        return f"{self.level:<8}{self.text}" + (f"\n{'':<8}{self.remedy}" if self.remedy else "")


def diagnose() -> Iterator[Finding]:
    findings = check_setup()
    yield from findings
    yield _check_python()
    if all(finding.level != "problem" for finding in findings):
        yield _check_import()


def check_setup() -> list[Finding]:
    """The checks that need no import."""
    return [_check_entry_point(), *_check_checkout(), _check_packages()]


def _check_entry_point() -> Finding:
    if any(entry.value.startswith("cgu_domainbed.") for entry in entry_points(group="domainbed.plugins")):
        return Finding("ok", "The plugin is installed.")
    return Finding("problem", "The plugin's entry point is missing.", "In its folder, run: pip install .")


def _check_checkout() -> Iterator[Finding]:
    linked, spec = linked_checkout(), find_spec("domainbed")
    if spec is None or spec.origin is None:
        cause = f"The linked checkout {linked} is gone." if linked else "No DomainBed checkout is linked."
        yield Finding("problem", cause, "Run: cgu link PATH/TO/DomainBed")
        return
    found = Path(spec.origin).parents[1].resolve()
    if linked and found != linked.resolve():
        yield Finding(
            "note",
            f"{found} hides the linked checkout {linked}.",
            "To use the linked one, leave that folder, take it off PYTHONPATH or uninstall it.",
        )
    if is_patched(found):
        yield Finding("ok", f"DomainBed at {found} loads plugins.")
    else:
        yield Finding("problem", f"DomainBed at {found} does not load plugins.", f"Run: cgu link {found}")


def _check_packages() -> Finding:
    if missing := [package for module, package in _HOST_IMPORTS.items() if find_spec(module) is None]:
        remedy = f"Run: pip install {' '.join(missing)}"
        return Finding("problem", f"DomainBed imports what is not installed: {', '.join(missing)}.", remedy)
    return Finding("ok", "The packages that DomainBed imports are installed.")


def _check_python() -> Finding:
    # Folders are compared, since the interpreters of all virtual environments resolve to one file.
    found = shutil.which("python")
    if found and Path(found).parent.resolve() == Path(sys.executable).parent.resolve():
        return Finding("ok", "`python` on PATH is this interpreter.")
    return Finding(
        "note",
        f"DomainBed's own launchers start `python`, which is {found or 'not on PATH'}, not {sys.executable}.",
        "Activate this environment, or sweep with `--command_launcher parallel`.",
    )


def _check_import() -> Finding:
    probe = subprocess.run([sys.executable, "-c", _PROBE], capture_output=True, text=True, errors="replace")
    if probe.returncode:
        cause = (probe.stderr.strip().splitlines() or [f"exit status {probe.returncode}"])[-1]
        remedy = "For the traceback, run: python -c 'import domainbed.algorithms, domainbed.datasets'"
        return Finding("problem", f"Importing DomainBed fails: {cause}", remedy)
    if names := json.loads(probe.stdout.splitlines()[-1]):
        return Finding("ok", f"DomainBed lists {', '.join(names)}.")
    return Finding("problem", "DomainBed lists none of the plugin's names.", "Reinstall the plugin.")

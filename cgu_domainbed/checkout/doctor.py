"""Finding what keeps the plugin from running inside DomainBed."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

from cgu_domainbed.checkout.hook import is_patched
from cgu_domainbed.checkout.linking import linked_checkout
from cgu_domainbed.errors import InputError

_HOST_IMPORTS = {"PIL": "pillow"} | {name: name for name in ("timm", "torch", "torchvision", "tqdm", "wilds")}
_PROBE = """
import sys
sys.modules["outdated"] = None  # keeps wilds off the network
from domainbed import algorithms, datasets
known = vars(algorithms) | vars(datasets)
names = algorithms.ALGORITHMS + datasets.DATASETS
print(*(name for name in names if "cgu_domainbed" in getattr(known.get(name), "__module__", "")), sep=", ")
"""


def setup_problems() -> Iterator[str]:
    """Those that show without an import, each with its remedy."""
    if not any(entry.value.startswith("cgu_domainbed.") for entry in entry_points(group="domainbed.plugins")):
        yield "The plugin's entry point is missing. In its folder, run: pip install ."
    if not (found := _found_checkout()):
        linked = linked_checkout()
        cause = f"The linked checkout {linked} is gone." if linked else "No DomainBed checkout is linked."
        yield f"{cause} Run: cgu link PATH/TO/DomainBed"
    elif not is_patched(found):
        yield f"DomainBed at {found} does not load plugins. Run: cgu link {found}"
    if missing := [package for module, package in _HOST_IMPORTS.items() if find_spec(module) is None]:
        yield f"DomainBed imports what is not installed. Run: pip install {' '.join(missing)}"


def notes() -> Iterator[str]:
    """What may surprise, but stops nothing."""
    linked, found, python = linked_checkout(), _found_checkout(), shutil.which("python")
    if linked and found and found != linked.resolve():
        yield f"{found} hides the linked {linked}. Leave that folder, take it off PYTHONPATH or uninstall it."
    # Folders are compared, since the interpreters of all virtual environments resolve to one file.
    if not python or Path(python).parent.resolve() != Path(sys.executable).parent.resolve():
        yield (
            f"DomainBed's own launchers start `python`, which is {python or 'not on PATH'}, not "
            f"{sys.executable}. Activate this environment, or sweep with `--command_launcher parallel`."
        )


def registered() -> str:
    """A sentence that lists the plugin's names, as a new process finds them in DomainBed."""
    probe = subprocess.run([sys.executable, "-c", _PROBE], stdout=subprocess.PIPE, text=True)
    if probe.returncode:
        raise InputError("Importing DomainBed fails, as shown above.")
    if not (names := probe.stdout.splitlines()[-1]):
        raise InputError("DomainBed lists none of the plugin's names. Reinstall the plugin.")
    return f"DomainBed at {_found_checkout()} lists {names}."


def _found_checkout() -> Path | None:
    spec = find_spec("domainbed")
    return Path(spec.origin).parents[1].resolve() if spec and spec.origin else None

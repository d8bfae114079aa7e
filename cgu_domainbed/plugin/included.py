"""Users' own algorithm and dataset classes, from their own Python files."""

import hashlib
import inspect
import os
import sys
import traceback
from dataclasses import Field
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from domainbed import algorithms, datasets

from cgu_domainbed.declaration import SettingGroup
from cgu_domainbed.errors import InputError

_BASES = (algorithms.Algorithm, datasets.MultipleDomainDataset)
INCLUDED: dict[type, Path] = {}  # each class, with the file that brought it


def is_included(cls: type) -> bool:
    """Whether the class joined DomainBed from a user's file."""
    return cls in INCLUDED


def load_classes(path: Path) -> list[type]:
    """Run the file, once in a process. Returns its checked classes that DomainBed does not have yet."""
    path = path.resolve()
    classes = list(dict.fromkeys(filter(_is_offered, vars(_imported(path)).values())))
    if not classes:
        raise InputError(
            f"{path} holds no algorithm or dataset. Subclass domainbed.algorithms.Algorithm or "
            "domainbed.datasets.MultipleDomainDataset, under a name that does not start with an underscore."
        )
    new: dict[str, type] = {}
    for cls in classes:
        name = cls.__name__
        holder = new.get(name) or getattr(host_module(cls), name, cls)
        if holder is cls and not is_included(cls):
            _check(new.setdefault(name, cls), path)
        # An included file that another one imports runs twice, and makes each of its classes twice.
        elif not (is_included(holder) and inspect.getfile(holder) == inspect.getfile(cls)):
            files: dict[Any, Any] = INCLUDED | dict.fromkeys(new.values(), path)
            owner = files.get(holder) or getattr(holder, "__module__", "DomainBed")
            raise InputError(f"{path}: the name {name} is taken by {owner}. Rename the class.")
    INCLUDED.update(dict.fromkeys(new.values(), path))
    return list(new.values())


def host_module(cls: type) -> ModuleType:
    """Where DomainBed looks for such a class."""
    return algorithms if issubclass(cls, algorithms.Algorithm) else datasets


def _imported(path: Path) -> ModuleType:
    # Named below this module, so a file called datasets.py hides no library, and a new process that
    # unpickles one of its classes imports the plugin first, which runs the file.
    name = f"{__name__}.file_{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"
    if name in sys.modules:
        return sys.modules[name]
    spec = spec_from_file_location(name, path, submodule_search_locations=[str(path.parent)])
    if not (spec and spec.loader):
        raise InputError(f"Cannot include {path}, as its name does not end in .py.")
    sys.path.insert(0, str(path.parent))  # as for a script, so that it finds its neighbours
    module = sys.modules[name] = module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        del sys.modules[name]
        raise InputError(f"Cannot include {path}. {_located(error, path)}") from error
    return module


def _located(error: BaseException, path: Path) -> str:
    """The error, at the last line of the user's own that it passed through."""
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        return f"{error.filename}, line {error.lineno}: {type(error).__name__}: {error.msg}"
    places = [
        f"{frame.filename}, line {frame.lineno}: "
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).is_relative_to(path.parent)
        and not {"site-packages", "cgu_domainbed"}.intersection(Path(frame.filename).parts)
    ]
    return f"{''.join(places[-1:])}{type(error).__name__}: {error}"


def _is_offered(value: Any) -> bool:
    """Classes that the file imports count too, unless they are the host's or ours."""
    if not (inspect.isclass(value) and issubclass(value, _BASES)) or value.__name__.startswith("_"):
        return False
    module = value.__module__
    if module.startswith(("domainbed.", "cgu_domainbed.")) and not module.startswith(f"{__name__}."):
        return False
    is_base = value.__subclasses__() and not issubclass(value, algorithms.Algorithm)
    return not is_base or bool(getattr(value, "ENVIRONMENTS", None))


def _check(cls: type, path: Path) -> None:
    options, names = getattr(cls, "OPTIONS", SettingGroup), getattr(cls, "ENVIRONMENTS", None)
    is_group = inspect.isclass(options) and issubclass(options, SettingGroup)
    # Without the decorator, the fields stay as they were written, and none counts as a setting.
    if not is_group or any(isinstance(value, Field) for value in vars(options).values()):
        raise InputError(
            f"{path}: {cls.__name__}.OPTIONS must be a subclass of cgu_domainbed.declaration.SettingGroup, "
            "decorated with @dataclass."
        )
    has_domains = isinstance(names, list | tuple) and 1 < len(set(map(str, names))) == len(names)
    if not (has_domains or issubclass(cls, algorithms.Algorithm)):
        raise InputError(
            f"{path}: {cls.__name__} must list two or more distinct domains in a class attribute, as in "
            f'ENVIRONMENTS = ["north", "south", "west"], but has {names!r}.'
        )

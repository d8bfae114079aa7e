"""The code and data that a job depends on. Their names hold no path, so moving them changes nothing."""

import ast
import inspect
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from domainbed import datasets, hparams_registry, networks

import cgu_domainbed
from cgu_domainbed.data.caches import CACHE_FOLDER, content_digest, digest
from cgu_domainbed.plugin.datasets.described import DescribedDataset
from cgu_domainbed.plugin.hparams import classes_of, host_table
from cgu_domainbed.plugin.included import INCLUDED
from cgu_domainbed.plugin.job import Job
from cgu_domainbed.sweeps.manifest import settings_of
from cgu_domainbed.sweeps.sources import write_sources

_PACKAGE = Path(cgu_domainbed.__file__).parent
_TRAINS_NOTHING = {"checkout", "cli", "reports", "sweeps"}
_PLACES = ("data", "cache_dir")  # Of a description's keys.
_opened: list[set[Path]] = []  # Empty while no job listens: Python cannot remove an audit hook.


class Source(NamedTuple):
    digest: str
    place: str  # Where the user finds it.


Sources = dict[str, Source]


def sources_of(args: dict[str, Any], data_dir: Path | None, files: Iterable[str]) -> Sources:
    """Of a job with these arguments that read these `files`. What cannot be found is left out."""
    algorithm, dataset = args["algorithm"], args["dataset"]
    found, settings = of_classes(algorithm, dataset), settings_of(args)
    # The defaults and one draw stand for the ranges. Other algorithms' entries may change freely.
    drawn = [host_table(algorithm, dataset, seed) for seed in (None, 1)]
    tables = digest(json.dumps(drawn, default=float, sort_keys=True))
    found["DomainBed's hparams"] = Source(tables, hparams_registry.__file__)
    paths = {key: Path(value) for key, value in settings.items() if "hparams." in key and _is_file(value)}
    for start, root in _roots(dataset, data_dir).items():
        paths |= {name: root / name.removeprefix(start) for name in files if name.startswith(start)}
    return found | {name: _of_path(path) for name, path in paths.items() if path.exists()}


def look_again() -> None:
    """For a process that runs a second sweep."""
    _of_class.cache_clear()
    _of_path.cache_clear()


def _roots(dataset: str, data_dir: Path | None) -> dict[str, Path]:
    """The folders in which the dataset's own files are looked for, by the start of their names."""
    included = INCLUDED.get(getattr(datasets, dataset, object))
    roots = {"DATA_DIR/": data_dir, f"{dataset}/": included and included.parent}
    return {start: Path(root).absolute() for start, root in roots.items() if root}


class Reading:
    """Notes what a job opens and lists until its dataset is built, since no dataset declares its files."""

    def __init__(self, job: Job) -> None:
        self.job, self.args = job, job.args
        _of_path.cache_clear()  # A fork has those that its sweep saw.
        _listen()
        _opened[:] = [set()]

    def finish(self) -> None:
        """Write the digests of the job's sources to its folder."""
        paths, names = set(filter(self._is_data, _opened.pop())), []
        data_dir = getattr(self.args, "data_dir", None)
        for start, given in _roots(self.args.dataset, data_dir).items():
            for root in (given, given.resolve()):
                inside = {path for path in paths if root in path.parents}
                names += [start + path.relative_to(root).as_posix() for path in inside]
                paths -= inside
        found = sources_of(vars(self.args), data_dir, sorted(names))
        digests = {name: source.digest for name, source in found.items()}
        # A job's name holds these too. But only here does a report learn that they are the dataset's.
        if options := getattr(getattr(datasets, self.args.dataset), "OPTIONS", None):
            hparams, names = self.job.variables["hparams"], [n for n in options.rules() if n not in _PLACES]
            values = {name: _content(str(hparams.get(name))) for name in names}
            digests[f"the options of {self.args.dataset}"] = digest(values)
        write_sources(self.job.folder, digests)

    def _is_data(self, path: Path) -> bool:
        # The data folder may be a project's own, and hold its environment and its outputs too.
        elsewhere = (sys.prefix, _PACKAGE, Path(networks.__file__).parent, self.args.output_dir)
        is_derived = {CACHE_FOLDER, "__pycache__", "site-packages"}.intersection(path.parts)
        is_elsewhere = any(path.is_relative_to(Path(folder).absolute()) for folder in elsewhere)
        return not (is_derived or is_elsewhere or path.suffix == ".py")


@cache
def _listen() -> None:
    def hear(event: str, args: tuple[Any, ...]) -> None:
        if _opened and event in ("open", "os.scandir", "os.listdir"):
            is_writing = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)
            caller = sys._getframe().f_back
            is_import = caller and caller.f_code.co_filename.startswith("<frozen importlib")
            if isinstance(args[0], str | Path) and not (is_writing or is_import):
                _opened[0].add(Path(args[0]).absolute())

    sys.addaudithook(hear)


def of_classes(algorithm: str, dataset: str) -> Sources:
    """As this process first saw them. Its forks run the classes that it loaded, whatever is edited later."""
    classes = (base for cls in classes_of(algorithm, dataset) for base in cls.__mro__)
    return {name: source for cls in classes for name, source in _of_class(cls).items()}


@cache
def _of_class(cls: type) -> Sources:
    module, name = cls.__module__, cls.__name__
    if "DESCRIPTION" in vars(cls) and issubclass(cls, DescribedDataset):
        return _of_description(cls)
    if path := INCLUDED.get(cls):
        beside = {file.relative_to(path.parent).as_posix(): file for file in _imported_by(path)}
        files = {f"the file of {name}": path} | {f"{n}, which {name} imports": f for n, f in beside.items()}
        return {key: Source(_of_code(file.read_bytes()), str(file)) for key, file in files.items()}
    if module.startswith("domainbed."):
        # A class at a time, since researchers add their own to the same file.
        return {
            f"DomainBed's {name}": Source(_of_code(inspect.getsource(cls)), inspect.getfile(cls)),
            "DomainBed's networks": Source(_of_code(inspect.getsource(networks)), networks.__file__),
        }
    is_ours = module.startswith("cgu_domainbed.") and ".included." not in module
    return {"cgu-domainbed": _of_package()} if is_ours else {}


def _of_description(dataset: type[DescribedDataset]) -> Sources:
    name, description, data = dataset.__name__, dataset.DESCRIPTION, dataset.data()
    choices = {key: value for key, value in vars(description.source).items() if key not in _PLACES}
    settings = {key: _content(value) for key, value in description.settings.items()}
    settings |= {"augment": "true"} if description.augment else {}
    place = description.source.data
    files = {*(path for path in [place, *place.rglob("*")] if path.is_file()), *(data.paths or ())}
    files = {path for path in files if CACHE_FOLDER not in path.parts}
    content = [(os.path.relpath(path, place), content_digest(path)) for path in sorted(files)]
    return {
        f"the description of {name}": Source(digest([repr(choices), settings]), str(description.path)),
        f"the data of {name}": Source(digest(content), str(place)),
    }


def _is_file(value: Any) -> bool:
    return isinstance(value, str) and os.path.isfile(value)  # noqa: PTH113 - pathlib raises on long text.


def _content(value: str) -> str:
    return content_digest(Path(value)) if _is_file(value) else value


@cache
def _of_path(path: Path) -> Source:
    """A folder counts by the names and sizes in it, since a dataset of photos only lists them."""
    if path.is_file():
        return Source(content_digest(path)[:16], str(path))
    entries = [entry for entry in path.iterdir() if entry.name[0] != "." and entry.name != CACHE_FOLDER]
    listed = sorted((entry.name, entry.is_file() and entry.stat().st_size) for entry in entries)
    return Source(digest(listed), str(path))


@cache
def _of_package() -> Source:
    files = [f for f in _PACKAGE.rglob("*.py") if f.relative_to(_PACKAGE).parts[0] not in _TRAINS_NOTHING]
    return Source(digest([content_digest(file) for file in sorted(files)]), "The code of cgu-domainbed")


def _of_code(text: str | bytes) -> str:
    """Comments and layout do not count."""
    try:
        return digest(ast.unparse(ast.parse(text)))
    except SyntaxError:
        return digest(repr(text))


def _imported_by(first: Path) -> list[Path]:
    """The user's other files that this one imports, directly or not, and even inside a function."""
    found = [first]
    for file in found:
        for root, module in _imports(file, first.parent):
            parts = [part for part in module.split(".") if part]
            for stem in (root.joinpath(*parts[:end]) for end in range(1, len(parts) + 1)):
                paths = stem.with_suffix(".py"), stem / "__init__.py"
                found += [path for path in paths if path.is_file() and path not in found]
    return [path for path in found[1:] if first.parent in path.parents]


def _imports(file: Path, folder: Path) -> Iterator[tuple[Path, str]]:
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from ((folder, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                root = file.parents[node.level - 1] if node.level else folder
                yield from ((root, f"{node.module or ''}.{alias.name}") for alias in node.names)

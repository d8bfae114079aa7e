"""Packages that only some uses need. pyproject.toml lists them as extras."""

from importlib.util import find_spec

from cgu_domainbed.errors import InputError


def require(module: str, purpose: str, package: str | None = None) -> None:
    """Refuse with the install command if `module` is missing. `package` is its name for pip, if another."""
    if find_spec(module) is None:
        name = package or module
        raise InputError(f"{purpose} needs the package {name}. Install it with `pip install {name}`.")

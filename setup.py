"""Package layout. The metadata is in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    # patches/ ships inside the package, so that `cgu link` works from a wheel.
    packages=[*find_packages(include=["cgu_domainbed*"]), "cgu_domainbed.patches"],
    package_dir={"cgu_domainbed.patches": "patches"},
    package_data={"": ["py.typed", "*.patch", "*.jinja"]},
)

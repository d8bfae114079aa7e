import os
import shutil
import site
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from cgu_domainbed.checkout.hook import init_file, is_patched
from cgu_domainbed.checkout.linking import link, linked_checkout, unlink
from cgu_domainbed.errors import InputError


def snapshot(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    return {path: (path.read_bytes(), path.stat().st_mode) for path in paths}


@pytest.fixture
def checkout(copy_checkout, tmp_path):
    return copy_checkout(tmp_path / "Domain Bed é")


@pytest.fixture
def site_dir(tmp_path):
    return tmp_path / "site"


def new_environment(folder, with_packages):
    """A function that runs Python in a throwaway environment, so that no test links the real one."""
    venv.create(folder, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    if with_packages:
        # Not site.addsitedir, which would also bring in a link that the user made.
        lines = [f"sys.path += {site.getsitepackages()!r}"]
        finders = [path for name in site.getsitepackages() for path in Path(name).glob("__editable__*.pth")]
        lines += [f"site.addpackage({str(path.parent)!r}, {path.name!r}, set())" for path in finders]
        Path(paths["purelib"], "parent.pth").write_text("; ".join(["import site, sys", *lines]) + "\n")
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*args):
        command = [Path(paths["scripts"], "python"), *args]
        return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)

    return run


def test_link_repeats_and_unlink_restores(checkout, site_dir):
    init_file(checkout).chmod(0o755)
    before = snapshot(checkout)
    assert len(link(checkout, site_dir)) == 2
    assert link(checkout / "domainbed", site_dir) == []
    assert [path for path, state in snapshot(checkout).items() if before[path] != state] == [
        init_file(checkout)
    ]
    assert len(unlink(site_dir=site_dir)) == 2
    assert snapshot(checkout) == before and not any(site_dir.iterdir())
    assert unlink(site_dir=site_dir) == []


def test_linking_another_checkout_restores_the_first(checkout, copy_checkout, tmp_path, site_dir):
    before, other = snapshot(checkout), copy_checkout(tmp_path / "other")
    link(checkout, site_dir)
    link(other, site_dir)
    assert snapshot(checkout) == before
    unlink(checkout, site_dir)
    assert linked_checkout(site_dir) == other and is_patched(other)


def test_unlink_after_the_checkout_is_deleted(checkout, site_dir):
    link(checkout, site_dir)
    shutil.rmtree(checkout)
    unlink(checkout, site_dir)
    assert linked_checkout(site_dir) is None


def test_failed_link_changes_nothing(checkout, site_dir):
    before = snapshot(checkout)
    site_dir.write_text("a file, so nothing can be written below it")
    with pytest.raises(InputError, match="Cannot write"):
        link(checkout, site_dir)
    assert snapshot(checkout) == before


def test_half_a_patch_is_refused(checkout, site_dir):
    link(checkout, site_dir)
    init = init_file(checkout)
    init.write_bytes(init.read_bytes().split(b"# <<<")[0])
    with pytest.raises(InputError, match="half of the patch"):
        unlink(site_dir=site_dir)


@pytest.mark.parametrize(("name", "cause"), [(".", "has no domainbed"), ("absent", "does not exist")])
def test_other_folders_are_refused(tmp_path, site_dir, name, cause):
    with pytest.raises(InputError, match=cause):
        link(tmp_path / name, site_dir)


def test_linked_checkout_imports_without_the_plugin(checkout, site_dir, tmp_path):
    link(checkout, site_dir)
    python = new_environment(tmp_path / "bare", with_packages=False)
    process = python("-c", f"import sys; sys.path.append({str(checkout)!r}); import domainbed")
    assert process.returncode == 0, process.stderr


def test_commands_in_a_new_environment(checkout, tmp_path):
    python = new_environment(tmp_path / "env", with_packages=True)
    source = init_file(checkout).read_bytes()

    def cgu(*args):
        process = python("-m", "cgu_domainbed", *args)
        return process.returncode, process.stdout + process.stderr

    def assert_problem(text):
        status, output = cgu("doctor")
        assert status == 1 and text in output and "cgu link" in output, output

    assert_problem("No DomainBed checkout is linked")
    assert cgu("link", checkout)[0] == 0
    status, output = cgu("doctor")
    assert status == 0 and "CGUBayes" in output, output
    init_file(checkout).write_bytes(source)
    assert_problem("does not load plugins")
    checkout.rename(tmp_path / "moved")
    assert_problem("is gone")
    assert cgu("unlink")[0] == 0
    assert_problem("No DomainBed checkout is linked")

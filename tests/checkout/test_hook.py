import shutil
import subprocess
from importlib.resources import files

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from cgu_domainbed.checkout.hook import init_file, with_hook, without_hook

PATCH = files("cgu_domainbed.patches") / "load-plugins.patch"


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([b"x = 1", b"# \xe9", b"\n", b"\r\n", b"\r", b" "])).map(b"".join))
@example(b"\xef\xbb\xbf")
def test_hook_only_adds_and_comes_off_exactly(source):
    patched = with_hook(source)
    assert patched.startswith(source) and patched != source
    assert with_hook(patched) == patched
    assert without_hook(patched) == source


@pytest.mark.parametrize("source", [b"", b"x = 1", b"x = 1\r\n", b"if True:\r\n    x = 1", b"# note"])
def test_patched_file_compiles_and_keeps_its_line_endings(source):
    patched = with_hook(source)
    assert "_entry_points" in compile(patched, "__init__.py", "exec").co_names
    assert patched.count(b"\r\n") == (patched.count(b"\n") if b"\r" in source else 0)


def test_later_edits_survive():
    assert without_hook(b"a = 0\n" + with_hook(b"x = 1\n") + b"y = 2\n") == b"a = 0\nx = 1\ny = 2\n"


def test_patch_holds_no_line_of_the_host():
    hunk = PATCH.read_text().split("@@\n")[1]
    assert {line[0] for line in hunk.splitlines()} == {"+"}


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_applies_the_patch_to_the_same_effect(copy_checkout, tmp_path):
    init = init_file(copy_checkout(tmp_path))
    source = init.read_bytes()
    subprocess.run(["git", "apply", "--unidiff-zero", str(PATCH)], cwd=tmp_path, check=True)
    assert init.read_bytes() == with_hook(source)

"""Jobs often run where the package is read-only."""

import runpy

import numba
import pytest

SOURCE = "from cgu_domainbed.graphs.compiled import entry\n@entry\ndef twice(x): return 2 * x\n"


@pytest.mark.parametrize("folder", ["__pycache__", "elsewhere"])
def test_a_kernel_is_cached_beside_its_file_or_in_numba_cache_dir(tmp_path, monkeypatch, folder):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "" if folder == "__pycache__" else str(tmp_path / folder))
    (tmp_path / "doubling.py").write_text(SOURCE)
    assert runpy.run_path(str(tmp_path / "doubling.py"))["twice"](21) == 42
    assert list((tmp_path / folder).rglob("*.nbc"))


def test_with_nowhere_to_write_a_kernel_runs_and_the_remedy_is_named(tmp_path, monkeypatch):
    (tmp_path / "doubling.py").write_text(SOURCE)
    (blocked := tmp_path / "__pycache__").touch()  # Unlike a permission, a file in the way stops root too.
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for home in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(home, str(blocked))
    with pytest.warns(UserWarning, match="NUMBA_CACHE_DIR"):
        assert runpy.run_path(str(tmp_path / "doubling.py"))["twice"](21) == 42

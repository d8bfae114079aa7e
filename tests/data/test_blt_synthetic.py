import numpy as np
import pytest

from cgu_domainbed.cli import main
from cgu_domainbed.data.blt import mechanics
from cgu_domainbed.data.blt.cache import open_blt
from cgu_domainbed.data.blt.protocols import RATIOS
from cgu_domainbed.data.blt.synthetic import simulate_blt, write_blt
from cgu_domainbed.errors import InputError


@pytest.fixture(scope="module")
def history():
    return mechanics.load_history(200, np.random.default_rng(0))


def test_stress_is_the_derivative_of_the_energy(history):
    def energy(stretch):
        strain = ((stretch / history.permanent_set) ** 2 - 1) / 2
        exponent = np.einsum("...i,ij,...j", strain, mechanics.STIFFNESS, strain)
        return (1 - history.softening[..., 0]) * mechanics.MODULUS_KPA / 2 * np.expm1(exponent)

    for axis, step in enumerate(1e-6 * np.eye(2)):
        slope = (energy(history.stretch + step) - energy(history.stretch - step)) / 2e-6
        np.testing.assert_allclose(slope, history.stress[..., axis], rtol=1e-5)


def test_ratios_anisotropy_damage_and_noise(history):
    np.testing.assert_allclose(history.stress[:, 7] / history.stress[:, 7].max(axis=1, keepdims=True), RATIOS)
    assert (history.stretch[0, :, 0] < history.stretch[0, :, 1]).all()
    assert (np.diff(history.softening.ravel()) > 0).all()
    assert (np.diff(history.permanent_set.reshape(-1, 2), axis=0) > 0).all()
    error = history.measured_stress - history.stress
    assert error[history.stress > 100].std() > 3 * error[history.stress < 20].std()


def test_the_seed_decides_everything():
    first, again, other = (simulate_blt(16, seed, frames=10) for seed in (0, 0, 1))
    assert first.images[0].shape == (10, 1, 16, 16)
    np.testing.assert_array_equal(first.images, again.images)
    assert not np.array_equal(first.images, other.images)


@pytest.mark.filterwarnings("ignore:.*simulated frames")
@pytest.mark.parametrize("layout", ["table", "folders"])
def test_full_frames_come_back_through_the_real_loader(tmp_path, layout):
    assert main(["prepare", "blt-synthetic", str(tmp_path / "BLT"), "--layout", layout, "--frames", "3"]) == 0
    assert main(["prepare", "blt", "--data-dir", str(tmp_path), "--size", "64"]) == 0
    with pytest.warns(UserWarning, match="simulated"):
        loaded = open_blt(tmp_path)
    direct = simulate_blt(frames=3)
    np.testing.assert_array_equal(loaded.stresses, direct.stresses)
    assert np.abs(np.array(loaded.images, float) - direct.images).mean() < 4


def test_other_files_are_never_overwritten(tmp_path):
    (tmp_path / "stresses.csv").touch()
    with pytest.raises(InputError, match="holds other files"):
        write_blt(tmp_path)

"""A simulated sheet of soft tissue under stress-controlled biaxial load cycles.

The sheet has Fung's energy W = (1 − D) c/2 (exp(EᵀAE) − 1) in the elastic Green strains E = (λₑ² − 1)/2.
Its stretch is λ = λₑ λₚ. The softening D and the permanent set λₚ grow with the load that it has carried.
The constants give a J-shaped, anisotropic response of a valve leaflet's order; they fit no specimen.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cgu_domainbed.data.blt.protocols import RATIOS

Array = NDArray[np.float64]

MODULUS_KPA = 5.0
STIFFNESS = np.array([[14.0, 2.0], [2.0, 6.0]])  # A. The fibres run along x.
PRELOAD_KPA = 1.0
PEAK_KPA = 150.0
CYCLES = 5
# What softening and set tend to, and the cycles at full load that bring them 63% of the way.
FINAL_SOFTENING = 0.3
FINAL_SET = np.array([0.03, 0.06])
FATIGUE_CYCLES = 15.0
# The load cell's standard deviation: a floor plus a share of the load.
NOISE_KPA = 0.3
NOISE_SHARE = 0.02


@dataclass(frozen=True)
class History:
    """The whole test, frame by frame. Each array is (protocols, frames, 2), but `softening` ends in 1."""

    stress: Array
    measured_stress: Array
    stretch: Array
    permanent_set: Array
    softening: Array


def load_history(frames: int, rng: np.random.Generator) -> History:
    """Run the seven protocols in order on one specimen. Stresses are first Piola-Kirchhoff, in kPa."""
    # The camera's clock is not locked to the load, so cycles do not repeat the same stresses.
    phase = (np.arange(frames) + rng.random((len(RATIOS), frames))) * CYCLES / frames
    load = PRELOAD_KPA + (PEAK_KPA - PRELOAD_KPA) * (1 - np.abs(2 * (phase % 1) - 1))
    stress = load[..., None] * np.array(RATIOS)[:, None]
    # A triangular cycle averages half its peak, so a cycle at full load adds 1.
    dose = np.cumsum(stress.reshape(-1, 2), axis=0).reshape(stress.shape) * 2 * CYCLES / (frames * PEAK_KPA)
    softening = -FINAL_SOFTENING * np.expm1(-dose.mean(axis=-1, keepdims=True) / FATIGUE_CYCLES)
    permanent_set = 1 - FINAL_SET * np.expm1(-dose / FATIGUE_CYCLES)
    # P = ∂W/∂λ = (1 − D) P_fresh(λₑ) / λₚ
    stretch = elastic_stretch(stress * permanent_set / (1 - softening)) * permanent_set
    noise = (NOISE_KPA + NOISE_SHARE * stress) / (1 - softening) * rng.standard_normal(stress.shape)
    return History(stress, stress + noise, stretch, permanent_set, softening)


def elastic_stretch(stress: Array) -> Array:
    """The stretches (..., 2) at which the fresh sheet carries `stress`, by Newton's method."""
    stretch = np.full(stress.shape, 1.1)
    for _ in range(100):
        strain = (stretch**2 - 1) / 2
        linear = strain @ STIFFNESS
        scale = MODULUS_KPA * np.exp((strain * linear).sum(axis=-1, keepdims=True))
        direction = stretch * linear
        # ∂P/∂λ over `scale`
        tangent = 2 * _outer(direction) + _outer(stretch) * STIFFNESS + linear[..., None] * np.eye(2)
        step = np.linalg.solve(tangent, (stress / scale - direction)[..., None])[..., 0]
        # A full step from the soft toe of the curve would overflow the exponential.
        stretch += step / np.maximum(1, np.abs(step).max(axis=-1, keepdims=True) / 0.05)
        if np.abs(step).max() < 1e-12:
            return stretch
    raise ArithmeticError("The sheet's stretches did not converge.")


def _outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]

"""What refining the probe and the positions has found, in a few numbers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ptyrecon.analysis.aberrations import USUAL_ORDER, probe_aberrations, pupil_of
from ptyrecon.io.result import Reconstruction

MIN_DOUBTFUL_STRAIN = 0.01
STRAIN_SIGNIFICANCE = 3.0  # standard errors
EVEN_RATIO = 2.5


def affine_fit(recorded_m: np.ndarray, refined_m: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix that best carries (y, x) offsets from the centre to the refined ones, and the rest."""
    offsets_m = recorded_m - recorded_m.mean(0)
    moves_m = refined_m - recorded_m
    moves_m = moves_m - moves_m.mean(0)
    strain = np.linalg.lstsq(offsets_m, moves_m, rcond=1e-6)[0].T
    return np.eye(2) + strain, moves_m - offsets_m @ strain.T


@dataclass(frozen=True)
class Strain:
    """How refined positions differ from the recorded ones, as shares of the scan's size."""

    scale: float  # alike along both axes, as a wrong distance gives
    distortion: float  # the most that any direction is stretched beyond that
    error: float  # of either, from how the positions scatter

    @property
    def is_even(self) -> bool:
        """Whether a wrong pixel size would explain it."""
        return abs(self.scale) > max(EVEN_RATIO * self.distortion, STRAIN_SIGNIFICANCE * self.error)

    @property
    def is_doubtful(self) -> bool:
        return abs(self.scale) + self.distortion > max(MIN_DOUBTFUL_STRAIN, STRAIN_SIGNIFICANCE * self.error)


def strain_of(result: Reconstruction) -> Strain | None:
    if result.recorded_positions_m is None:
        return None
    recorded_m = result.recorded_positions_m[result.used]
    matrix, rest_m = affine_fit(recorded_m, result.positions_m[result.used])
    most, least = np.linalg.svd(matrix, compute_uv=False).tolist()
    spread_m = math.sqrt(np.square(recorded_m - recorded_m.mean(0)).sum() / 2)
    return Strain((most + least) / 2 - 1, (most - least) / 2, float(rest_m.std()) / (spread_m or math.inf))


def probe_defocus_m(result: Reconstruction) -> float | None:
    """From the curvature of the strongest mode's pupil, whose phase has the slope 2πλ·defocus·k."""
    if result.wavelength_m is None:
        return None
    pupil, _ = pupil_of(result)
    moment = 0.0
    spread = 0.0
    for lines, pixel_m in zip((pupil, pupil.T), result.beam_pixel_m, strict=True):
        products = lines[1:] * lines[:-1].conj()
        step_per_m = 1 / (len(lines) * pixel_m)
        weights = abs(products) ** 2 + 1e-300
        k_per_m = np.broadcast_to(np.arange(len(products))[:, None] * step_per_m, products.shape)
        k_per_m = k_per_m - np.average(k_per_m, weights=weights)
        moment += (weights * k_per_m * np.angle(products * products.sum().conj())).sum() / step_per_m
        spread += (weights * k_per_m**2).sum()
    return float(moment / (spread * 2 * math.pi * result.wavelength_m))


def describe_refinement(result: Reconstruction) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if result.is_fourier:
        # The defocus is that of the best focus, which spherical aberration moves away from C10.
        if (plain := probe_aberrations(result, 1)) and (
            aberrations := probe_aberrations(result, USUAL_ORDER)
        ):
            found |= {"defocus_m": -plain["C10"], "aberrations": aberrations}
    elif aberrations := probe_aberrations(result):
        found["defocus_m"] = -aberrations["C10"]
        found["aberrations"] = aberrations
    elif result.propagation == "far" and (defocus_m := probe_defocus_m(result)) is not None:
        found["defocus_m"] = defocus_m
    if "spectrum_weights" in result.corrections:
        found["spectrum_weights"] = result.corrections["spectrum_weights"].tolist()
    if result.recorded_positions_m is not None:
        matrix, rest_m = affine_fit(result.recorded_positions_m[result.used], result.positions_m[result.used])
        found["affine"] = matrix.tolist()
        found["scan_scale"] = math.sqrt(abs(np.linalg.det(matrix)))
        found["scan_turn_deg"] = math.degrees(math.atan2(matrix[1, 0] - matrix[0, 1], matrix.trace()))
        if result.is_fourier:
            moves_m = (result.positions_m - result.recorded_positions_m)[result.used]
            found["led_move_m"] = moves_m.mean(0).tolist()
            found["jitter_rms_m"] = math.sqrt(np.square(rest_m).sum(1).mean())
        else:
            found["jitter_rms_px"] = math.sqrt(np.square(rest_m / result.pixel_m).sum(1).mean())
    return found

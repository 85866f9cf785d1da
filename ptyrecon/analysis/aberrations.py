"""Reads a lens's aberrations out of a fitted probe, from the slopes of its pupil's phase."""

import math

import numpy as np
import torch

from ptyrecon.design.aberration_keys import MAX_ORDER, TERMS
from ptyrecon.io.result import PUPIL_PIXEL, Reconstruction
from ptyrecon.physics.aberrations import term_rad_per_m

# Of the pupil's typical intensity. Fainter pixels are not part of it.
PUPIL_THRESHOLD = 0.25
# Higher orders blur the lower ones, so they are fitted only if they leave less than this share of the misfit.
USUAL_ORDER = 3
HIGHER_ORDER_SHARE = 0.3
MIN_SLOPES_PER_TERM = 4
# A pupil whose phase differs from the fit by more than this, from pixel to pixel, is not a lens's.
MAX_RESIDUAL_RAD = 0.5
UNWRAPPING_ROUNDS = 3


def pupil_of(result: Reconstruction) -> tuple[np.ndarray, np.ndarray]:
    """It is (y, x) and centred. Second, its (2,) pixel in cycles a metre."""
    probe = result.probe[0].astype(complex)
    if result.is_fourier:  # the light goes from the specimen to the focus, and a probe's the other way
        return probe.conj(), result.corrections[PUPIL_PIXEL]
    pupil = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(probe)))
    return pupil, 1 / np.multiply(pupil.shape, result.beam_pixel_m)


class _PupilSlopes:
    """The steps of χ between the pupil's neighbouring pixels, which are known but for whole turns."""

    def __init__(self, result: Reconstruction, wavelength_m: float) -> None:
        pupil, pixel_per_m = pupil_of(result)
        intensity = abs(pupil) ** 2
        is_lit = intensity > PUPIL_THRESHOLD * np.average(intensity, weights=intensity)
        pupil = np.where(is_lit, pupil, 0)
        indices = np.arange(pupil.size).reshape(pupil.shape)
        firsts = np.concatenate([indices[:-1].ravel(), indices[:, :-1].ravel()])
        seconds = np.concatenate([indices[1:].ravel(), indices[:, 1:].ravel()])
        products = pupil.flat[firsts] * pupil.flat[seconds].conj()
        pairs = np.flatnonzero(products)
        self.products = products[pairs]
        self._wavelength_m = wavelength_m
        pixels = np.indices(pupil.shape)
        from_axis = pixels - pixels[:, is_lit].mean(1)[:, None, None]
        k_per_m = from_axis * pixel_per_m[:, None, None]
        # (y and x, first and second, pairs)
        self._k_per_m = torch.from_numpy(k_per_m.reshape(2, -1)[:, [firsts[pairs], seconds[pairs]]])

    def by_terms(self, terms: list[tuple[int, int]]) -> np.ndarray:
        """(pairs, numbers): the steps for a metre of each term, and of its turned twin if it has one."""
        columns = []
        for order, symmetry in terms:
            first, second = term_rad_per_m(
                order, symmetry, self._k_per_m[0], self._k_per_m[1], self._wavelength_m
            ).numpy()
            steps = second - first
            columns += [steps.real, steps.imag][: 1 + bool(symmetry)]
        return np.stack(columns, 1)

    def fit(
        self, terms: list[tuple[int, int]], steps_rad: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """The coefficients, their steps, and the RMS misfit. `steps_rad` settles the whole turns."""
        design = self.by_terms(terms)
        weights = np.sqrt(abs(self.products) / abs(self.products).sum())
        sizes = np.linalg.norm(design, axis=0).clip(min=1e-300)
        for _ in range(UNWRAPPING_ROUNDS):
            unwrapped = steps_rad + np.angle(self.products * np.exp(-1j * steps_rad))
            found = (
                np.linalg.lstsq(weights[:, None] * design / sizes, weights * unwrapped, rcond=None)[0] / sizes
            )
            steps_rad = design @ found
        return found, steps_rad, float(np.linalg.norm(weights * (unwrapped - steps_rad)))


def probe_aberrations(result: Reconstruction, max_order: int = MAX_ORDER) -> dict[str, float] | None:
    """Of the strongest mode at the first slice, by name and in SI units. None if no lens would make it."""
    if result.wavelength_m is None or result.propagation == "near":
        return None
    slopes = _PupilSlopes(result, result.wavelength_m)
    steps_rad = np.zeros(len(slopes.products))
    best: tuple[list[tuple[int, int]], np.ndarray, float] | None = None
    for order in (each for each in (1, USUAL_ORDER, MAX_ORDER) if each <= max_order):
        # The first term is the probe's place in its window.
        terms = [(0, 1), *(term for term in TERMS if term[0] <= order)]
        if len(steps_rad) < 2 * MIN_SLOPES_PER_TERM * len(terms):
            break
        found, steps_rad, misfit_rad = slopes.fit(terms, steps_rad)
        if best is None or order <= USUAL_ORDER or misfit_rad < HIGHER_ORDER_SHARE * best[2]:
            best = terms, found, misfit_rad
    if best is None or best[2] > MAX_RESIDUAL_RAD:
        return None
    numbers = iter(best[1][2:].tolist())
    aberrations = {}
    for order, symmetry in best[0][1:]:
        if symmetry:
            along, across = next(numbers), next(numbers)
            aberrations[f"C{order}{symmetry}"] = math.hypot(along, across)
            aberrations[f"phi{order}{symmetry}"] = math.atan2(across, along) / symmetry
        else:
            aberrations[f"C{order}0"] = next(numbers)
    return aberrations

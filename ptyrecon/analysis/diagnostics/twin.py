"""Tells an image from its conjugate, which a scan turned by 180° fits equally well."""

import logging
import math

import numpy as np
from scipy import ndimage

from ptyrecon.analysis.region import scanned_region
from ptyrecon.analysis.unwrapping import unwrapped
from ptyrecon.io.result import Reconstruction
from ptyrecon.physics.optics import MIN_LIGHT_WAVELENGTH_M

log = logging.getLogger(__name__)

INNER_SCALE = 0.95
# Only features between these sizes count: finer ones are mostly noise, and coarser ones converge late.
FINE_PX = 1.5
COARSE_PX = 12
CHARGE_PX = (1.0, 2.0)  # the smoothings of the Laplacian, which shows the charge
# Below these, an image does not tell itself from its conjugate.
MIN_CORRELATION = 0.2
MIN_ABSORPTION_PER_RAD = 0.02
MIN_SKEWNESS = 0.2
LEAST_AMPLITUDE = 0.5  # of the mean
TINY = 1e-30


def _band(image: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter(image, FINE_PX) - ndimage.gaussian_filter(image, COARSE_PX)


def _skewness(values: np.ndarray) -> float:
    return float(np.mean((values - values.mean()) ** 3) / (values.std() ** 3 + TINY))


def sign_evidence(result: Reconstruction) -> float:
    """Positive if the image is physical, negative if its conjugate is; beyond ±1 where that is clear."""
    if result.incidence_rad is not None:  # what is dark may be raised or sunk
        return 0.0
    inside = scanned_region(result.positions_px, result.phase_rad.shape[1:], INNER_SCALE, margin_px=1)
    wave = result.transmission.prod(0)
    phase = result.phase_rad.sum(0)
    if not result.is_unwrapped:
        phase, _ = unwrapped(phase, np.ones_like(inside))
    if result.radiation == "electron":  # matter is sparse and advances the phase
        charges = (-ndimage.gaussian_laplace(phase, smoothing_px) for smoothing_px in CHARGE_PX)
        of_charge = max((_skewness(charge[inside]) for charge in charges), key=abs)
        of_phase = _skewness(_band(phase)[inside])
        log.debug("The charge has a skewness of %.2f, and the phase of %.2f.", of_charge, of_phase)
        # A hole is as sparse as a particle, but holds no charge. So the phase may only confirm.
        return (max(of_charge, of_phase, key=abs) if of_charge * of_phase > 0 else of_charge) / MIN_SKEWNESS

    if result.is_fourier:  # where a stain lets little through, the phase means little
        inside &= abs(wave) > LEAST_AMPLITUDE * abs(wave).mean()
    phase = _band(phase)
    amplitude = _band(abs(wave) / abs(wave)[inside].mean())
    parts = np.column_stack([phase[inside], amplitude[inside]])
    # A slightly wrong defocus turns the phase's curvature into amplitude, which says nothing of its sign.
    nuisance = np.column_stack([ndimage.laplace(phase)[inside], np.ones(inside.sum())])
    parts -= nuisance @ np.linalg.lstsq(nuisance, parts, rcond=None)[0]
    (of_phase, shared), (_, of_amplitude) = np.cov(parts.T) + TINY * np.eye(2)
    correlation = shared / math.sqrt(of_phase * of_amplitude)
    # In a lattice, phase and curvature are much alike, and what is left of the phase says little.
    absorption = shared / math.sqrt(of_phase * (phase[inside].var() + TINY))
    log.debug("Phase and amplitude correlate by %.2f, at %.3f a radian.", correlation, absorption)
    evidence = float(min(correlation / MIN_CORRELATION, absorption / MIN_ABSORPTION_PER_RAD, key=abs))
    # Matter absorbs X-rays and lowers their phase; glass and cells, in light, raise it.
    is_light = (result.wavelength_m or 0) > MIN_LIGHT_WAVELENGTH_M
    return -evidence if is_light else evidence

"""`model.probe.file`: a stored probe, brought to the pixel and the window of the cleaned frames."""

import logging
from pathlib import Path

import numpy as np

from ptyrecon.data.cleaning import Cleaning
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.units import format_length
from ptyrecon.io.probes import KEY, read_probe
from ptyrecon.messages import InputError
from ptyrecon.physics.optics import Optics

log = logging.getLogger(__name__)

SAME_PIXEL = 1e-4
# A probe that must lose more than the rest of its light is of another experiment, or in another unit.
MIN_KEPT_SHARE = 0.5
MAX_PIXEL_RATIO = 16


def _middle(waves: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    top, left = np.array(waves.shape[-2:]) // 2 - np.array(shape) // 2
    return waves[..., top : top + shape[0], left : left + shape[1]]


def _cleaned_like_frames(probe: np.ndarray, cleaning: Cleaning) -> np.ndarray:
    """It suits the far-field frames as recorded, so it is cropped and binned with them."""
    axes = (1, 2)
    spectrum = _middle(np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(probe, axes)), axes), cleaning.crop)
    return _middle(
        np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(spectrum, axes)), axes), cleaning.frame_shape
    )


def _interpolator(old_size: int, old_pixel_m: float, size: int, pixel_m: float) -> np.ndarray:
    """(size, old size), through the frequencies that both grids hold. Beyond the old window it gives zero."""
    old_m = (np.arange(old_size) - old_size // 2) * old_pixel_m
    new_m = (np.arange(size) - size // 2) * pixel_m
    per_m = np.fft.fftfreq(old_size, old_pixel_m)
    per_m = per_m[abs(per_m) * pixel_m <= 0.5 + SAME_PIXEL]
    matrix = np.exp(2j * np.pi * np.outer(new_m, per_m)) @ np.exp(-2j * np.pi * np.outer(per_m, old_m))
    is_inside = (new_m >= old_m[0] - old_pixel_m / 2) & (new_m < old_m[-1] + old_pixel_m / 2)
    return matrix * is_inside[:, None] * np.sqrt(pixel_m / old_pixel_m) / old_size


def _resampled(probe: np.ndarray, pixel_m: tuple[float, float], optics: Optics, label: str) -> np.ndarray:
    """It keeps its size in metres, and its counts."""
    old = f"{probe.shape[1]} x {probe.shape[2]} pixels of {format_length(pixel_m[0])}"
    new = f"{optics.window[0]} x {optics.window[1]} of {optics.describe_pixel()}"
    along_y, along_x = map(_interpolator, probe.shape[1:], pixel_m, optics.window, optics.pixel_m)
    resampled = along_y @ probe @ along_x.T
    kept_share = np.square(abs(resampled)).sum() / np.square(abs(probe)).sum()
    ratio = np.exp(abs(np.log(np.divide(pixel_m, optics.pixel_m))).max())
    if kept_share < MIN_KEPT_SHARE or ratio > MAX_PIXEL_RATIO:
        raise InputError(
            f"{label} has {old}, which does not suit this scan's {new}. "
            "Check the geometry, or state the probe's true pixel in model.probe.pixel.",
            KEY,
        )
    log.info("The probe is resampled from %s to %s, which keeps %.0f%% of it.", old, new, 100 * kept_share)
    return resampled


def given_probe(design: DesignValues, cleaning: Cleaning, optics: Optics) -> np.ndarray | None:
    """(modes, y, x) complex, centred. `optics` are those of the frames as recorded."""
    settings = design.model.probe
    if settings.stored is None:
        return None
    file = settings.file or (design.data.file if design.data else None)
    if file is None:
        raise InputError("there is no data file to take this array from. Add file.", KEY)
    stored = read_probe(Path(file), settings.dataset)
    pixel_m = settings.pixel_m or stored.pixel_m
    cleaned = cleaning.optics(optics)
    modelled = cleaned.modelled_as(design.model.detector)

    def suits(other: Optics) -> bool:
        is_same_pixel = pixel_m is None or np.allclose(pixel_m, other.pixel_m, rtol=SAME_PIXEL, atol=0)
        return is_same_pixel and stored.waves.shape[1:] == other.window

    def as_modelled(waves: np.ndarray) -> np.ndarray:
        return waves if modelled == cleaned else _resampled(waves, cleaned.pixel_m, modelled, stored.label)

    if suits(modelled):
        return stored.waves
    if suits(cleaned):
        return as_modelled(stored.waves)
    if (
        suits(optics)
        and optics.near_distance_m is None
        and (np.array(cleaning.crop) <= optics.frame_shape).all()
    ):
        return as_modelled(_cleaned_like_frames(stored.waves, cleaning))
    if pixel_m is None:
        raise InputError(
            f"{stored.label} is {stored.waves.shape[1:]} and the frames are {cleaned.frame_shape}. "
            "State its pixel in model.probe.pixel, so that it can be resampled.",
            KEY,
        )
    return _resampled(stored.waves, pixel_m, modelled, stored.label)

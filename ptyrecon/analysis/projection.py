"""From a fitted object to numbers that can be published.

The frames fix neither the offset and the ramp of the object's phase, nor the scale of its amplitude, since
the probe can take these up. They are fixed here, by empty space where there is any.
"""

from dataclasses import replace

import numpy as np
from scipy import fft, ndimage

from ptyrecon.analysis.empty_space import find_empty_space
from ptyrecon.analysis.planes import plane_through
from ptyrecon.analysis.region import mean_step
from ptyrecon.analysis.twin import MIN_LIGHT_WAVELENGTH_M
from ptyrecon.design.fields import Box, EmptySpace
from ptyrecon.io.projection import Projection, Reference
from ptyrecon.io.result import Reconstruction

# Of the typical light. A little under a half, which is what the outermost positions get.
MIN_LIGHT_SHARE = 0.4
MIN_AMPLITUDE = 1e-6


def well_lit(result: Reconstruction) -> np.ndarray:
    """(y, x) bool. Gaps as narrow as the scan's step count as lit."""
    shape = result.phase_rad.shape[1:]
    corners = np.rint(result.positions_px).astype(int) - np.array(result.probe.shape[1:]) // 2
    visits = np.zeros(shape)
    np.add.at(visits, tuple(corners.clip(0, np.subtract(shape, 1)).T), 1)
    intensity = np.square(abs(result.probe.astype(complex))).sum(0)
    quick = [fft.next_fast_len(side + window) for side, window in zip(shape, intensity.shape, strict=True)]
    spectrum = fft.rfft2(visits, quick) * fft.rfft2(intensity, quick)
    blur_px = min(mean_step(result.positions_px) / 2, min(intensity.shape) / 4)
    light = fft.irfft2(ndimage.fourier_gaussian(spectrum, blur_px, quick[1]), quick)[: shape[0], : shape[1]]
    typical = np.square(light).sum() / light.sum()
    return light >= MIN_LIGHT_SHARE * typical


def _mean_ramp_rad(wave: np.ndarray, scanned: np.ndarray) -> np.ndarray:
    along_y = (wave[1:] * wave[:-1].conj())[scanned[1:]].sum()
    along_x = (wave[:, 1:] * wave[:, :-1].conj())[scanned[:, 1:]].sum()
    return np.angle(along_y) * np.arange(len(wave))[:, None] + np.angle(along_x) * np.arange(wave.shape[1])


def _unwrapped(phase_rad: np.ndarray, scanned: np.ndarray) -> np.ndarray:
    """Up to a plane."""
    wave = np.exp(1j * phase_rad)
    wave *= np.exp(-1j * _mean_ramp_rad(wave, scanned))
    level_rad = np.angle(wave * wave[scanned].sum().conj())
    if abs(level_rad[scanned]).max() < np.pi / 2 or min(scanned.shape) < 2:  # then it has no jump
        return level_rad
    from skimage.restoration import unwrap_phase  # which is slow to import

    return np.ma.filled(unwrap_phase(np.ma.array(level_rad, mask=~scanned), rng=0), 0.0)


def _inside_boxes(boxes: tuple[Box, ...], shape: tuple[int, ...]) -> np.ndarray:
    inside = np.zeros(shape, bool)
    for (top, bottom), (left, right) in boxes:
        rows = slice(int(top * shape[0]), int(np.ceil(bottom * shape[0])))
        columns = slice(int(left * shape[1]), int(np.ceil(right * shape[1])))
        inside[rows, columns] = True
    return inside


def sign_of_matter(result: Reconstruction) -> int:
    """X-rays run ahead in matter, whereas light and electrons fall behind."""
    is_x_ray = result.radiation != "electron" and (result.wavelength_m or 0) < MIN_LIGHT_WAVELENGTH_M
    return -1 if is_x_ray else 1


def levelled(projection: Projection, level: np.ndarray) -> Projection:
    """With no phase and an amplitude of 1 in the pixels `level`, as nearly as a plane and a factor can."""
    phase_rad = projection.phase_rad - plane_through(projection.phase_rad, level)
    amplitude = projection.amplitude / projection.amplitude[level].mean()
    return replace(
        projection,
        phase_rad=np.where(projection.scanned, phase_rad, 0).astype(projection.phase_rad.dtype),
        amplitude=np.where(projection.scanned, amplitude, 1).astype(projection.amplitude.dtype),
    )


def referenced(raw: Projection, empty_space: EmptySpace, sign: int) -> Projection:
    """`raw` is unwrapped. `empty_space` is the design's key, and `sign` that of matter's phase."""
    crop = raw.cropped()
    empty = np.zeros_like(raw.scanned)
    reference: Reference = "found" if empty_space == "auto" else "stated"
    if empty_space == "auto":
        empty[raw.box] = find_empty_space(crop.phase_rad.astype(float), crop.amplitude, crop.scanned, sign)
    elif empty_space != "none":
        empty[raw.box] = _inside_boxes(empty_space, crop.scanned.shape) & crop.scanned
    if not empty.any():
        return levelled(replace(raw, empty=empty, reference="none"), raw.scanned)
    return levelled(replace(raw, empty=empty, reference=reference), empty)


def project(result: Reconstruction, empty_space: EmptySpace = "auto") -> Projection:
    """On the object's own grid."""
    scanned = well_lit(result)
    raw = Projection(
        phase_rad=result.phase_rad.sum(0),
        amplitude=abs(result.transmission).prod(0).clip(min=MIN_AMPLITUDE),
        scanned=scanned,
        empty=np.zeros_like(scanned),
        reference="none",
        pixel_m=result.pixel_m,
        origin_m=result.origin_m,
    )
    if not result.is_unwrapped:
        raw.phase_rad[raw.box] = _unwrapped(raw.phase_rad[raw.box].astype(float), scanned[raw.box])
    projection = referenced(raw, empty_space, sign_of_matter(result))
    if "flux" in result.corrections:  # then the frames leave a gradient of the amplitude open too
        gradient = np.exp(plane_through(np.log(projection.amplitude), projection.level))
        projection.amplitude[scanned] /= gradient[scanned]
        return levelled(projection, projection.level)
    return projection


def with_projection(result: Reconstruction, empty_space: EmptySpace = "auto") -> Reconstruction:
    """A result of an earlier release, or of a run under way, has none yet."""
    return result if result.projection else replace(result, projection=project(result, empty_space))

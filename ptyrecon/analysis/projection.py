"""From a fitted object to numbers that can be published.

The frames fix neither the offset and the ramp of the object's phase, nor the scale of its amplitude, since
the probe can take these up. They are fixed here, by empty space where there is any.
"""

import math
from dataclasses import replace

import numpy as np
from scipy import fft, ndimage

from ptyrecon.analysis.empty_space import find_empty_space
from ptyrecon.analysis.planes import Plane, plane_through
from ptyrecon.analysis.region import mean_step
from ptyrecon.analysis.unwrapping import unwrap_by_tiles_, unwrapped
from ptyrecon.design.fields import Box, EmptySpace
from ptyrecon.io.large_images import bands, folder_of, is_wide, new_images, thinning, tiles
from ptyrecon.io.projection import Projection, Reference
from ptyrecon.io.result import Reconstruction
from ptyrecon.physics.optics import MIN_LIGHT_WAVELENGTH_M

# Of the typical light. A little under a half, which is what the outermost positions get.
MIN_LIGHT_SHARE = 0.4
MIN_AMPLITUDE = 1e-6
BLUR_REACH_SIGMAS = 5
GLANCE_PX = 600**2  # about what a picture can show
# Of the clearest amplitude. Between these, a microscope's phase fades out.
OPAQUE_AMPLITUDES = (0.06, 0.15)


def _light(result: Reconstruction, corners: np.ndarray, tile: tuple[slice, slice]) -> np.ndarray:
    """On a tile, from the windows at these (frames, 2) corners. It is blurred over half a step."""
    intensity = np.square(abs(result.probe.astype(complex))).sum(0)
    blur_px = min(mean_step(result.positions_px) / 2, min(intensity.shape) / 4)
    reach_px = np.array(intensity.shape) + math.ceil(BLUR_REACH_SIGMAS * blur_px)
    starts = np.maximum(0, [side.start for side in tile] - reach_px)
    stops = np.minimum(result.phase_rad.shape[1:], [side.stop for side in tile] + reach_px)
    visits = np.zeros(stops - starts)
    np.add.at(visits, tuple((corners - starts)[((corners >= starts) & (corners < stops)).all(1)].T), 1)
    quick = [fft.next_fast_len(int(side)) for side in np.add(visits.shape, intensity.shape)]
    spectrum = fft.rfft2(visits, quick) * fft.rfft2(intensity, quick)
    light = fft.irfft2(ndimage.fourier_gaussian(spectrum, blur_px, quick[1]), quick)
    return light[
        tuple(slice(side.start - start, side.stop - start) for side, start in zip(tile, starts, strict=True))
    ]


def well_lit(result: Reconstruction) -> np.ndarray:
    """(y, x) bool. Gaps as narrow as the scan's step count as lit."""
    shape = result.phase_rad.shape[1:]
    if result.is_fourier:
        return np.ones(shape, bool)
    corners = np.rint(result.positions_px).astype(int) - np.array(result.probe.shape[1:]) // 2
    corners = corners.clip(0, np.subtract(shape, 1))
    light = new_images(shape, float, folder_of(result.phase_rad))
    total = squares = 0.0
    for tile in tiles(shape).values():
        light[tile] = part = _light(result, corners, tile)
        total += part.sum()
        squares += np.square(part).sum()
    scanned = new_images(shape, bool, folder_of(result.phase_rad))
    for rows in bands(shape):
        scanned[rows, :] = light[rows, :] >= MIN_LIGHT_SHARE * squares / total
    return scanned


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


def _amplitude(transmission: np.ndarray) -> np.ndarray:
    return abs(transmission).prod(0).clip(min=MIN_AMPLITUDE)


def _settled(raw: Projection, result: Reconstruction, empty_space: EmptySpace) -> Projection:
    """`raw` is unwrapped."""
    projection = referenced(raw, empty_space, sign_of_matter(result))
    # Then a scan's frames leave a gradient of the amplitude open too.
    if "flux" in result.corrections and not result.is_fourier:
        gradient = np.exp(plane_through(np.log(projection.amplitude), projection.level))
        projection.amplitude[raw.scanned] /= gradient[raw.scanned]
        return levelled(projection, projection.level)
    return projection


def _project_wide(result: Reconstruction, scanned: np.ndarray, empty_space: EmptySpace) -> Projection:
    """The reference is settled on a thinned copy. What that took away is a plane, so it holds in between."""
    shape = scanned.shape
    folder = folder_of(result.phase_rad)
    raw_rad = new_images(shape, float, folder)
    if result.is_unwrapped:
        for rows in bands(shape):
            raw_rad[rows, :] = result.phase_rad[:, rows, :].sum(0)
    else:
        unwrap_by_tiles_(result.phase_rad, scanned, raw_rad)

    stride = thinning(shape)
    thin = Projection(
        phase_rad=np.nan_to_num(raw_rad[::stride, ::stride]),
        amplitude=_amplitude(result.transmission[:, ::stride, ::stride]).astype(float),
        scanned=scanned[::stride, ::stride],
        empty=np.zeros_like(scanned[::stride, ::stride]),
        reference="none",
        pixel_m=result.pixel_m,
        origin_m=result.origin_m,
    )
    settled = _settled(thin, result, empty_space)
    taken_rad = Plane.through(thin.phase_rad - settled.phase_rad, thin.scanned)
    log_factor = Plane.through(np.log(settled.amplitude / thin.amplitude), thin.scanned)

    phase_rad, amplitude = (new_images(shape, result.phase_rad.dtype, folder) for _ in range(2))
    empty = new_images(shape, bool, folder)
    x = np.arange(shape[1])
    for rows in bands(shape):
        y = np.arange(rows.start, rows.stop)
        inside = scanned[rows, :]
        phase_rad[rows, :] = np.where(inside, raw_rad[rows, :] - taken_rad.at(y / stride, x / stride), 0)
        factor = np.exp(log_factor.at(y / stride, x / stride))
        amplitude[rows, :] = np.where(inside, factor * _amplitude(result.transmission[:, rows, :]), 1)
        empty[rows, :] = inside & settled.empty[y[:, None] // stride, x // stride]
    return replace(settled, phase_rad=phase_rad, amplitude=amplitude, scanned=scanned, empty=empty)


def _phase_where_lit(result: Reconstruction) -> np.ndarray:
    """It fades out where a microscope's specimen is opaque, as unwrapping would add up the noise there."""
    shape = result.phase_rad.shape
    stride = thinning(shape)
    clearest = np.percentile(abs(result.transmission[:, ::stride, ::stride]), 99)
    phase_rad = new_images(shape, result.phase_rad.dtype, folder_of(result.phase_rad))
    for rows in bands(shape):
        shares = np.interp(
            abs(result.transmission[:, rows, :]), np.multiply(OPAQUE_AMPLITUDES, clearest), (0, 1)
        )
        phase_rad[:, rows, :] = result.phase_rad[:, rows, :] * shares
    return phase_rad


def project(result: Reconstruction, empty_space: EmptySpace = "auto") -> Projection:
    """On the object's own grid."""
    if result.is_fourier:
        result = replace(result, phase_rad=_phase_where_lit(result))
        # The images hardly hold the slow phase, by which empty space would be found.
        empty_space = "none" if empty_space == "auto" else empty_space
    scanned = well_lit(result)
    if is_wide(scanned.shape):
        return _project_wide(result, scanned, empty_space)
    raw = Projection(
        phase_rad=result.phase_rad.sum(0),
        amplitude=_amplitude(result.transmission),
        scanned=scanned,
        empty=np.zeros_like(scanned),
        reference="none",
        pixel_m=result.pixel_m,
        origin_m=result.origin_m,
    )
    if not result.is_unwrapped:
        raw.phase_rad[raw.box], _ = unwrapped(raw.phase_rad[raw.box].astype(float), scanned[raw.box])
    return _settled(raw, result, empty_space)


def with_projection(result: Reconstruction, empty_space: EmptySpace = "auto") -> Reconstruction:
    """A result of an earlier release, or of a run under way, has none yet."""
    return result if result.projection else replace(result, projection=project(result, empty_space))


def at_a_glance(result: Reconstruction, empty_space: EmptySpace) -> Reconstruction:
    """A projected copy for a quick picture. It is thinned, so that a wide object takes no longer."""
    stride = math.ceil(math.sqrt(math.prod(result.phase_rad.shape[1:]) / GLANCE_PX))
    kept = np.s_[:, ::stride, ::stride]
    thin = replace(
        result,
        transmission=result.transmission[kept],
        phase_rad=result.phase_rad[kept],
        probe=result.probe[kept],
        pixel_m=(stride * result.pixel_m[0], stride * result.pixel_m[1]),
    )
    return replace(with_projection(thin, empty_space), probe=result.probe, thinned_by=stride)

"""Finds regions of the detector that get no light where some is expected, such as a beamstop and its arm."""

import numpy as np
from scipy import ndimage

from ptyrecon.data.beam import beam_pixels

# The specimen's scattered light is measured so many pixels from the beam's edge.
BAND_PX = (1.5, 3.5)
# Where so many counts are expected in each pixel, a patch of them is not empty by chance.
SURE_COUNTS = 8
# A hole in the beam is a shadow if it gets less than this share of the light that is scattered outwards.
SHADOW_SHARE = 0.1
MIN_MISSING_COUNTS = 25
MAX_ARM_PX = 4


def _band(distances_px: np.ndarray) -> np.ndarray:
    return (distances_px > BAND_PX[0]) & (distances_px <= BAND_PX[1])


def _never_counting(counts: np.ndarray, good: np.ndarray, scattered: float) -> np.ndarray:
    """Patches without any count, right beside pixels that have plenty."""
    is_blank = ndimage.binary_opening((counts == 0) | ~good, np.ones((2, 2)))
    is_live = good & ~is_blank
    if not ((is_blank & good).any() and is_live.any()) or scattered < SURE_COUNTS:
        return np.zeros_like(good)
    nearest_live = tuple(
        ndimage.distance_transform_edt(~is_live, return_distances=False, return_indices=True)
    )
    # The dimmest pixel around, since light that fades away leaves some with few counts.
    dimmest = ndimage.minimum_filter(np.where(is_live & (counts > 0), counts, np.inf), 5)[nearest_live]
    is_sure = is_blank & good & (dimmest >= SURE_COUNTS) & np.isfinite(dimmest)
    # Single pixels at a shadow's ragged edge belong to it.
    return ndimage.binary_dilation(is_sure, np.ones((3, 3))) & (counts == 0)


def _dark_holes(
    counts: np.ndarray, good: np.ndarray, beam: np.ndarray, hull: np.ndarray, scattered: float
) -> np.ndarray:
    """Those in the beam that are too dim to be sure of each pixel, or that hold stray counts."""
    shadows = np.zeros_like(good)
    holes, _ = ndimage.label(hull & ~beam)
    inside = _band(ndimage.distance_transform_edt(~beam)) & good
    for number in np.unique(holes[inside & (holes > 0)]):
        is_hole = holes == number
        band = counts[is_hole & inside]
        is_dark = np.median(band) <= SHADOW_SHARE * scattered and band.mean() < 2 * SHADOW_SHARE * scattered
        if is_dark and len(band) * scattered > MIN_MISSING_COUNTS:
            shadows |= ndimage.binary_dilation(is_hole) & (
                counts <= SHADOW_SHARE * scattered + 2 * band.mean()
            )
    return shadows


def find_shadows(counts: np.ndarray, good: np.ndarray) -> np.ndarray:
    """(y, x) bool, from the counts of a whole scan.

    A stop before the specimen, as a zone plate has, casts none: the specimen scatters light into its hole.
    """
    filled = ndimage.median_filter(counts * good, 3)
    beam = beam_pixels(filled) | (~good & ndimage.binary_dilation(beam_pixels(filled)))
    if not (beam & good).any():
        return np.zeros_like(good)
    # The beam with its holes, also those that an arm opens to the outside.
    hull = ndimage.binary_fill_holes(beam | ndimage.binary_closing(beam, np.ones((3, 3)), MAX_ARM_PX // 2))
    outside = _band(ndimage.distance_transform_edt(~hull)) & good
    # Where the beam fills the detector, light is expected everywhere.
    scattered = float(np.mean(counts[outside]) if outside.any() else np.median(counts[beam & good]))
    return _never_counting(counts, good, scattered) | _dark_holes(counts, good, beam, hull, scattered)

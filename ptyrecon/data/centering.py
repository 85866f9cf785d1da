"""Where the direct beam is on the detector."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from ptyrecon.data.cleaning import SUMS, Cleaning
from ptyrecon.data.loading import good_pixels
from ptyrecon.data.source import FrameSource
from ptyrecon.io.formats import reading

SAMPLED_FRAMES = 64
BEAM_THRESHOLD = 0.25


def bright_level(frame: np.ndarray) -> float:
    """The value above which half of the counts lie. Unlike the maximum, it ignores a hot pixel."""
    values = np.sort(frame, axis=None)
    return float(values[np.searchsorted(values.cumsum(), values.sum() / 2)])


def beam_center(mean_frame: np.ndarray, good: np.ndarray) -> np.ndarray:
    """The (y, x) point about which the bright part of the frame is most nearly symmetric.

    A centre of mass would be pulled aside by a gap, a beamstop or an unevenly lit aperture.
    """
    shown = np.minimum(mean_frame, BEAM_THRESHOLD * bright_level(mean_frame * good)) * good
    padded = 2 * np.array(shown.shape)
    image, square, mask = (np.fft.rfft2(part, padded, (0, 1)) for part in (shown, shown**2, good))
    # Over the pairs of good pixels that mirror each other: their product, and the mean of their squares.
    shared, possible = (np.fft.irfft2(product, padded, (0, 1)) for product in (image * image, square * mask))
    match = ndimage.gaussian_filter(shared / (possible + 0.05 * possible.max()), 0.7)
    return np.array(np.unravel_index(match.argmax(), match.shape)) / 2


def sampled_mean(source: FrameSource) -> tuple[np.ndarray, np.ndarray]:
    """The mean of some frames over the whole detector, and its good pixels."""
    whole = replace(
        Cleaning.none(source.cleaning.recorded_shape),
        is_wrapped=source.cleaning.is_wrapped,
        dark=source.cleaning.dark,
    )
    frames = np.unique(np.linspace(0, source.frames.num_frames - 1, SAMPLED_FRAMES).round().astype(int))
    tallies = whole.new_tallies()
    with reading(source.frames.label, "data.frames"):
        for block in source.frames.read_frames(frames):
            whole.clean(block, tallies)
    good, _ = good_pixels(replace(source, cleaning=whole), tallies, len(frames))
    return tallies[SUMS] * good / len(frames), good


def find_center(source: FrameSource) -> tuple[int, int]:
    y, x = np.ceil(beam_center(*sampled_mean(source))).astype(int).tolist()
    return y, x

"""Where the direct beam is on the detector."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from ptyrecon.data.beam import bright_level
from ptyrecon.data.cleaning import MARKERS, SQUARES, SUMS
from ptyrecon.data.loading import read_tallies
from ptyrecon.data.screening.bad_frames import BURST_FACTOR
from ptyrecon.data.screening.bad_pixels import find_bad_pixels
from ptyrecon.data.source import FrameSource

SAMPLED_FRAMES = 64
BEAM_THRESHOLD = 0.25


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


@dataclass(frozen=True)
class Sample:
    """Of some frames, over the whole detector. All arrays are (y, x) and centred."""

    mean_frame: np.ndarray
    variance: np.ndarray
    good: np.ndarray
    num_frames: int


def sample_of(source: FrameSource) -> Sample:
    source = replace(source, cleaning=source.cleaning.uncut())
    frames = np.unique(np.linspace(0, source.frames.num_frames - 1, SAMPLED_FRAMES).round().astype(int))
    tallies, totals = read_tallies(source, frames)
    is_usual = totals <= BURST_FACTOR * np.percentile(totals, 75)
    if not is_usual.all() and totals[is_usual].any():
        frames = frames[is_usual]
        tallies, _ = read_tallies(source, frames)
    pixels = find_bad_pixels(source, tallies, len(frames))
    good = pixels.good if pixels.strike_levels is None else pixels.good & np.isinf(pixels.strike_levels)
    mean_frame, mean_square = tallies[[SUMS, SQUARES]] * good / (len(frames) - tallies[MARKERS]).clip(min=1)
    return Sample(mean_frame, mean_square - mean_frame**2, good, len(frames))


def find_center(source: FrameSource) -> tuple[int, int]:
    sample = sample_of(source)
    y, x = np.ceil(beam_center(sample.mean_frame, sample.good)).astype(int).tolist()
    return y, x

"""What a sample of the frames shows of the detector, before cleaning hides it."""

import math
from dataclasses import replace

import numpy as np

from ptyrecon.data.calibration.centering import Sample
from ptyrecon.data.calibration.noise_level import NoiseLevel, measure_noise, pairs_to_measure
from ptyrecon.data.mask import holds_no_count
from ptyrecon.data.screening.bad_frames import BURST_FACTOR
from ptyrecon.data.source import FrameSource, ScanSource
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.base import LoadedArray


def in_memory(source: ScanSource) -> ScanSource:
    """Pairs of neighbouring frames from all over the scan, so that they are read only once."""
    stored = source.frames
    indices = np.arange(stored.num_frames)
    if len(indices) > 1:
        indices = np.union1d(*pairs_to_measure(source.positions_m, math.prod(stored.frame_shape)))
    with reading(stored.label, "data.frames"):
        return replace(source.only(indices), frames=LoadedArray(stored.label, stored.read_frames(indices)))


def is_count(source: FrameSource, stored: np.ndarray) -> np.ndarray:
    """Where (frames, y, x) as stored are neither masked nor markers."""
    is_good = ~holds_no_count(stored) & (True if source.good is None else source.good)
    return is_good if source.cleaning.ceiling is None else is_good & (stored <= source.cleaning.ceiling)


def noise_as_read(source: ScanSource, sample: Sample, saturation: float | None) -> NoiseLevel:
    """Of a few frames, in their stored layout and the design's unit. Negative readings stay."""
    cleaning = source.cleaning
    stored = source.frames.read()
    is_read = is_count(source, stored)
    good = cleaning.as_stored(sample.good)
    frames = np.where(is_read & good, stored, 0).astype(float)
    frames = frames.clip(min=0) ** 2 if cleaning.is_amplitude else frames
    totals = frames.sum((1, 2))
    typical = np.median(totals)
    is_usual = (typical <= 0) | ((totals < BURST_FACTOR * typical) & (totals > typical / BURST_FACTOR))
    good = good & (is_read & (stored < (saturation or np.inf)))[is_usual].all(0)
    frames = frames if is_usual.all() else frames[is_usual]
    frames -= 0 if cleaning.dark is None else cleaning.dark
    frames /= cleaning.gain
    return measure_noise(frames, source.positions_m[is_usual], good)

"""Frames that are computed when they are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from ptyrecon.design.simulate_keys import SimulatedDetector
from ptyrecon.io.formats.base import Block, StoredArray
from ptyrecon.physics.canvas import Canvas
from ptyrecon.physics.optics import Optics
from ptyrecon.physics.randomness import Stream, generator
from ptyrecon.simulation.faults import Exposures
from ptyrecon.simulation.light import reflected

# The point spread also brings in light from beyond the detector's edge, up to so many sigmas away.
SPREAD_REACH = 4


@dataclass(frozen=True)
class Multislice:
    """An experiment in one colour, on a grid of its own that may reach to wider angles than the detector."""

    optics: Optics
    canvas: Canvas
    spectrum: np.ndarray  # (modes, y, x), the probe's unitary FFT
    variations_rad: np.ndarray  # (shapes, y, x): phases of the pupil, which each frame weighs in its own way
    specimens: Sequence[
        Sequence[np.ndarray]
    ]  # incoherent states; each has (object y, object x) transmissions
    propagator: np.ndarray  # (y, x), after each layer
    gap_m: float

    def far_field(self, exposures: Exposures, frame: int, oversample: int) -> np.ndarray:
        """(y, x) intensity on the window's grid, with its zero frequency at [0, 0]."""
        path_m = exposures.paths_m[frame]
        return np.mean([self._at(place_m, exposures, frame, oversample) for place_m in path_m], 0)

    def _at(self, place_m: np.ndarray, exposures: Exposures, frame: int, oversample: int) -> np.ndarray:
        ((top, left),), (shift_px,) = self.canvas.locate(place_m[None])
        height, width = self.canvas.window
        descan_px = oversample * exposures.descan_px[frame]
        walk_px = exposures.tilts_rad[frame] * self.gap_m / self.canvas.pixel_m
        propagator = ndimage.fourier_shift(self.propagator, walk_px)
        variation_rad = np.tensordot(exposures.probe_weights[frame], self.variations_rad, 1)
        # A layer stands for the matter about it, so the first one lies half a gap deep.
        entering = ndimage.fourier_shift(self.spectrum, (0, *(shift_px + walk_px / 2)))
        entering *= np.exp(1j * variation_rad)
        intensity = np.zeros(self.canvas.window)
        for layers in self.specimens:
            spectrum = entering
            for depth, layer in enumerate(layers, 1):
                # Propagating once too often, after the last slice, changes no far-field intensity.
                wave = fft.ifft2(spectrum)
                wave *= layer[top : top + height, left : left + width]
                if depth == len(layers) and descan_px.any():
                    along_y = np.exp(2j * np.pi * descan_px[0] * np.arange(height) / height)
                    along_x = np.exp(2j * np.pi * descan_px[1] * np.arange(width) / width)
                    wave *= np.outer(along_y, along_x)
                spectrum = fft.fft2(wave, overwrite_x=True)
                spectrum *= propagator
            if self.optics.incidence_rad is None:
                intensity += (abs(spectrum) ** 2).sum(0, dtype=float)
            else:
                intensity += reflected(spectrum, self.optics)
        return intensity / len(self.specimens)


def behind_beamstop(detector: SimulatedDetector, frame_shape: tuple[int, int]) -> np.ndarray:
    """(y, x) bool, centred."""
    y, x = (np.arange(size) - size // 2 for size in frame_shape)
    return np.hypot(y[:, None], x) < detector.beamstop_px


def _detected(intensity: np.ndarray, detector: SimulatedDetector, frame_shape: tuple[int, int]) -> np.ndarray:
    """The centred (y, x) counts that the detector is expected to make of the far field."""
    margin_px = int(np.ceil(SPREAD_REACH * detector.blur_px))
    parts = np.arange(detector.oversample) - detector.oversample // 2
    for axis, size in enumerate(frame_shape):
        pixels = np.arange(-margin_px, size + margin_px) - size // 2
        covered = detector.oversample * pixels[:, None] + parts
        intensity = intensity.take(covered, axis, mode="wrap").sum(axis + 1)
    blurred = ndimage.gaussian_filter(intensity, detector.blur_px)
    counts = blurred[margin_px : margin_px + frame_shape[0], margin_px : margin_px + frame_shape[1]]
    return counts * ~behind_beamstop(detector, frame_shape)


def as_read(expected: np.ndarray, detector: SimulatedDetector, seed: int, frame: int) -> np.ndarray:
    """With the frame's noise, and the detector's limit."""
    counts: np.ndarray = generator(seed, Stream.SHOT_NOISE, frame).poisson(expected)
    if detector.read_noise:
        counts = generator(seed, Stream.READ_NOISE, frame).normal(counts, detector.read_noise)
    return counts.clip(max=int(detector.saturation)) if detector.saturation else counts


class SimulatedFrames(StoredArray):
    def __init__(
        self,
        seed: int,
        colours: Sequence[Multislice],
        exposures: Exposures,
        detector: SimulatedDetector,
        frame_shape: tuple[int, int],
    ) -> None:
        counts = sum((abs(each.spectrum) ** 2).sum() for each in colours)
        roomy_type = (
            np.dtype(np.float32) if detector.read_noise else np.min_scalar_type(int(2 * counts) + 1000)
        )
        super().__init__("the simulated scan", (len(exposures.positions_m), *frame_shape), roomy_type)
        self._seed = seed
        self.colours = colours
        self.exposures = exposures
        self._detector = detector

    def expected_counts(self, frame: int) -> np.ndarray:
        intensities = [
            each.far_field(self.exposures, frame, self._detector.oversample) for each in self.colours
        ]
        return _detected(np.sum(intensities, 0), self._detector, self.frame_shape)

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        for frame in indices.tolist():
            counts = as_read(self.expected_counts(frame), self._detector, self._seed, frame)
            yield np.array([frame]), counts.astype(self.dtype)[None]

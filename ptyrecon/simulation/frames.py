"""Frames that are computed when they are read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from ptyrecon.data.canvas import Canvas
from ptyrecon.data.randomness import Stream, generator
from ptyrecon.io.formats.base import Block, StoredArray


@dataclass(frozen=True)
class Multislice:
    """An experiment on a grid of its own, whose window may reach to wider angles than the detector."""

    canvas: Canvas
    spectrum: np.ndarray  # (modes, y, x), the probe's unitary FFT
    layers: Sequence[np.ndarray]  # (object y, object x) transmissions
    propagator: np.ndarray  # (y, x), after each layer

    def expected_counts(
        self, position_m: np.ndarray, frame_shape: tuple[int, int], descan_px: np.ndarray
    ) -> np.ndarray:
        """`descan_px` is the (y, x) shift of the pattern on the detector."""
        ((top, left),), (shift_px,) = self.canvas.locate(position_m[None])
        height, width = self.canvas.window
        spectrum = ndimage.fourier_shift(self.spectrum, (0, *shift_px))
        for depth, layer in enumerate(self.layers, 1):
            # Propagating once too often, after the last slice, changes no far-field intensity.
            wave = fft.ifft2(spectrum, overwrite_x=True)
            wave *= layer[top : top + height, left : left + width]
            if depth == len(self.layers) and descan_px.any():
                along_y = np.exp(2j * np.pi * descan_px[0] * np.arange(height) / height)
                along_x = np.exp(2j * np.pi * descan_px[1] * np.arange(width) / width)
                wave *= np.outer(along_y, along_x)
            spectrum = fft.fft2(wave, overwrite_x=True)
            spectrum *= self.propagator
        rows, columns = (np.arange(size) - size // 2 for size in frame_shape)
        return (abs(spectrum[:, rows[:, None], columns]) ** 2).sum(0, dtype=float)


class SimulatedFrames(StoredArray):
    def __init__(
        self,
        seed: int,
        experiment: Multislice,
        positions_m: np.ndarray,
        frame_shape: tuple[int, int],
        descan_px: np.ndarray,
    ) -> None:
        roomy_type = np.min_scalar_type(int(2 * (abs(experiment.spectrum) ** 2).sum()) + 1000)
        super().__init__("the simulated scan", (len(positions_m), *frame_shape), roomy_type)
        self._seed = seed
        self.experiment = experiment
        self._positions_m = positions_m
        self._descan_px = descan_px  # (frames, 2)

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        for frame in indices.tolist():
            expected = self.experiment.expected_counts(
                self._positions_m[frame], self.frame_shape, self._descan_px[frame]
            )
            counts = generator(self._seed, Stream.SHOT_NOISE, frame).poisson(expected)
            yield np.array([frame]), counts.astype(self.dtype)[None]

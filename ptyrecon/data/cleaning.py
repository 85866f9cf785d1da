"""What happens to each frame as it is read: markers, corrections, gaps, centring, cropping and binning."""

from dataclasses import dataclass, replace

import numpy as np

from ptyrecon.data.mask import holds_no_count, negative_patches
from ptyrecon.design.data_keys import ChipGaps
from ptyrecon.physics.optics import Optics

# A frame with more markers than this was never recorded. It is empty, and says nothing of the pixels.
MAX_MARKED_SHARE = 0.9
LEAST_FLOOR_SIGMAS = 2.0
# The rows of `Cleaning.tallies`.
SUMS, SQUARES, MARKERS, NEGATIVES = range(4)


def tiled(table: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A (y, x) image whose equal tiles have the values of a small table."""
    rows, columns = (np.arange(size) * tiles // size for size, tiles in zip(shape, table.shape, strict=True))
    return table[rows[:, None], columns]


@dataclass(frozen=True)
class Cleaning:
    recorded_shape: tuple[int, int]
    center: tuple[int, int]  # the pixel of the recorded frame that becomes the middle
    crop: tuple[int, int]  # in recorded pixels, and a multiple of the binning
    binning: int = 1
    is_wrapped: bool = False  # whether the frames are stored with their zero frequency at the corner
    chip_gaps: ChipGaps | None = None
    dark: np.ndarray | None = None  # laid out like the stored frames
    gain: float = 1.0
    response: np.ndarray | None = None  # like `dark`; the frames are divided by it
    is_amplitude: bool = False
    ceiling: float | None = None  # stored values above it are markers
    saturation: float | None = None  # stored values from here on say only "at least so much"
    read_noise: float = 0.0  # the sigma of a stored value

    @classmethod
    def none(cls, frame_shape: tuple[int, int]) -> "Cleaning":
        return cls(frame_shape, (frame_shape[0] // 2, frame_shape[1] // 2), frame_shape)

    def uncut(self) -> "Cleaning":
        """Of the whole detector."""
        shape = self.recorded_shape
        return replace(self, center=Cleaning.none(shape).center, crop=shape, binning=1)

    @property
    def frame_shape(self) -> tuple[int, int]:
        return self.crop[0] // self.binning, self.crop[1] // self.binning

    @property
    def floor_counts(self) -> float:
        """What is added to each reading, before binning.

        Counts plus the variance of their read noise are nearly Poisson (Snyder et al., J. Opt. Soc. Am. A 12,
        272, 1995). Slight noise gets more than that, so that few readings are left below zero.
        """
        sigma = self.read_noise / self.gain
        return max(sigma**2, LEAST_FLOOR_SIGMAS * sigma)

    @property
    def binned_floor_counts(self) -> float:
        return self.floor_counts * self.binning**2

    @property
    def quiet_counts(self) -> float:
        """The part of that floor for which there is no noise."""
        return self.binned_floor_counts - (self.binning * self.read_noise / self.gain) ** 2

    def dtype(self, stored: np.dtype) -> np.dtype:
        """Integers stay integers, and widen only if they are squared or added."""
        is_scaled = self.gain != 1 or self.response is not None
        if is_scaled or self.read_noise or (stored.kind == "f" and stored.itemsize < 4):
            return np.dtype(np.float32)
        if self.is_amplitude and stored.kind in "iu":
            if stored.itemsize > 2:
                return np.dtype(np.float32)
            stored = np.dtype(f"u{2 * stored.itemsize}")
        if self.binning > 1 and stored.kind in "iu" and stored.itemsize <= 4:
            return np.min_scalar_type(min(np.iinfo(stored).max * self.binning**2, 2**32 - 1))
        return np.dtype(stored.name)  # native order, and the one of two equal C types that torch knows

    def optics(self, recorded: Optics) -> Optics:
        """In the far field, cropping coarsens the object's pixels and binning narrows the probe's window."""
        factors = (
            np.divide(self.recorded_shape, self.crop) if recorded.near_distance_m is None else self.binning
        )
        height_m, width_m = (np.array(recorded.pixel_m) * factors).tolist()
        return replace(recorded, frame_shape=self.frame_shape, pixel_m=(height_m, width_m))

    def _starts(self) -> np.ndarray:
        """The crop's first row and column."""
        return np.subtract(
            self.center, np.array(self.frame_shape) // 2 * self.binning + (self.binning - 1) // 2
        )

    def _stored_indices(self, axis: int) -> np.ndarray:
        """For each row or column of the centred detector; -1 in a gap, and for the wide pixels beside it.

        The frame keeps its size, so the gaps push its outermost pixels out.
        """
        size = self.recorded_shape[axis]
        indices = np.fft.fftshift(np.arange(size)) if self.is_wrapped else np.arange(size)
        if self.chip_gaps is None:
            return indices
        firsts = np.unique((self.chip_gaps.rows, self.chip_gaps.columns)[axis]).astype(int)
        indices[firsts] = indices[firsts - 1] = -1
        indices = np.insert(indices, firsts.repeat(self.chip_gaps.width), -1)
        return indices[(len(indices) - size) // 2 :][:size]

    def _on_detector(self, frames: np.ndarray) -> np.ndarray:
        if self.chip_gaps is None:
            return np.fft.fftshift(frames, (-2, -1)) if self.is_wrapped else frames
        rows, columns = map(self._stored_indices, (0, 1))
        moved = frames.take(rows, -2).take(columns, -1)
        moved[..., rows < 0, :] = moved[..., columns < 0] = 0
        return moved

    def as_stored(self, marks: np.ndarray) -> np.ndarray:
        """The (y, x) bools of the whole centred detector, laid out like the stored frames."""
        rows, columns = map(self._stored_indices, (0, 1))
        stored = np.zeros_like(marks)
        stored[np.ix_(rows[rows >= 0], columns[columns >= 0])] = marks[np.ix_(rows >= 0, columns >= 0)]
        return stored

    def cropped(self, frames: np.ndarray) -> np.ndarray:
        """(..., crop y, crop x) about the centre, with zeros beyond the detector and in its gaps."""
        frames = self._on_detector(frames)
        starts = self._starts()
        stops = starts + self.crop
        inside = frames[..., max(0, starts[0]) : stops[0], max(0, starts[1]) : stops[1]]
        beyond = np.column_stack([-starts, stops - self.recorded_shape]).clip(min=0)
        return np.pad(inside, [(0, 0)] * (frames.ndim - 2) + beyond.tolist()) if beyond.any() else inside

    def blocks(self, cropped: np.ndarray) -> np.ndarray:
        """(..., y, binning, x, binning)."""
        height, width = self.frame_shape
        return cropped.reshape(*cropped.shape[:-2], height, self.binning, width, self.binning)

    def new_tallies(self) -> np.ndarray:
        """(4, crop y, crop x): for each pixel before binning, its sums and how often it held no count."""
        return np.zeros((4, *self.crop))

    def as_recorded(self, indices: list[int], axis: int) -> list[int]:
        """The rows or columns of the stored frames that these of the cropped ones were."""
        return self._stored_indices(axis).take(np.add(indices, self._starts()[axis]), mode="wrap").tolist()

    def _in_counts(self, frames: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Of cropped frames."""
        if self.is_amplitude:
            frames = np.square(frames.clip(min=0), dtype=np.float64)
        if self.dark is not None:
            frames = frames - self.cropped(self.dark)  # in floats, so nothing wraps around
            frames = np.rint(frames.clip(max=np.iinfo(dtype).max - 1)) if dtype.kind in "iu" else frames
        if self.response is not None:
            response = self.cropped(self.response)
            frames = frames / np.where(response > 0, response, np.inf)
        frames = frames / self.gain if self.gain != 1 else frames
        if self.read_noise:
            frames = frames + self.floor_counts
        return frames.clip(min=0) if self.read_noise or self.dark is not None else frames

    def saturated_counts(self) -> np.ndarray:
        """(crop y, crop x): the counts from which on a pixel is saturated, before binning."""
        if self.saturation is None:
            return np.full(self.crop, np.inf)
        levels = self._in_counts(np.full(self.crop, self.saturation), np.dtype(float))
        # Cleaned frames are rounded, to single precision or to whole counts.
        return levels * (1 - 1e-6) - (0 if self.dark is None else 0.5)

    def clean(self, stored: np.ndarray, tallies: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Counts that are never negative, with zero for markers; and where those are, if there are any.

        It adds the frames to the tallies.
        """
        frames = self.cropped(stored)
        dtype = self.dtype(stored.dtype)
        is_marked = holds_no_count(frames)
        if self.ceiling is not None:
            is_marked |= frames > self.ceiling
        if self.saturation is not None and self.binning > 1:  # a bin's sum cannot show it
            is_marked |= frames >= self.saturation
        is_negative = frames < 0
        if frames.dtype.kind == "i" and is_negative.any():
            is_marked |= negative_patches(frames)
        is_zeroed = is_marked if self.read_noise else is_marked | is_negative
        with np.errstate(invalid="ignore"):  # of markers
            frames = self._in_counts(frames, dtype)
        if is_zeroed.any() or is_negative.any():
            frames = np.where(is_zeroed, 0, frames)
            is_recorded = (is_zeroed.mean((1, 2)) <= MAX_MARKED_SHARE) | frames.any((1, 2))
            is_marked &= is_recorded[:, None, None]
            tallies[MARKERS] += is_marked.sum(0)
            tallies[NEGATIVES] += is_negative[is_recorded].sum(0)
        tallies[SUMS] += frames.sum(0, dtype=np.float64)
        tallies[SQUARES] += np.einsum("fyx,fyx->yx", frames, frames, dtype=np.float64)
        if self.binning > 1:
            frames = self.blocks(frames).sum((-3, -1), dtype=np.float64)
            frames = frames.clip(max=np.iinfo(dtype).max - 1) if dtype.kind in "iu" else frames
            is_marked = np.asarray(self.blocks(is_marked).any((-3, -1)))
        return frames.astype(dtype, copy=False), is_marked if is_marked.any() else None

"""Finds where the beam lies in frames, by its edge.

A specimen moves the centre of mass by brightening one side of the beam, but it hardly moves that edge.
"""

import math

import numpy as np
from scipy import fft, ndimage

from ptyrecon.data.beam import bright_level
from ptyrecon.data.scan import Scan

# Only a box about the pixels above this share of the beam's brightness is looked at. A wide one is binned.
BOX_LEVEL = 0.05
BOX_MARGIN_PX = 5
MAX_BOX_PX = 96
# Finer detail than this is noise, or the pixels' own grid.
EDGE_BLUR_PX = 1.0
STEPS = 8
TINY = 1e-300


def centroids_px(images: np.ndarray) -> np.ndarray:
    """(images, 2), of (images, y, x)."""
    by_row = images.sum(2, dtype=float)
    by_column = images.sum(1, dtype=float)
    moments = [by_row @ np.arange(images.shape[1]), by_column @ np.arange(images.shape[2])]
    return np.stack(moments, 1) / by_row.sum(1, keepdims=True).clip(min=TINY)


class BeamEdges:
    """Works on the part of a far-field scan's frames that the beam ever lights."""

    def __init__(self, scan: Scan) -> None:
        self._floor_counts = scan.floor_counts
        mean_frame = fft.fftshift(scan.light_frame.numpy())
        lit = np.argwhere(mean_frame > BOX_LEVEL * bright_level(mean_frame))
        starts = np.maximum(lit.min(0) - BOX_MARGIN_PX, 0)
        sides = np.minimum(lit.max(0) + 1 + BOX_MARGIN_PX, mean_frame.shape) - starts
        self._binning = min(math.ceil(sides.max() / MAX_BOX_PX), int(sides.min()))
        rows, columns = (
            (start + np.arange(side // self._binning * self._binning) - size // 2) % size
            for start, side, size in zip(starts, sides, mean_frame.shape, strict=True)
        )
        self._box = (..., rows[:, None], columns)  # into frames as they are held
        self._good = self._binned(scan.good.numpy()) == self._binning**2
        self._nearest_good = ndimage.distance_transform_edt(
            ~self._good, return_distances=False, return_indices=True
        )

    def _binned(self, frames: np.ndarray) -> np.ndarray:
        boxed = frames[self._box]
        *others, height, width = boxed.shape
        size = self._binning
        return boxed.reshape(*others, height // size, size, width // size, size).sum((-3, -1), dtype=float)

    def cut_out(self, frames: np.ndarray, summed: int = 1) -> np.ndarray:
        """The light in the (..., y, x) box of frames, or of sums of so many.

        Bad pixels take a neighbour's value, or a gap would be an edge.
        """
        rows, columns = self._nearest_good
        return self._binned(frames)[..., rows, columns] - summed * self._binning**2 * self._floor_counts

    def hidden_share(self, frame: np.ndarray) -> float:
        """About how much of the beam falls on bad pixels."""
        beam = self.cut_out(frame)
        return float(beam[~self._good].sum() / beam.sum())

    def shifts_px(self, images: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
        """(images, 2) shifts of cut-out frames from a reference, or else from their common shape."""
        if reference is None:
            return self._binning * _register(_outlines(images, like=images), self._good, None)
        like = reference[None]
        return self._binning * _register(_outlines(images, like), self._good, _outlines(like, like)[0])

    def rough_shifts_px(self, images: np.ndarray, mean_image: np.ndarray) -> np.ndarray:
        """The same up to a constant, from the outlines' centroids. A blurred mean does not mislead it."""
        return self._binning * centroids_px(_outlines(images, like=mean_image[None]))


def _outlines(images: np.ndarray, like: np.ndarray) -> np.ndarray:
    """Cut off at the beam's usual brightness in `like`, so that bright features inside it do not count."""
    level = np.median([bright_level(image) / max(image.sum(), TINY) for image in like])
    totals = images.sum((1, 2), keepdims=True)
    return np.minimum(images / (level * totals).clip(min=TINY), 1)


def _register(outlines: np.ndarray, good: np.ndarray, reference: np.ndarray | None) -> np.ndarray:
    """Gauss-Newton steps, from the centroids."""
    shifts_px = centroids_px(outlines)
    shifts_px -= shifts_px.mean(0) if reference is None else centroids_px(reference[None])
    # Beyond the box all counts as bad, so that the detector's edge is not taken for the beam's.
    padding = [
        (0, fft.next_fast_len(size + size // 4 + BOX_MARGIN_PX, real=True) - size) for size in good.shape
    ]
    outlines = np.pad(outlines, [(0, 0), *padding])
    good = np.pad(good, padding)
    along_y = 2 * np.pi * fft.fftfreq(good.shape[0])
    along_x = 2 * np.pi * fft.rfftfreq(good.shape[1])
    rad_per_px = np.array(np.meshgrid(along_y, along_x, indexing="ij"))
    # Under this band-pass, a change of brightness on either side of an edge does not look like a shift of it.
    squared_rad = np.square(rad_per_px).sum(0)
    band_pass = (squared_rad * np.exp(-squared_rad * EDGE_BLUR_PX**2)).ravel()
    given = None if reference is None else fft.rfft2(np.pad(reference, padding))

    filled = outlines
    for _ in range(STEPS):
        shifts_y_px, shifts_x_px = shifts_px.T[:, :, None, None]
        ramps = np.exp(1j * shifts_y_px * along_y[:, None]) * np.exp(1j * shifts_x_px * along_x)
        aligned = fft.rfft2(filled) * ramps
        common = aligned.mean(0) if given is None else given
        # Bad pixels stay put while the beam moves, so they are filled with the common shape.
        filled = np.where(good, outlines, fft.irfft2(common * ramps.conj(), good.shape))
        slopes = (-1j * rad_per_px * common).reshape(2, -1)
        weighted = slopes.conj() * band_pass
        pulls = ((aligned - common).reshape(len(aligned), -1) @ weighted.T).real
        shifts_px += pulls @ np.linalg.pinv((weighted @ slopes.T).real)
    return shifts_px

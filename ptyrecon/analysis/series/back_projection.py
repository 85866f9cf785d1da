"""From a stack's rows to a volume's, by scikit-image's filtered back-projection.

Rows along the axis are independent, so a volume of any height takes the memory of a few.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import torch
from scipy import fft, ndimage
from skimage.transform import iradon

from ptyrecon.physics.angles import widths_rad

SLAB_BYTES = 2**25
MAX_ADDED_ANGLES = 2  # for each that was measured
# Cubic interpolation takes seven times as long. Linear aliases, which the many angles of a wide scan average.
MAX_CUBIC_WIDTH_PX = 200


class BackProjector:
    def __init__(self, angles_deg: np.ndarray, side: int) -> None:
        """`side` is that of the volume. Its axis, and that of the stack, is at the index `size // 2`."""
        self._side = side
        self._order = np.argsort(angles_deg % 180, kind="stable")
        self._is_opposite = angles_deg[self._order] % 360 >= 180
        # A gap is bridged by interpolating between its ends. That keeps the mass, and spares most streaks.
        ends_deg = np.append(angles_deg[self._order] % 180, (angles_deg % 180).min() + 180)
        gaps_deg = np.diff(ends_deg)
        step_deg = max(np.median(gaps_deg), 180 / MAX_ADDED_ANGLES / len(angles_deg))
        parts = np.rint(gaps_deg / step_deg).astype(int).clip(min=1)
        self._before = np.repeat(np.arange(len(parts)), parts)
        self._shares = np.concatenate([np.arange(count) / count for count in parts])[:, None]
        self._angles_deg = ends_deg[self._before] + self._shares[:, 0] * gaps_deg[self._before]
        self._weights = widths_rad(self._angles_deg)[:, None] * len(self._angles_deg) / np.pi

    def _completed(self, sinogram: np.ndarray, scanned: np.ndarray, radius_px: float) -> np.ndarray:
        """(directions, an odd width about the axis). What was not scanned is like the nearest that was."""
        width = sinogram.shape[1]
        margin_px = 0 if np.isfinite(radius_px) else width // 2
        padding = [(0, 0), (margin_px, margin_px + 1 - width % 2)]
        sinogram, scanned = (np.pad(each[self._order], padding) for each in (sinogram, scanned))
        for each in (sinogram, scanned):
            each[self._is_opposite] = each[self._is_opposite, ::-1]
        nearest = ndimage.distance_transform_edt(~scanned, return_distances=False, return_indices=True)
        from_axis_px = abs(np.arange(sinogram.shape[1]) - sinogram.shape[1] // 2)
        if not margin_px:
            return np.where(scanned | (from_axis_px < radius_px), sinogram[tuple(nearest)], 0)
        # A specimen that leaves the scans is taken to end gradually. A cliff would give a bright rim.
        beyond = (from_axis_px - width // 2).clip(min=0) / margin_px
        return sinogram[tuple(nearest)] * np.cos(np.pi / 2 * beyond) ** 2

    def plane(self, sinogram: np.ndarray, scanned: np.ndarray, radius_px: float) -> np.ndarray:
        """(z, x), from the (scans, x) line integrals of a row, in which the specimen has that radius."""
        measured = self._completed(sinogram, scanned, radius_px)
        closed = np.vstack([measured, measured[:1, ::-1]])
        bridged = (1 - self._shares) * closed[self._before] + self._shares * closed[self._before + 1]
        bridged *= self._weights
        is_cubic = sinogram.shape[1] <= MAX_CUBIC_WIDTH_PX
        if not is_cubic:  # undo the blur of linear interpolation
            blur = np.sinc(fft.rfftfreq(bridged.shape[1])) ** 2
            bridged = fft.irfft(fft.rfft(bridged) / blur, bridged.shape[1])
        plane = iradon(
            bridged.T,
            -self._angles_deg,
            self._side,
            interpolation="cubic" if is_cubic else "linear",
            circle=False,
        )
        places_px = np.arange(self._side) - self._side // 2
        is_seen = np.hypot(places_px[:, None], places_px) <= sinogram.shape[1] / 2  # at every angle
        return (plane * is_seen).astype(np.float32)

    def slab(self, images: np.ndarray, scanned: np.ndarray, radii_px: np.ndarray) -> np.ndarray:
        """(rows, z, x), from (scans, rows, x)."""
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return np.array(
                list(pool.map(self.plane, images.swapaxes(0, 1), scanned.swapaxes(0, 1), radii_px))
            )


def slabs(images: h5py.Dataset, rows: range) -> Iterator[slice]:
    """Of some rows of a (scans, y, x) stack."""
    scans, _, width = images.shape
    count = max(1, SLAB_BYTES // (images.dtype.itemsize * width * (scans + width)))
    return (slice(top, min(top + count, rows.stop)) for top in rows[::count])

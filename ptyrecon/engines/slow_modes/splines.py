"""Smooth fields over the canvas, as sums of cubic B-splines on an even grid of knots."""

import math

import numpy as np
import scipy
import torch
from torch import Tensor

# The four splines that reach a cell, by rising power of the place within it.
_PIECES = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


class Splines:
    """They are numbered with y as the slow index."""

    def __init__(self, canvas_shape: tuple[int, int], spacing_px: float) -> None:
        self._spacing_px = spacing_px
        self.shape = tuple(int(side / spacing_px) + len(_PIECES) for side in canvas_shape)
        self.count = math.prod(self.shape)

    def _along(self, places_px: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
        """Each (places, 4): the splines of one axis that reach each place, and their derivatives there."""
        cells, within = np.divmod(places_px / self._spacing_px, 1)
        pieces = np.polynomial.polynomial.polyder(_PIECES, order, scl=1 / self._spacing_px)
        values = within[:, None] ** np.arange(len(pieces)) @ pieces
        return cells.astype(int)[:, None] + np.arange(len(_PIECES)), values

    def derivatives(self, places_px: np.ndarray, orders: tuple[int, int]) -> "scipy.sparse.sparray":
        """(places, splines), at (places, 2), for an order of derivative along y and one along x."""
        rows, of_y = self._along(places_px[:, 0], orders[0])
        columns, of_x = self._along(places_px[:, 1], orders[1])
        splines = (rows[:, :, None] * self.shape[1] + columns[:, None]).ravel()
        values = (of_y[:, :, None] * of_x[:, None]).ravel()
        starts = np.arange(len(places_px) + 1) * _PIECES.size
        return scipy.sparse.csr_array((values, splines, starts), (len(places_px), self.count))

    def on_pixels(self, pixels: Tensor, axis: int) -> Tensor:
        """(pixels, splines of that axis), in float64."""
        splines, values = self._along(pixels.cpu().numpy(), 0)
        matrix = np.zeros((len(pixels), self.shape[axis]))
        np.put_along_axis(matrix, splines, values, 1)
        return torch.from_numpy(matrix).to(pixels.device)

    def roughness(self) -> "scipy.sparse.sparray":
        """(splines, splines): the squared steps between neighbours, and the first one's square."""
        along_y, along_x = (np.diff(np.eye(count), axis=0) for count in self.shape)
        first = scipy.sparse.csr_array(([1.0], ([0], [0])), (self.count, self.count))
        return first + scipy.sparse.kronsum(along_x.T @ along_x, along_y.T @ along_y)

"""Where each projection of a volume lies in its scan: shifted, and tilted with the rotation axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

# What explains how one scan differs from its projection: a plane, a shift and, last, the tilt that all share.
PLANE = slice(0, 3)
SHIFT = slice(3, 5)
PARAMETERS = 6
MAX_MOVE_PX = 1.0  # in one step
DAMPING = 1e-5  # of a typical curvature, for a projection that is blank
USUAL_TILT_RAD = math.radians(1)
TINY = 1e-30


def _rad_per_px(images: Tensor, dim: int) -> Tensor:
    """Of each frequency along the last axis, or the one before."""
    cycles_per_px = torch.fft.fftfreq(images.shape[dim], dtype=images.dtype.to_real(), device=images.device)
    cycles_per_px[cycles_per_px == -0.5] = 0  # moving that one would make a real image complex
    return 2 * math.pi * (cycles_per_px if dim == -1 else cycles_per_px[:, None])


def _slope(images: Tensor, dim: int) -> Tensor:
    """Differences would miss most of the finest detail, and a step by them would overshoot."""
    slopes = torch.fft.ifft(torch.fft.fft(images, dim=dim) * (1j * _rad_per_px(images, dim)), dim=dim)
    return slopes if images.is_complex() else slopes.real


def _slid(images: Tensor, dim: int, distances_px: Tensor) -> Tensor:
    """Each line along `dim`, moved by its own distance. What leaves at one end enters at the other."""
    turns_rad = -distances_px * _rad_per_px(images, dim)
    spectra = torch.fft.fft(images, dim=dim) * torch.complex(turns_rad.cos(), turns_rad.sin())
    return torch.fft.ifft(spectra, dim=dim)


@dataclass(frozen=True)
class Pose:
    """Images are (scans, y, x), real or complex. They turn about the pixel `shape // 2`.

    Three shears make the turn (Unser et al., IEEE Trans. Image Process. 4, 1371, 1995), which blurs nothing.
    """

    shifts_px: Tensor  # (scans, 2)
    tilt_rad: float  # the top of the axis leans to the right
    aspect: float = 1.0  # a pixel's height over its width

    def _places_px(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(y, 1) and (x,)."""
        y, x = (torch.arange(size).to(self.shifts_px) - size // 2 for size in images.shape[1:])
        return y[:, None], x

    def _shears(self, images: Tensor) -> list[tuple[int, Tensor]]:
        y, x = self._places_px(images)
        down_px, across_px = self.shifts_px.T[..., None, None]
        lean = math.tan(self.tilt_rad / 2) * self.aspect
        slope = math.sin(self.tilt_rad) / self.aspect
        return [(-1, -lean * y), (-2, down_px + slope * x), (-1, across_px - lean * (y - down_px))]

    def applied(self, images: Tensor) -> Tensor:
        moved = images
        for dim, distances_px in self._shears(images):
            moved = _slid(moved, dim, distances_px)
        return moved if images.is_complex() else moved.real

    def undone(self, images: Tensor) -> Tensor:
        """The inverse, which is also the adjoint."""
        moved = images
        for dim, distances_px in reversed(self._shears(images)):
            moved = _slid(moved, dim, -distances_px)
        return moved if images.is_complex() else moved.real

    def slopes(self, posed: Tensor) -> Tensor:
        """(scans, 3, y, x): how posed images change with the shift down, that across, and the tilt."""
        y, x = self._places_px(posed)
        down_px, across_px = self.shifts_px.T[..., None, None]
        along_y, along_x = _slope(posed, -2), _slope(posed, -1)
        by_tilt = along_x * (y - down_px) * self.aspect - along_y * (x - across_px) / self.aspect
        return torch.stack([-along_y, -along_x, by_tilt], 1)


def pose_step(curvatures: Tensor, pulls: Tensor, tilt_rad: float) -> Tensor:
    """The (scans, PARAMETERS) Gauss-Newton step, from each scan's curvature and its descent.

    Each scan's own parameters are eliminated, which leaves one equation for the tilt. A round specimen
    hardly shows that, so it is drawn towards zero, as far as the scans disagree about it.
    """
    own = curvatures[:, :-1, :-1]
    own = own + torch.diag(DAMPING * own.mean(0).diagonal() + TINY)
    with_tilt = curvatures[:, -1, :-1]
    by_tilt, by_pull = torch.linalg.solve(own, torch.stack([with_tilt, pulls[:, :-1]], 2)).unbind(2)
    curvature = curvatures[:, -1, -1].sum() - (with_tilt * by_tilt).sum() + TINY
    own_pulls = pulls[:, -1] - (with_tilt * by_pull).sum(1)
    stiffness = len(pulls) * own_pulls.var() / (curvature * USUAL_TILT_RAD**2)
    turn_rad = (own_pulls.sum() - stiffness * tilt_rad) / (curvature + stiffness)
    return torch.column_stack([by_pull - turn_rad * by_tilt, turn_rad.expand(len(pulls))])


def without_volume_shift(shifts_px: Tensor, angles_rad: Sequence[float]) -> Tensor:
    """(scans, 2), less what a shift of the whole volume would do as well."""
    turns_rad = shifts_px.new_tensor(angles_rad)
    circle = torch.stack([turns_rad.cos(), turns_rad.sin()], 1)
    down_px, across_px = shifts_px.T
    centre_px = torch.linalg.solve(circle.T @ circle, circle.T @ across_px)
    return torch.stack([down_px - down_px.mean(), across_px - circle @ centre_px], 1)

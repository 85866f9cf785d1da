"""Line integrals through a volume, and their exact adjoint.

A volume is held as (z, x, y), so that all rows along the axis share one table of weights. Its axis passes
through the voxel and the column `side // 2`. At the angle t, a point projects to x cos t + z sin t.
The weights are Joseph's (IEEE Trans. Med. Imaging 1, 192, 1982), with cubic interpolation.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

TAPS = 4
# Making a table costs as much as using it on a hundred rows. So many weights are kept, and used at once.
MAX_TABLE_ENTRIES = 2**22
# Of the filtered projector. It is above 1, as a diagonal ray is longer, and as interpolation aliases.
MAX_CURVATURE = 2.2


def _cubic(distance: Tensor) -> Tensor:
    """The kernel of Keys (IEEE Trans. Acoust. 29, 1153, 1981)."""
    distance = distance.abs().clamp_(max=2)
    near = (1.5 * distance - 2.5) * distance.square() + 1
    far = -0.5 * (distance - 1) * (distance - 2).square()
    return torch.where(distance < 1, near, far)


def _taps(places: Tensor, size: int, width: float) -> tuple[Tensor, Tensor]:
    """The (..., TAPS) samples about places that count from the middle, and their weights."""
    places = (places + size // 2)[..., None]
    samples = places.floor() + torch.arange(1 - TAPS // 2, 1 + TAPS // 2, device=places.device)
    on_grid = samples.clamp(0, size - 1)
    return on_grid.int(), _cubic((samples - places) / width).mul_(samples == on_grid)


def _weighted_sums(table: Tensor, entries: Tensor, weights: Tensor) -> Tensor:
    """(sums, y): of those rows of a real or complex (rows, y) table that the (sums, terms) entries list."""
    table = table.contiguous()
    real = torch.view_as_real(table).flatten(1) if table.is_complex() else table
    sums = embedding_bag(entries, real, per_sample_weights=weights, mode="sum")
    return torch.view_as_complex(sums.unflatten(1, (-1, 2))) if table.is_complex() else sums


def _ray_table(voxels: Tensor, rays: Tensor, angle_rad: float) -> tuple[Tensor, Tensor]:
    """(width, side · TAPS): the voxels on each ray, and their weights. Both are given by their places."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    side = len(voxels)
    # A ray crosses each line of voxels once, along whichever axis it is closer to.
    across, along, stride, line_stride = (cos, sin, 1, side) if abs(cos) >= abs(sin) else (sin, cos, side, 1)
    samples, weights = _taps((rays[:, None] - along * voxels) / across, side, width=1)
    lines = torch.arange(side, dtype=torch.int32, device=samples.device)[:, None]
    return (stride * samples + line_stride * lines).flatten(1), weights.flatten(1) / abs(across)


def _voxel_table(voxels: Tensor, rays: Tensor, angle_rad: float) -> tuple[Tensor, Tensor]:
    """(side², TAPS): the same weights, by the rays through each voxel."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    across = max(abs(cos), abs(sin))
    samples, weights = _taps((sin * voxels[:, None] + cos * voxels).flatten(), len(rays), across)
    return samples, weights / across


class Projector:
    def __init__(self, side: int, width: int, dtype: torch.dtype, device: torch.device) -> None:
        """`side` is the volume's along z and x, and `width` a projection's. The type is real."""
        self.side = side
        self.width = width
        voxels, rays = (torch.arange(size, dtype=dtype, device=device) - size // 2 for size in (side, width))
        self._angles_at_once = max(1, MAX_TABLE_ENTRIES // (TAPS * side * max(side, width)))
        self._by_ray = lru_cache(self._angles_at_once)(partial(_ray_table, voxels, rays))
        self._by_voxel = lru_cache(self._angles_at_once)(partial(_voxel_table, voxels, rays))

    def ramp(self, cycles_per_px: Tensor, width_rad: Tensor | float) -> Tensor:
        """The filter that makes a back-projection a stable step, if each angle stands for so wide a range.

        Where neighbouring angles no longer share their frequencies, it levels off at 1 over a ray's length.
        """
        spacings = width_rad * (cycles_per_px + 1 / (4 * self.side))
        return 1 / (MAX_CURVATURE * (self.side + 1 / spacings))

    def project(self, volume: Tensor, angles_rad: Sequence[float]) -> Tensor:
        """From (z, x, y) to (angles, y, width)."""
        voxels = volume.flatten(0, 1)
        return torch.stack([_weighted_sums(voxels, *self._by_ray(each)).T for each in angles_rad])

    def back_project(self, images: Tensor, angles_rad: Sequence[float]) -> Tensor:
        """The adjoint."""
        volume = images.new_zeros(self.side**2, images.shape[1])
        for start in range(0, len(images), self._angles_at_once):
            some = slice(start, start + self._angles_at_once)
            tables = [self._by_voxel(each) for each in angles_rad[some]]
            rays = torch.cat([rays + index * self.width for index, (rays, _) in enumerate(tables)], 1)
            weights = torch.cat([weights for _, weights in tables], 1)
            volume += _weighted_sums(images[some].mT.flatten(0, 1), rays, weights)
        return volume.unflatten(0, (self.side, self.side))

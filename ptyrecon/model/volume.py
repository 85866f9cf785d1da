"""A specimen in three dimensions, which a whole tilt series sees."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ptyrecon.cluster.territory import Territory
from ptyrecon.model.objects import PotentialObject
from ptyrecon.physics.pose import Pose
from ptyrecon.physics.projector import Projector


def _centred(array: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    """(y, z, x), cut or padded about the index `size // 2`. Its end rows go on, and its sides are empty."""
    for axis, size in enumerate(shape):
        indices = np.arange(size) - size // 2 + array.shape[axis] // 2
        is_inside = (indices >= 0) & (indices < array.shape[axis])
        array = array.take(indices, axis, mode="clip")
        if axis:
            np.moveaxis(array, axis, 0)[~is_inside] = 0
    return array


@dataclass(frozen=True)
class Views:
    """How the scans see a volume. Each has a band of the canvas, with the axis through its middle."""

    angles_deg: np.ndarray  # (scans,), from the top band down
    frames: np.ndarray  # (scans,): how many each has. They are numbered in that order
    band: tuple[int, int]
    aspect: float  # a pixel's height over its width
    radii_px: np.ndarray  # (rows of a band,): the volume is empty further from the axis. It may be infinite

    @property
    def side(self) -> int:
        return int(min(2 * np.floor(self.radii_px.max()) + 1, self.band[1]))

    def voxels_from(self, exponent: np.ndarray) -> np.ndarray:
        """(z, x, y), from a (y, z, x) volume of any size."""
        return _centred(exponent, (self.band[0], self.side, self.side)).transpose(1, 2, 0)


class Volume(PotentialObject):
    """An object whose only allowed values are the projections of some voxels.

    Every rank holds all voxels, and the bands of its own scans.
    """

    voxels: Tensor  # (z, x, y, 2): the log-amplitude and the phase that each adds to a ray
    shifts_px: Tensor  # (scans, 2)
    tilt_rad: Tensor  # a scalar, on the host
    # (scans, 3): what the beam's own drift adds to each projection. That is a log-amplitude, and the phase's
    # slopes down and across.
    planes: Tensor

    def __init__(self, voxels: Tensor, tilt_rad: float, views: Views, territory: Territory) -> None:
        """`voxels` is (z, x, y) complex."""
        super().__init__(voxels.new_zeros(1, *territory.own.shape), territory)
        height, width = views.band
        self.views = views
        self.own_scans = range(territory.own.top // height, territory.own.bottom // height)
        self.projector = Projector(views.side, width, self.value.dtype, self.value.device)
        self.register_buffer("voxels", torch.view_as_real(voxels.contiguous()))
        self.register_buffer("shifts_px", self.value.new_zeros(len(views.angles_deg), 2))
        self.register_buffer("tilt_rad", torch.tensor(tilt_rad, dtype=torch.float64))
        self.register_buffer("planes", self.value.new_zeros(len(views.angles_deg), 3))

        y, x = (torch.arange(size).to(self.value) - size // 2 for size in views.band)
        y, x = torch.meshgrid(y, x, indexing="ij")
        self.plane_shapes = torch.stack([torch.ones_like(y) + 0j, 1j * y, 1j * x])  # (3, y, x)
        places_px = torch.arange(views.side).to(self.value) - views.side // 2
        from_axis_px = torch.hypot(places_px[:, None], places_px)
        self._is_outside = (
            from_axis_px[..., None] > from_axis_px.new_tensor(views.radii_px.clip(max=views.side / 2))
        )[..., None]
        self.confine_(self.voxels)
        self.project_()

    def exponent_on(self, shape: tuple[int, int, int]) -> np.ndarray:
        """(y, z, x) on the host: the log-amplitude + i·phase of the voxels about the middle."""
        return _centred(torch.view_as_complex(self.voxels).permute(2, 0, 1).cpu().numpy(), shape)

    def angles_rad(self, scans: list[int]) -> list[float]:
        return np.radians(self.views.angles_deg[scans]).tolist()

    def pose(self, scans: list[int]) -> Pose:
        return Pose(self.shifts_px[scans], float(self.tilt_rad), self.views.aspect)

    def projections(self, scans: list[int]) -> Tensor:
        """(scans, y, x) log-amplitude + i·phase, of the specimen alone."""
        upright = self.projector.project(torch.view_as_complex(self.voxels), self.angles_rad(scans))
        return self.pose(scans).applied(upright)

    def back_project(self, images: Tensor, scans: list[int]) -> Tensor:
        """The adjoint of `projections`, real-split."""
        upright = self.pose(scans).undone(images)
        return torch.view_as_real(self.projector.back_project(upright, self.angles_rad(scans)))

    def drifts(self, scans: list[int]) -> Tensor:
        """(scans, y, x): their `planes`, to be added to their projections."""
        return torch.tensordot(self.planes[scans] + 0j, self.plane_shapes, 1)

    def confine_(self, voxels: Tensor) -> None:
        """The frames cannot tell a constant phase. Empty space about the volume fixes it."""
        voxels.masked_fill_(self._is_outside, 0)

    def project_(self) -> None:
        """Bring the bands up to date. A step takes only its own, so this waits for the end of an epoch."""
        bands = self.as_complex.view(len(self.own_scans), *self.views.band)
        for band, scan in zip(bands, self.own_scans, strict=True):
            band.copy_(self.projections([scan])[0] + self.drifts([scan])[0])

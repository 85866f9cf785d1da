"""Refines the alignment of projections until they are those of one volume.

The volume, each projection's shift and phase plane, and the tilt of the axis are one least-squares problem
(Gürsoy et al., Sci. Rep. 7, 11818, 2017). It is solved on ever finer copies, by accelerated proximal gradient
steps on the volume, with the few other parameters at their best in each step.

Shifts that vary slowly with the angle give the projections of a blurred volume, with faint, far tails. So the
data alone hardly fix them. The priors do: the volume has few edges, and between empty flanks it is empty
wherever it can be.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ptyrecon.analysis.series.alignment import Alignment, Loader
from ptyrecon.analysis.series.flanks import radii_px
from ptyrecon.io.projection import Projection
from ptyrecon.physics.angles import widths_rad
from ptyrecon.physics.pose import MAX_MOVE_PX, SHIFT, Pose, pose_step, without_volume_shift
from ptyrecon.physics.projector import Projector
from ptyrecon.physics.total_variation import denoise_


class _Level(NamedTuple):
    side_px: int  # of a square as large as its copies
    steps: int
    # The priors' weights, as shares of a typical voxel.
    few_edges: float
    empty: float


LEVELS = (_Level(24, 120, 0.06, 0.02), _Level(48, 80, 0.02, 0.02), _Level(96, 50, 0.002, 0.015))
MARGIN_PX = 3  # for the copies to move in
EDGE_PX = 2.5  # over which the weight rises from the edge of what was scanned
VOLUME_OVER_FIELD = 1.25  # in width, since the specimen may be wider than the scans
MOMENTUM = 0.9
BLIND_STEPS = 3  # until the volume is worth aligning to
GROUP_PX = 2**17
TINY = 1e-30


@dataclass(frozen=True)
class Agreement:
    alignment: Alignment
    misfits: np.ndarray  # (scans,): the share of each one's RMS detail that the volume leaves unexplained


class _Group:
    """Coarse copies of some scans, few enough to be worked on at once. Images are (scans, y, x)."""

    def __init__(self, copies: list[Projection], angles_deg: np.ndarray, ramps: Tensor) -> None:
        """`ramps` is (scans, frequencies)."""
        self.angles_rad = np.radians(angles_deg).tolist()
        self.phase_rad = ramps.new_tensor(np.array([np.pad(each.phase_rad, MARGIN_PX) for each in copies]))
        depths_px = [ndimage.distance_transform_edt(np.pad(each.scanned, MARGIN_PX)) for each in copies]
        self._depths_px = ramps.new_tensor(np.array(depths_px))
        self._weights = ((self._depths_px - 0.5) / EDGE_PX).clamp(0, 1)
        # In this norm projecting is nearly unitary, and the slow errors of a scan's phase count little.
        self._root_ramps = ramps.sqrt()[:, None, None]
        scans, height, width = self.phase_rad.shape
        y, x = torch.meshgrid(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width), indexing="ij")
        self._planes = torch.stack([torch.ones_like(x), y, x]).to(ramps).expand(scans, -1, -1, -1)

    def _filtered(self, images: Tensor) -> Tensor:
        return torch.fft.irfft(torch.fft.rfft(images) * self._root_ramps, images.shape[-1])

    def whitened(self, images: Tensor) -> Tensor:
        """They are (scans, kinds, y, x)."""
        return self._filtered(images * self._weights[:, None])

    def _changes(self, modelled: Tensor, pose: Pose) -> Tensor:
        """(scans, PARAMETERS, y, x). The volume ends where the scans do, but that edge is no feature."""
        is_inner = (self._depths_px / EDGE_PX - 1).clamp(0, 1)
        return torch.cat([self._planes, pose.slopes(modelled) * is_inner[:, None]], 1)

    def products(self, modelled: Tensor, pose: Pose) -> Tensor:
        """(scans, PARAMETERS, PARAMETERS + 1): each one's curvature, and beside it its descent."""
        images = torch.cat([self._changes(modelled, pose), (self.phase_rad - modelled)[:, None]], 1)
        columns = self.whitened(images).flatten(2)
        return columns[:, :-1] @ columns.mT

    def descent(self, modelled: Tensor, pose: Pose, step: Tensor) -> tuple[Tensor, Tensor]:
        """By the upright projections, once the parameters have taken that step; and each residual's norm."""
        explained = (step[..., None, None] * self._changes(modelled, pose)).sum(1)
        residual = self.whitened((self.phase_rad - modelled - explained)[:, None])
        return pose.undone(self._filtered(residual)[:, 0] * self._weights), residual.flatten(1).norm(dim=1)


class _Fit:
    """On one level."""

    def __init__(
        self,
        scans: Sequence[Loader],
        angles_deg: np.ndarray,
        start: Alignment,
        level: _Level,
        device: torch.device,
    ) -> None:
        self._start = start
        self._level = level
        self._angles_rad = np.radians(angles_deg).tolist()
        self._factor = start.grid.factor_for(level.side_px)
        self._aspect = start.grid.pixel_m[0] / start.grid.pixel_m[1]
        rows, columns = start.grid.coarser(self._factor).shape
        height, width = rows + 2 * MARGIN_PX, columns + 2 * MARGIN_PX
        self._projector = Projector(round(VOLUME_OVER_FIELD * columns), width, torch.float32, device)
        widths = torch.tensor(widths_rad(angles_deg), dtype=torch.float32, device=device)
        ramps = self._projector.ramp(torch.fft.rfftfreq(width, device=device), widths[:, None])
        self._group_size = max(1, GROUP_PX // (height * width))
        self._groups = []
        for first in range(0, len(scans), self._group_size):
            some = range(len(scans))[first : first + self._group_size]
            copies = [start.coarse_copy(scans[index](), index, self._factor) for index in some]
            self._groups.append(_Group(copies, angles_deg[some], ramps[some]))
        self._volume_shape = (self._projector.side, self._projector.side, height)
        # From where `start` has them.
        self._shifts_px = ramps.new_zeros(len(scans), 2)
        self._turn_rad = 0.0

    def _step_(self, volume: Tensor, is_blind: bool) -> Tensor:
        """On the pose, and then on the volume. Returns the (scans,) norms of the residuals."""
        groups = self._groups
        poses = [Pose(each, self._turn_rad, self._aspect) for each in self._shifts_px.split(self._group_size)]
        upright = (self._projector.project(volume, group.angles_rad) for group in groups)
        modelled = [pose.applied(images) for pose, images in zip(poses, upright, strict=True)]
        products = torch.cat(list(map(_Group.products, groups, modelled, poses))).cpu().double()
        if is_blind:
            products[:, SHIFT.start :] = products[:, :, SHIFT.start : -1] = 0
        tilt_rad = self._start.tilt_rad + self._turn_rad
        step = pose_step(products[..., :-1], products[..., -1], tilt_rad).to(volume)
        moves_px = step[:, SHIFT].clamp(-MAX_MOVE_PX, MAX_MOVE_PX)
        self._shifts_px = self._shifts_px + without_volume_shift(moves_px, self._angles_rad)
        self._turn_rad += float(step[0, -1])

        norms = []
        own_steps = step.split(self._group_size)
        for group, images, pose, own_step in zip(groups, modelled, poses, own_steps, strict=True):
            descent, norm = group.descent(images, pose, own_step)
            volume += self._projector.back_project(descent, group.angles_rad)
            norms.append(norm)
        return torch.cat(norms)

    def run(self) -> Agreement:
        level = self._level
        assert self._start.radii_px is not None
        spreads_rad = torch.cat([group.phase_rad.std((1, 2)) for group in self._groups])
        typical_rad = float(spreads_rad.median()) / self._projector.width + TINY
        has_flanks = np.isfinite(self._start.radii_px)
        rows = np.linspace(0, len(has_flanks) - 1, self._volume_shape[2] - 2 * MARGIN_PX).round().astype(int)
        least_rad = (
            level.empty * typical_rad * spreads_rad.new_tensor(np.pad(has_flanks[rows], MARGIN_PX, "edge"))
        )
        volume = spreads_rad.new_zeros(self._volume_shape)
        earlier = torch.zeros_like(volume)
        fluxes = volume.new_zeros(3, *self._volume_shape)
        for step in range(level.steps):
            volume, earlier = volume + MOMENTUM * (volume - earlier), volume
            norms = self._step_(volume, is_blind=step < BLIND_STEPS)
            denoise_(volume, fluxes, level.few_edges * typical_rad)
            volume -= volume.clamp(-least_rad, least_rad)

        details = torch.cat(
            [group.whitened(group.phase_rad[:, None]).flatten(1).norm(dim=1) for group in self._groups]
        )
        alignment = self._start.moved(self._factor * self._shifts_px.cpu().double().numpy(), self._turn_rad)
        return Agreement(alignment, (norms / (details.median() + TINY)).cpu().double().numpy())


def refined(
    scans: Sequence[Loader], angles_deg: np.ndarray, starts: Sequence[Alignment], device: torch.device
) -> Agreement:
    """From the start that fits best on the coarsest level. The axis passes through the middle of its grid."""
    starts = [replace(start, radii_px=radii_px(scans, start)) for start in starts]
    rivals = (_Fit(scans, angles_deg, start, LEVELS[0], device).run() for start in starts)
    best = min(rivals, key=lambda each: each.misfits.mean())
    for level in LEVELS[1:]:
        best = _Fit(scans, angles_deg, best.alignment, level, device).run()
    return replace(best, alignment=replace(best.alignment, radii_px=radii_px(scans, best.alignment)))

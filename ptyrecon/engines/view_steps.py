"""Gauss-Newton steps on how each scan sees a volume: its plane, its shift, and the tilt of the axis.

An epoch meets each scan once, so they are taken between epochs.
"""

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.engines.momentum import MOMENTUM
from ptyrecon.model.curvature import NUDGE, Sample
from ptyrecon.model.problem import Problem
from ptyrecon.model.unknown import Stateful
from ptyrecon.model.volume import Volume
from ptyrecon.physics.pose import MAX_MOVE_PX, PARAMETERS, PLANE, SHIFT, pose_step

SHARE = 0.7
DAMPING = 0.05  # of both directions' curvature. It keeps a pillar still along its length
SEEN_SHARE = 0.2  # by the detector, of what a move changes in the waves


class ViewSteps(Stateful):
    # These three are on the host. The first two are of the epoch so far.
    pulls: Tensor  # (scans, PARAMETERS): the loss's descent
    curvatures: Tensor  # (scans, PARAMETERS, PARAMETERS)
    velocity: Tensor  # (scans, PARAMETERS); the tilt's is the same for all
    plane_curvatures: Tensor  # (3,): for each count

    _problem: Problem
    _volume: Volume

    def __init__(self, problem: Problem, volume: Volume) -> None:
        super().__init__()
        vars(self).update(_problem=problem, _volume=volume)  # not as submodules, which a checkpoint holds
        for name, shape in self.shapes(volume).items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("velocity", torch.zeros_like(self.pulls))
        self.register_buffer("plane_curvatures", problem.experiment.zeros(3))

    @staticmethod
    def shapes(volume: Volume) -> dict[str, tuple[int, ...]]:
        """Of its part of the flat buffer."""
        scans = len(volume.views.angles_deg)
        return {"pulls": (scans, PARAMETERS), "curvatures": (scans, PARAMETERS, PARAMETERS)}

    def begin_epoch(self) -> None:
        """A slope only moves the pattern. How much that shows depends on the beam, so it is measured."""
        self.pulls.zero_()
        self.curvatures.zero_()
        sample = Sample(self._problem)
        strip = sample.shared["object"]
        y, x = (torch.arange(side).to(self.plane_curvatures) for side in strip.shape[1:])
        nudge = NUDGE / max(self._problem.model.canvas.window)
        shapes = (torch.ones_like(x), 1j * y[:, None], 1j * x)
        nudged = torch.stack([sample.amplitudes({"object": strip * (nudge * each).exp()}) for each in shapes])
        curvature = sample.curvature(nudged - sample.amplitudes(), nudge)
        self.plane_curvatures.copy_(curvature.diagonal() / self._problem.scan.counts_per_frame)

    def measure_(
        self, sums: FlatBuffer, scans: list[int], projections: Tensor, gradient: Tensor, light: Tensor
    ) -> None:
        """Fill in some scans' sums. The images are (scans, y, x), and the gradient is by the projections."""
        volume = self._volume
        slopes = volume.pose(scans).slopes(projections)
        changes = torch.cat([volume.plane_shapes.expand(len(scans), -1, -1, -1), slopes], 1)
        by_pixel = torch.view_as_real(gradient).flatten(1)[..., None]
        sums["pulls"][scans] = -(torch.view_as_real(changes).flatten(2) @ by_pixel)[..., 0]

        lit = torch.view_as_real(slopes * light.sqrt()[:, None]).flatten(2)
        curvatures = lit.new_zeros(len(scans), PARAMETERS, PARAMETERS)
        curvatures[:, PLANE, PLANE] = light.sum((1, 2))[:, None, None] * self.plane_curvatures.diag()
        curvatures[:, SHIFT.start :, SHIFT.start :] = 2 * SEEN_SHARE * lit @ lit.mT
        by_shift = curvatures[:, SHIFT, SHIFT].diagonal(dim1=1, dim2=2)
        by_shift += DAMPING * by_shift.sum(1, keepdim=True)
        sums["curvatures"][scans] = curvatures

    def note(self, sums: FlatBuffer) -> None:
        """After a step's all-reduce."""
        self.pulls += sums["pulls"].cpu()
        self.curvatures += sums["curvatures"].cpu()

    def take(self, pace: float) -> None:
        volume = self._volume
        step = pose_step(self.curvatures, self.pulls, float(volume.tilt_rad))
        step[:, SHIFT].clamp_(-MAX_MOVE_PX, MAX_MOVE_PX)
        self.velocity[:, PLANE] = 0  # the frames show a plane directly, so momentum would only make it swing
        self.velocity.mul_(MOMENTUM).add_(step, alpha=SHARE * pace)
        volume.planes += self.velocity[:, PLANE].to(volume.planes)
        volume.shifts_px += self.velocity[:, SHIFT].to(volume.shifts_px)
        volume.tilt_rad += self.velocity[0, -1]

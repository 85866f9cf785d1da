"""After an epoch, moves the object together with the corrections that it can stand in for.

Along such a joint move the loss is nearly flat, so separate steps on the two would crawl.
"""

from torch import Tensor

from ptyrecon.design.stages import STRETCHES, Stage
from ptyrecon.engines.base import Epoch
from ptyrecon.engines.correction_steps import CorrectionSteps
from ptyrecon.engines.slow_modes.lost_frames import search_lost_frames_
from ptyrecon.engines.slow_modes.scan_warp import warp_scan_
from ptyrecon.engines.slow_modes.slice_lean import straighten_slices_
from ptyrecon.engines.slow_modes.smooth_phase import step_smooth_phase_
from ptyrecon.model.corrections.positions import PositionStepper
from ptyrecon.model.problem import Problem

# For about so long a new object stands in for some of a refined blur, and its pulls stretch the scan.
HELD_SCALE_EPOCHS = 10


def step_slow_modes_(
    problem: Problem, corrections: CorrectionSteps, stage: Stage, epoch: Epoch, pulls: Tensor | None
) -> None:
    """On all ranks together. `pulls` is (all frames, 2): the gradient by each position, if the scan can move.

    A joint move may interpolate the object, which blurs a little, so the last epochs take none.
    """
    epochs_left = stage.full_step_epochs - epoch.in_stage
    if epochs_left <= 0 or "object" not in stage.refine:
        return
    awake = corrections.awake(epoch)
    moves_scan = any(name in awake for name in (["positions"] if "positions" in stage.refine else STRETCHES))
    if moves_scan and pulls is not None:
        positions = corrections.steppers.get("positions")
        assert positions is None or isinstance(positions, PositionStepper)
        holds_scale = "blur" in awake and epoch.in_run < HELD_SCALE_EPOCHS
        share_left = epochs_left / stage.full_step_epochs
        warp_scan_(problem, pulls, positions, epoch.step_scale, share_left, holds_scale)
    if "positions" in awake:
        search_lost_frames_(problem)
    if "beam_shift" in awake:
        step_smooth_phase_(problem, epoch.step_scale)
    if "tilt" in awake:
        straighten_slices_(problem, epoch.step_scale)
    problem.model.project_()

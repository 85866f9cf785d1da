"""How often the object is updated, so that a step costs what its frames cost.

A step touches only its frames' windows. An update touches every pixel, so on a wide scan it waits until the
steps have lit about as many. Those frames lie far apart, and would hardly have seen each other's changes.
"""

import math
from typing import NamedTuple

import numpy as np

from ptyrecon.partition.lanes import Partition
from ptyrecon.physics.canvas import Canvas

# An update of so few pixels costs no more than a step does anyway.
CHEAP_UPDATE_PX = 2**18
# Frames that overlap within a group share one step, where they would have had one each. This makes up for it.
OVERLAP_GAIN = 1.2


def steps_per_update(canvas: Canvas, positions_m: np.ndarray, partition: Partition) -> int:
    """It does not depend on the number of ranks."""
    window_px = math.prod(canvas.window)
    corners, _ = canvas.locate(positions_m)
    cells = np.unique((corners // canvas.window) @ (canvas.shape[1], 1))  # a line or a ring leaves most empty
    scan_px = min(len(cells) * window_px, math.prod(canvas.shape))
    px_per_step = max(partition.global_batch_size * window_px, CHEAP_UPDATE_PX)
    return int(np.clip(scan_px // px_per_step, 1, partition.steps_per_epoch))


class Grouping(NamedTuple):
    """What makes one update after a group of steps do about what an update after each would."""

    momentum: float
    gain: float = 1.0  # on the step
    usual_steps: float = 1.0  # the least light that a pixel is taken to have had is that of so many steps

    @classmethod
    def of(cls, steps: int, momentum: float, has_penalty: bool) -> "Grouping":
        # Momentum fades by the step. What it would have carried on until the next update is given at once.
        left = momentum**steps
        gain = (1 - left) / (1 - momentum)
        if has_penalty or steps == 1:  # a penalty acts on every pixel with the light of all the steps
            return cls(left, gain, steps)
        return cls(left, OVERLAP_GAIN * gain, math.sqrt(steps))

"""A projection to many GPUs. The bytes and messages are counted on real plans; the times are assumed."""

import math
from dataclasses import dataclass

import numpy as np

from ptyrecon.design.schema import DesignValues
from ptyrecon.partition.lanes import Partition
from ptyrecon.partition.territories import Split
from ptyrecon.physics.canvas import MARGIN_PX, Canvas
from ptyrecon.plan.splitting import Traffic, traffic_of

# A raster of 128² frames at steps of 3 pixels, with 6 modes and 6 slices. Its side is for 30 GPUs.
SCAN_SIDE = 256
STEP_PX = 3
FRAME_PX = 128
MODES = 6
SLICES = 6
GPUS = (30, 512, 4096)
FRAMES_PER_GPU = 32


@dataclass(frozen=True)
class Link:
    bytes_per_s: float  # that a rank can send
    latency_s: float  # of a level of the all-reduce's tree, and of a round of messages to neighbours

    def seconds(self, traffic: Traffic, ranks: int) -> float:
        """Of a step. The neighbours' rounds follow the all-reduce."""
        tree_s = 2 * math.ceil(math.log2(ranks)) * self.latency_s
        rounds_s = traffic.rounds * self.latency_s
        sending_s = traffic.sent_bytes / self.bytes_per_s
        return tree_s + rounds_s + sending_s


GPU_LINK = Link(bytes_per_s=20e9, latency_s=20e-6)


def planned(side: int, gpus: int) -> dict[str, Traffic]:
    positions_px = STEP_PX * np.indices((side, side)).reshape(2, -1).T.astype(float)
    side_px = STEP_PX * (side - 1) + FRAME_PX + 2 * MARGIN_PX
    origin_px = -float(FRAME_PX // 2 + MARGIN_PX)
    canvas = Canvas((side_px, side_px), (1.0, 1.0), (origin_px, origin_px), (FRAME_PX, FRAME_PX))
    design = DesignValues(data={"file": "none"}, batch_size=FRAMES_PER_GPU, const_local_batch=True)
    partition = Partition.of(design, positions_px, gpus)
    splits = {"whole": None, "split": Split.of(canvas, positions_px, partition)}
    return {
        name: traffic_of(canvas, positions_px, partition, split, slices=SLICES, modes=MODES, real_bytes=4)
        for name, split in splits.items()
    }


def project(frame_s: float) -> None:
    work_s = FRAMES_PER_GPU * frame_s
    print(
        f"  NOT MEASURED. {FRAMES_PER_GPU} frames a GPU at {1e6 * frame_s:g} µs each, "
        f"{GPU_LINK.bytes_per_s / 1e9:g} GB/s a GPU, {1e6 * GPU_LINK.latency_s:g} µs a level or a round"
    )
    print("  GPUs   scan  object  MB a step  messages  communicating ms  efficiency")
    for gpus in GPUS:
        side = round(SCAN_SIDE * math.sqrt(gpus / GPUS[0]))
        for name, traffic in planned(side, gpus).items():
            waiting_s = GPU_LINK.seconds(traffic, gpus)
            print(
                f"{gpus:6} {side:5}² {name:>7} {traffic.sent_bytes / 1e6:10.1f} {traffic.messages:9.0f} "
                f"{1e3 * waiting_s:17.2f} {work_s / (work_s + waiting_s):11.1%}"
            )

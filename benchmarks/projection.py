"""A projection to many GPUs. The bytes and messages are counted on real plans; the times are assumed."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ptyrecon.design.schema import DesignValues
from ptyrecon.partition.lanes import AUTO_STEPS_PER_EPOCH, Partition
from ptyrecon.partition.territories import Split
from ptyrecon.physics.canvas import MARGIN_PX, Canvas
from ptyrecon.plan.splitting import Traffic, traffic_of
from ptyrecon.train.coarse_start import THICK_EPOCHS

# A raster of 128² frames at steps of 3 pixels, with 6 modes and 6 slices. Its side is for 30 GPUs.
SCAN_SIDE = 256
STEP_PX = 3
FRAME_PX = 128
MODES = 6
SLICES = 6
GPUS = (30, 512, 4096)
FRAMES_PER_GPU = 32
STANDARD_SIDE = 128  # of the scan that PtyRAD was timed on
# Seconds a frame on an H100. Ours is assumed: the standard step's counted bytes, at half its bandwidth.
FRAME_S = {"PtyRAD's measured cost": 1.37 / STANDARD_SIDE**2, "our assumed cost": 0.83e9 / 32 / (3.35e12 / 2)}
# Of the coarse start on `electron`: its share of the pixels, and what a pass costs on a CPU, in epochs.
START_PIXEL_SHARE = 1 / 16
START_PASS_COST = 1 / 8
# As the part `batches` finds for several slices: to come near the final error, and to the run's end.
EPOCHS = (2, 15)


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


def _project_efficiency() -> None:
    print("  GPUs   scan  object  MB a step  messages  communicating ms  efficiency at each cost")
    for gpus in GPUS:
        side = round(SCAN_SIDE * math.sqrt(gpus / GPUS[0]))
        for name, traffic in planned(side, gpus).items():
            waiting_s = GPU_LINK.seconds(traffic, gpus)
            shares = [1 / (1 + waiting_s / (FRAMES_PER_GPU * frame_s)) for frame_s in FRAME_S.values()]
            print(
                f"{gpus:6} {side:5}² {name:>7} {traffic.sent_bytes / 1e6:10.1f} {traffic.messages:9.0f} "
                f"{1e3 * waiting_s:17.2f}",
                *(f"{share:8.1%}" for share in shares),
            )


def _project_time(gpus: int) -> None:
    """Of the standard scan, with the object split. The start's many small steps count too."""
    traffic = planned(STANDARD_SIDE, gpus)["split"]
    of_start = replace(
        traffic,
        reduced_bytes=START_PIXEL_SHARE * traffic.reduced_bytes,
        neighbour_bytes=START_PIXEL_SHARE * traffic.neighbour_bytes,
    )
    start_waiting_s = THICK_EPOCHS * AUTO_STEPS_PER_EPOCH * GPU_LINK.seconds(of_start, gpus)
    epoch_waiting_s = math.ceil(STANDARD_SIDE**2 / (gpus * FRAMES_PER_GPU)) * GPU_LINK.seconds(traffic, gpus)
    for cost, frame_s in FRAME_S.items():
        for epochs in EPOCHS:
            alone_s = (THICK_EPOCHS * START_PASS_COST + epochs) * STANDARD_SIDE**2 * frame_s
            together_s = alone_s / gpus + start_waiting_s + epochs * epoch_waiting_s
            print(f"  {epochs} epochs at {cost}: {alone_s:.2f} s alone, {together_s:.2f} s on {gpus} GPUs")


def project() -> None:
    costs = " or ".join(f"{1e6 * frame_s:.0f} µs ({cost})" for cost, frame_s in FRAME_S.items())
    print(
        f"  NOT MEASURED. {FRAMES_PER_GPU} frames a GPU at {costs}, "
        f"{GPU_LINK.bytes_per_s / 1e9:g} GB/s a GPU, {1e6 * GPU_LINK.latency_s:g} µs a level or a round"
    )
    _project_efficiency()
    _project_time(GPUS[0])

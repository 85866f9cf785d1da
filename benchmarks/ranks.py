"""How a run divides among ranks: python benchmarks/ranks.py [DESIGN]

Measures each of four ranks' share of the frames, and a step's time on one and two one-thread ranks. Then it
prints a projection to many GPUs, which is arithmetic on stated assumptions and not a measurement.
"""

import argparse
import math
from pathlib import Path

from commands import train

from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.scan import read_share
from ptyrecon.design.loading import Overrides, load_design
from ptyrecon.train.plan import make_plan

# The projection's scan: 128² frames at steps of 3 pixels, with 6 modes and 6 slices.
SCAN_SIDE, STEP_PX, FRAME_PX, MODES, SLICES = 256, 3, 128, 6, 6
FRAMES_PER_GPU = (32, 128)
BUS_BYTES_PER_S = 20e9
LATENCY_PER_TREE_LEVEL_S = 20e-6


def bytes_read() -> int:
    """All that this process has read so far, as Linux counts it."""
    return int(Path("/proc/self/io").read_text().split()[1])


def print_shares(design: str) -> None:
    loaded = load_design(design, Overrides())
    rows = []
    for world_size, rank in ((1, 0), (1, 0), *((4, rank) for rank in range(4))):  # the first warms up
        plan = make_plan(loaded, world_size)
        before = bytes_read()
        share = read_share(
            plan.source, plan.partition.frames_of(rank), plan.partition.held_out, StopRequest()
        )
        assert share is not None
        rows.append((bytes_read() - before, share.counts.nbytes))
    print("rank of 4  share of bytes read  share of frames held")
    for rank, (read, held) in enumerate(rows[2:]):
        read_share_text = "(simulated)" if loaded.design.simulate else f"{read / rows[1][0]:.3f}"
        print(f"{rank:9} {read_share_text:>20} {held / rows[1][1]:21.3f}")


def print_steps(design: str) -> None:
    print("ranks  batch  computing ms  communicating ms  (a step)")
    for batch in (12, 100):
        for ranks in (1, 2):
            summary = train(design, "--epochs=3", "--device=cpu", f"--set=batch_size={batch}", ranks=ranks)
            steps = sum(math.ceil(entry["frames"] / batch) for entry in summary["history"])
            train_ms, comm_ms = (1e3 * summary["timing"][key] / steps for key in ("train_s", "comm_s"))
            print(f"{ranks:5} {batch:6} {train_ms - comm_ms:13.1f} {comm_ms:17.1f}")


def print_projection(frame_s: float) -> None:
    object_px = (SCAN_SIDE * STEP_PX + FRAME_PX) ** 2
    buffer_bytes = 4 * ((2 * SLICES + 1) * object_px + 2 * MODES * FRAME_PX**2)
    print(
        f"PROJECTION for {SCAN_SIDE}² frames: {1e6 * frame_s:g} µs a frame, "
        f"a buffer of {buffer_bytes / 1e6:.0f} MB, {BUS_BYTES_PER_S / 1e9:g} GB/s a GPU, "
        f"{1e6 * LATENCY_PER_TREE_LEVEL_S:g} µs a tree level, no overlap"
    )
    print("GPUs  frames a GPU  computing ms  communicating ms  efficiency  steps an epoch")
    for gpus in (30, 512):
        comm_s = 2 * (gpus - 1) / gpus * buffer_bytes / BUS_BYTES_PER_S
        comm_s += 2 * math.ceil(math.log2(gpus)) * LATENCY_PER_TREE_LEVEL_S
        for frames in FRAMES_PER_GPU:
            work_s, steps = frames * frame_s, math.ceil(SCAN_SIDE**2 / (gpus * frames))
            efficiency = work_s / (work_s + comm_s)
            times = f"{1e3 * work_s:13.1f} {1e3 * comm_s:17.1f}"
            print(f"{gpus:4} {frames:13} {times} {efficiency:11.0%} {steps:15}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("design", nargs="?", default="demo")
    parser.add_argument(
        "--gpu-frame-us", type=float, default=100, help="a GPU's time a frame, for the projection"
    )
    given = parser.parse_args()
    print_shares(given.design)
    print_steps(given.design)
    print_projection(given.gpu_frame_us * 1e-6)

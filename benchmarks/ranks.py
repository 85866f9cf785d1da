"""How a run divides among ranks and threads, and what a step costs as the object grows."""

from pathlib import Path

import torch
from commands import COMMAND, Bench, median_ratio
from scans import wide

FRAMES_PER_RANK = 50
STEP_FRAMES = 32
# The frames along a side and their step in pixels, for objects of about 450², 2,000² and 4,100² pixels.
NARROW = (32, 12)
WIDE = (160, 12)
WIDEST = (336, 12)
BY_SOCKETS = """
from ptyrecon.cli import main
from ptyrecon.cluster.ranks import Ranks

Ranks.share_memory = lambda *_, **__: None
main()
"""


def _two_ranks(bench: Bench, design: Path, *flags: str) -> str:
    rounds = [[bench.train(design, *flags, ranks=ranks) for ranks in (1, 2)] for _ in range(bench.repeats)]
    ratios = sorted(one.epoch_s / two.epoch_s for one, two in rounds)
    speed_up = median_ratio([(one.epoch_s, two.epoch_s) for one, two in rounds])
    waiting = median_ratio([(two.summary["timing"]["comm_s"], two.train_s) for _, two in rounds])
    return (
        f"{speed_up:.2f} x the frames a second ({ratios[0]:.2f} to {ratios[-1]:.2f}); "
        f"{waiting:.0%} of the time is spent on messages and waiting"
    )


def _gain_of_shared_memory(bench: Bench, design: Path) -> float:
    """In frames a second, for 2 ranks that share the automatic batch."""
    script = bench.folder / "by_sockets.py"
    script.write_text(BY_SOCKETS)
    programs = ((str(script),), COMMAND)
    rounds = [
        [bench.train(design, "--epochs=6", ranks=2, program=each) for each in programs]
        for _ in range(bench.repeats)
    ]
    return median_ratio([(sockets.epoch_s, shared.epoch_s) for sockets, shared in rounds])


def measure(bench: Bench, design: Path) -> None:
    if bench.device == "cuda" and torch.cuda.device_count() < 2:
        print("  skipped: two ranks need two GPUs")
        return
    per_rank = (f"--set=batch_size={FRAMES_PER_RANK}", "--set=const_local_batch=true")
    print(
        f"  2 ranks of {FRAMES_PER_RANK} frames a step: {_two_ranks(bench, design, '--epochs=10', *per_rank)}"
    )
    print(f"  2 ranks that share the automatic batch: {_two_ranks(bench, design, '--epochs=10')}")
    print(f"  the same on a 2,000² scan: {_two_ranks(bench, wide(bench.folder, *WIDE), '--epochs=3')}")
    if bench.device == "cpu":
        print(f"  shared memory against sockets: {_gain_of_shared_memory(bench, design):.2f} x")
        rounds = [
            [bench.train(design, "--epochs=10", threads=n) for n in (1, 2)] for _ in range(bench.repeats)
        ]
        print(f"  2 threads: {median_ratio([(one.epoch_s, two.epoch_s) for one, two in rounds]):.2f} x")


def measure_steps(bench: Bench) -> None:
    """A step's time includes its share of the work between epochs."""
    designs = [wide(bench.folder, *size) for size in (NARROW, WIDEST)]
    flags = (f"--set=batch_size={STEP_FRAMES}", "--epochs=3")
    rates = [
        [bench.train(design, *flags).summary["timing"]["frames_per_s"] for design in designs]
        for _ in range(bench.repeats)
    ]
    narrow_ms, widest_ms = (1e3 * STEP_FRAMES / rate for rate in rates[-1])
    print(
        f"  a step of {STEP_FRAMES} frames on 4,100² pixels, over one on 450²: "
        f"{median_ratio([(narrow, widest) for narrow, widest in rates]):.2f} "
        f"(last {widest_ms:.1f} ms and {narrow_ms:.1f} ms)"
    )

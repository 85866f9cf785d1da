"""Every benchmark, on scans that it simulates: python benchmarks/run.py [--device cuda] [PART...]"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import costs
import error
import field
import floor
import gpu
import instrument
import live
import memory
import projection
import ranks
import reading
import scorecard
import series
import slow_link
import startup
import volume
from commands import Bench
from scans import FRAME_PX, SIMULATED, simulated

PARTS = (
    "error",
    "batches",
    "length",
    "floor",
    "engines",
    "descan",
    "faults",
    "states",
    "sizes",
    "geometry",
    "search",
    "scorecard",
    "report",
    "startup",
    "previews",
    "looks",
    "series",
    "joint",
    "volume",
    "live",
    "live_long",
    "field",
    "frames",
    "streaming",
    "estimates",
    "files",
    "chunks",
    "steps",
    "ranks",
    "split",
    "link",
    "projection",
    "nvrtc",
    "launches",
    "card",
)
DESCAN_PX = 2
LENGTH_SIDES = (30, 95)


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--device", default="cpu", choices=("cpu", "cuda"))
    parser.add_argument("--repeats", default=3, type=int, help="a figure is the median of so many")
    parser.add_argument("--plot", type=Path, help="save error against time as this picture")
    for name in SIMULATED:
        parser.add_argument(
            f"--{name}", type=Path, metavar="DESIGN", help="your own scan, which needs a truth"
        )
    parser.add_argument("--seed", default=1000, type=int, help="the first of the scorecard's scans")
    parser.add_argument("--jobs", default=1, type=int, help="so many of those at once")
    given = parser.parse_args()
    if not set(given.parts) <= set(PARTS) or given.repeats < 1:
        parser.error(f"the parts are {', '.join(PARTS)}, and --repeats is 1 or more")
    return given


def _measure(given: argparse.Namespace, bench: Bench) -> None:
    def design(name: str, side: int = 0) -> Path:
        return getattr(given, name) or simulated(name, bench.folder, side=side)

    def both(side: int = 0) -> dict[str, Path]:
        return {name: design(name, side) for name in SIMULATED}

    def measure_descan() -> None:
        for name in SIMULATED:
            costs.measure_descan(bench, simulated(name, bench.folder, DESCAN_PX))

    def measure_sizes() -> None:
        by_side = {side: simulated("xray", bench.folder, frame_px=side) for side in instrument.SIDES_PX}
        instrument.measure_sizes(bench, by_side | {FRAME_PX: simulated("xray", bench.folder)}, FRAME_PX)

    parts: dict[str, Callable[[], None]] = {
        "error": lambda: error.measure(bench, both(), given.plot),
        "batches": lambda: error.measure_batches(bench, both(error.LONG_SIDE)),
        "length": lambda: costs.measure_length(
            bench, *(simulated("xray", bench.folder, side=side) for side in LENGTH_SIDES)
        ),
        "floor": lambda: floor.measure(bench, both()),
        "engines": lambda: costs.measure_engines(bench, design("xray")),
        "descan": measure_descan,
        "faults": lambda: instrument.measure_faults(bench, both()),
        "states": lambda: instrument.measure_states(bench, design("xray")),
        "sizes": measure_sizes,
        "geometry": lambda: costs.measure_geometry(bench, both()),
        "search": lambda: scorecard.measure_cost(bench),
        "scorecard": lambda: scorecard.measure(bench, given.seed, given.jobs),
        "report": lambda: costs.measure_report(bench, design("xray")),
        "startup": lambda: startup.measure(bench, design("xray")),
        "previews": lambda: series.measure_previews(bench, design("xray")),
        "looks": lambda: series.measure_quick_looks(bench, design("electron")),
        "series": lambda: series.measure_series(bench),
        "joint": lambda: volume.measure_joint(bench),
        "volume": lambda: volume.measure_memory(bench),
        "live": lambda: live.measure_following(bench, design("xray")),
        "live_long": lambda: live.measure_long_scan(bench),
        "field": lambda: field.measure(bench),
        "frames": lambda: memory.measure_frames(bench),
        "streaming": lambda: memory.measure_streaming(bench),
        "estimates": lambda: memory.measure_estimates(bench),
        "files": lambda: reading.measure_files(bench),
        "chunks": lambda: reading.measure_chunks(bench),
        "ranks": lambda: ranks.measure(bench, design("xray")),
        "steps": lambda: ranks.measure_steps(bench),
        "split": lambda: memory.measure_split(bench),
        "link": lambda: slow_link.measure(bench),
        "projection": projection.project,
        "nvrtc": gpu.measure_compiling,
        "launches": gpu.count_work,
        "card": lambda: gpu.measure_card(bench.folder),
    }
    for name in given.parts or PARTS:
        print(name)
        parts[name]()
        sys.stdout.flush()


if __name__ == "__main__":
    arguments = _arguments()
    with tempfile.TemporaryDirectory() as scratch:
        _measure(arguments, Bench(Path(scratch), arguments.device, arguments.repeats))

"""How closely a live run follows its detector. This process is the detector, and also watches the picture."""

import io
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from statistics import median

import h5py
import numpy as np
import tifffile
import yaml
from commands import Bench, Run, median_ratio
from scans import featureless, simulated

RATE_SHARE = 0.1  # of the frames a second at which the machine trains
LONG_SIDE = 95  # in frames, for ten times as many
BUDGET_MB = 200
POLL_S = 0.02
Writer = Callable[[int], None]  # of one frame, by its index


@contextmanager
def _swmr(scan: h5py.File, out: Path) -> Iterator[Writer]:
    with h5py.File(out, "w", libver="latest") as file:
        for name in ("frames", "positions"):
            row = scan[name].shape[1:]
            file.create_dataset(name, (0, *row), scan[name].dtype, maxshape=(None, *row), chunks=(1, *row))
        file.swmr_mode = True

        def write(index: int) -> None:
            for name, dataset in file.items():
                dataset.resize(index + 1, 0)
                dataset[index] = scan[name][index]
                dataset.flush()

        yield write


@contextmanager
def _tiffs(scan: h5py.File, out: Path) -> Iterator[Writer]:
    np.savetxt(out.with_suffix(".csv"), scan["positions"], delimiter=",", header="y (m),x (m)")
    out.mkdir()

    def write(index: int) -> None:
        image = io.BytesIO()
        tifffile.imwrite(image, scan["frames"][index])
        (out / f"{index:05d}.tif").write_bytes(image.getvalue())

    yield write


@dataclass(frozen=True)
class Followed:
    run: Run
    delays_s: list[float]  # for each frame: from its writing to the first picture that has it
    after_scan_s: float


class _Pictures:
    def __init__(self, folder: Path, frames: int) -> None:
        self._folder = folder
        self._stamp = 0
        self.shown_s = np.full(frames, np.inf)

    def look(self) -> None:
        picture = self._folder / "recon.png"
        if picture.exists() and (stamp := picture.stat().st_mtime_ns) != self._stamp:
            self._stamp = stamp
            summary = yaml.safe_load((self._folder / "sum_train.yaml").read_bytes())
            shown_s = self.shown_s[: summary["live"]["frames_fitted"]]
            np.minimum(shown_s, time.monotonic(), out=shown_s)


def follow(bench: Bench, design: Path, rate: float, *flags: str, as_files: bool = False) -> Followed:
    """The run is waiting when the first frame comes."""
    out = bench.folder / ("tiffs" if as_files else "growing.h5")
    for folder in (bench.run_folder, bench.folder / "tiffs"):
        rmtree(folder, ignore_errors=True)
    (bench.folder / "growing.h5").unlink(missing_ok=True)
    keys = [f"--set=data.file={out}"]
    if as_files:
        keys += ["--set=data.frames=null", f"--set=data.positions={{file: {out.with_suffix('.csv')}}}"]
    source = design.parent / yaml.safe_load(design.read_bytes())["data"]["file"]
    with ThreadPoolExecutor() as pool, h5py.File(source) as scan:
        running = pool.submit(bench.train, design, "--live", *keys, *flags)
        while not ((bench.run_folder / "report.html").exists() or running.done()):
            time.sleep(POLL_S)
        count = len(scan["frames"])
        pictures = _Pictures(bench.run_folder, count)
        written_s = time.monotonic() + np.arange(count) / rate
        with (_tiffs if as_files else _swmr)(scan, out) as write:
            for index, due_s in enumerate(written_s):
                time.sleep(max(0, due_s - time.monotonic()))
                write(index)
                pictures.look()
        while not running.done():
            time.sleep(POLL_S)
            pictures.look()
    after_scan_s = time.monotonic() - written_s[-1]
    return Followed(running.result(), (pictures.shown_s - written_s).tolist(), after_scan_s)


def _delays(runs: list[Followed]) -> str:
    usual_s = median(median(each.delays_s) for each in runs)
    worst_s = max(max(each.delays_s) for each in runs)
    return f"a frame is in the picture after {usual_s:.1f} s, at worst {worst_s:.1f} s"


def _misfit(run: Run) -> float:
    return run.summary["final"]["misfit"]


def measure_following(bench: Bench, design: Path) -> None:
    for way, as_files in (("SWMR", False), ("TIFF files", True)):
        pairs = []
        for _ in range(bench.repeats):
            ordinary = bench.train(design, "--set=truth=null")
            rate = RATE_SHARE * ordinary.summary["timing"]["frames_per_s"]
            pairs.append((follow(bench, design, rate, "--set=truth=null", as_files=as_files), ordinary))
        after = median_ratio([(live.after_scan_s, run.wall_s) for live, run in pairs])
        misfit = median_ratio([(_misfit(live.run), _misfit(run)) for live, run in pairs])
        print(f"  {way} at {rate:.0f} a second: {_delays([live for live, _ in pairs])}")
        print(f"    done after {after:.2f} x an ordinary command, at {misfit:.3f} x its misfit")


def measure_long_scan(bench: Bench) -> None:
    program_mb = bench.train(featureless(bench.folder, 16, 1, 1)).peak_mb
    flags = ("--set=truth=null", f"--set=memory_budget={BUDGET_MB} MB")
    rate = 0.0
    for side in (0, LONG_SIDE):
        design = simulated("xray", bench.folder, side=side)
        ordinary = bench.train(design, *flags)
        rate = rate or RATE_SHARE * ordinary.summary["timing"]["frames_per_s"]
        live = follow(bench, design, rate, *flags)
        last_tenth_s = median(live.delays_s[-len(live.delays_s) // 10 :])
        live_mb, ordinary_mb = (run.peak_mb - program_mb for run in (live.run, ordinary))
        print(f"  {len(live.delays_s)} frames: {_delays([live])}; in the last tenth {last_tenth_s:.1f} s")
        print(f"    {live_mb:.0f} MB of a budget of {BUDGET_MB} MB; an ordinary run {ordinary_mb:.0f} MB")
        print(f"    done after {live.after_scan_s / ordinary.wall_s:.2f} x an ordinary command")

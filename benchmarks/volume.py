"""What a joint fit costs over the separate scans, and the memory that a large volume takes."""

from pathlib import Path

import numpy as np
import yaml
from commands import Bench, median_ratio

TOMO = Path("tomo")
WIDE_ANGLES = 32
WIDE_SCAN = ("simulate.frame_shape=64", "simulate.scan_shape=43", "geometry.scan_step=390 nm")
WIDE_BEAM = ("geometry.detector_pixel=150 um", "simulate.probe.defocus=0.55 mm", "model.probe.defocus=0.5 mm")
BUDGET_MB = 1000


def _own_folder(bench: Bench) -> Bench:
    """A series cannot replace a scan."""
    return Bench(bench.folder / "volume", bench.device, bench.repeats)


def _epoch_of_scans_s(bench: Bench) -> float:
    summaries = (
        yaml.safe_load(path.read_bytes()) for path in bench.run_folder.glob("scans/*/sum_train.yaml")
    )
    return sum(each["history"][-1]["frames"] / each["timing"]["frames_per_s"] for each in summaries)


def measure_joint(bench: Bench) -> None:
    bench = _own_folder(bench)
    for name, shape, step in (("dense", 15, "130 nm"), ("sparse", 6, "325 nm")):
        settings = ("series.joint=true", f"simulate.scan_shape={shape}", f"geometry.scan_step={step}")
        pairs = []
        for _ in range(bench.repeats):
            volume = bench.train(TOMO, *(f"--set={each}" for each in settings)).summary["volume"]
            pairs.append((volume["joint_train_s"] / volume["joint_epochs"], _epoch_of_scans_s(bench)))
        print(f"  {name} scans: a joint epoch takes {median_ratio(pairs):.2f} x one of all separate scans")


def measure_memory(bench: Bench) -> None:
    angles = [f"{angle_deg} deg" for angle_deg in np.arange(WIDE_ANGLES) * 180 / WIDE_ANGLES]
    settings = (*WIDE_SCAN, *WIDE_BEAM, f"series.angles={angles}", f"memory_budget={BUDGET_MB} MB")
    run = _own_folder(bench).train(TOMO, "--set=series.joint=false", *(f"--set={each}" for each in settings))
    shape = run.summary["volume"]["shape"]
    print(f"  {' x '.join(map(str, shape))} voxels, whose δ and β are {8 * np.prod(shape) / 1e6:.0f} MB:")
    print(f"  the whole command peaks at {run.peak_mb / BUDGET_MB:.2f} x its budget of {BUDGET_MB} MB")

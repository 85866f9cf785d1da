"""What a series saves over a command for each scan, and what watching and looking cost."""

from pathlib import Path
from statistics import median

import numpy as np
import yaml
from commands import Bench, median_ratio, python

SCANS = 36
FEW_SCANS = 9
WATCHED_EPOCHS = 150


def _simulate_series(folder: Path) -> list[Path]:
    """The designs of small scans that differ in their noise and their positions."""
    designs = []
    for index in range(SCANS):
        stem = folder / f"projection_{index}"
        settings = (f"seed={index}", "simulate.scan_shape=14", "simulate.validation_fraction=0")
        flags = [f"--set={setting}" for setting in settings]
        python("-m", "ptyrecon", "simulate", "--design=demo", f"--out={stem}", *flags)
        designs.append(stem.with_suffix(".hpar.yaml"))
    return designs


def _series_design(first: Path, scans: int) -> Path:
    design = yaml.safe_load(first.read_bytes())
    del design["data"]["file"]
    design.pop("truth", None)
    design["series"] = {
        "files": [f"projection_{index}.h5" for index in range(scans)],
        "purpose": "tomography",
        "angles": [f"{angle_deg} deg" for angle_deg in np.linspace(0, 180, scans, endpoint=False)],
    }
    path = first.with_name(f"series_of_{scans}.hpar.yaml")
    path.write_text(yaml.safe_dump(design))
    return path


def measure_series(bench: Bench) -> None:
    designs = _simulate_series(bench.folder)
    apart = Bench(bench.folder / "series", bench.device, bench.repeats)  # a scan cannot replace a series
    few = apart.train(_series_design(designs[0], FEW_SCANS))
    whole = apart.train(_series_design(designs[0], SCANS))
    separate_s = sum(bench.train(design, "--set=truth=null").wall_s for design in designs)
    stacked = sum(scan["in_stack"] for scan in whole.summary["scans"])
    print(f"  {stacked} of {SCANS} scans stacked in {whole.wall_s / separate_s:.2f} x {SCANS} commands' time")
    print(f"  peak memory: {whole.peak_mb / few.peak_mb:.2f} x that of {FEW_SCANS} scans")


def measure_previews(bench: Bench, design: Path) -> None:
    runs = [bench.train(design, f"--epochs={WATCHED_EPOCHS}") for _ in range(bench.repeats)]
    share = median(run.summary["timing"].get("preview_s", 0) / run.wall_s for run in runs)
    print(f"  previews: {share:.1%} of a run of {median(run.wall_s for run in runs):.0f} s")


def measure_quick_looks(bench: Bench, design: Path) -> None:
    scan = design.parent / yaml.safe_load(design.read_bytes())["data"]["file"]
    outputs = (f"--picture={bench.folder / 'looks.png'}", f"--quick-look={bench.folder / 'looks.h5'}")
    pairs = []
    for _ in range(bench.repeats):
        looking = python("-m", "ptyrecon", "inspect", str(scan), *outputs, "--overwrite")
        pairs.append((looking.wall_s, bench.train(design).wall_s))
    print(f"  {scan.stem}: {median_ratio(pairs):.2f} x a run, each as a whole command")

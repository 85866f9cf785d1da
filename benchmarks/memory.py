"""Time and peak resident memory on the host: as a scan grows, when it must be streamed, and as estimated."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import yaml
from commands import Bench, median_ratio, python
from ranks import WIDE
from scans import FRAME_PX, featureless, wide

FEW, MANY = 900, 9000
STREAMED_FRAMES = 32_400
MODES = 3
# Wide scans, whose object is most of the memory: their frames by their slices, and their step.
WIDE_FRAMES = {1: 676, 8: 144}
WIDE_STEP_A = 9
SPLIT_RANKS = 8
FRAME_MB = FRAME_PX**2 * 2 / 1e6


def measure_frames(bench: Bench) -> None:
    designs = [featureless(bench.folder, frames, 1, MODES) for frames in (FEW, MANY)]
    rounds = [[bench.train(design) for design in designs] for _ in range(bench.repeats)]
    ratio, (few, many) = median_ratio([(many.train_s, few.train_s) for few, many in rounds]), rounds[-1]
    print(
        f"  {FEW} frames: {few.peak_mb - python('-c', 'import torch').peak_mb:.0f} MB above importing torch"
    )
    print(
        f"  {MANY} frames: {ratio:.1f} x the time, and {many.peak_mb - few.peak_mb:.0f} MB more, which is "
        f"{(many.peak_mb - few.peak_mb) / ((MANY - FEW) * FRAME_MB):.2f} x their extra counts"
    )


def measure_streaming(bench: Bench) -> None:
    design, budget_mb = featureless(bench.folder, STREAMED_FRAMES, 1, 1), STREAMED_FRAMES * FRAME_MB / 4
    program_mb = bench.train(featureless(bench.folder, 16, 1, 1)).peak_mb
    runs, objects = [], []
    for budget in ("auto", f"{budget_mb:.0f} MB"):
        runs.append(bench.train(design, "--epochs=2", f"--set=memory_budget={budget}"))
        with h5py.File(bench.run_folder / "recon.h5") as file:
            objects.append(file["object"][()])
    held, streamed = runs
    print(f"  frames of {4 * budget_mb:.0f} MB, beyond the {program_mb:.0f} MB of a run on 16 frames:")
    print(f"  held, {held.peak_mb - program_mb:.0f} MB")
    print(
        f"  with a budget of {budget_mb:.0f} MB, {streamed.peak_mb - program_mb:.0f} MB "
        f"and {streamed.train_s / held.train_s:.2f} x the time; "
        f"the objects differ by {np.abs(objects[0] - objects[1]).max():g}"
    )


def _estimated_mb(design: Path, *flags: str) -> float:
    command = [
        sys.executable,
        "-m",
        "ptyrecon",
        "train",
        f"--design={design}",
        "--dry-run",
        "--device=cpu",
        *flags,
    ]
    comments = [
        line[2:]
        for line in subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).splitlines()
        if line[:1] == "#"
    ]
    return yaml.safe_load("\n".join(comments))["memory_per_rank_mb"]["total"]


def measure_estimates(bench: Bench) -> None:
    program_mb = bench.train(featureless(bench.folder, 16, 1, 1)).peak_mb
    print(f"  the estimate of --dry-run over the peak, beyond the {program_mb:.0f} MB of a run on 16 frames:")
    for slices, frames in WIDE_FRAMES.items():
        design = featureless(bench.folder, frames, slices, 2, WIDE_STEP_A)
        for engine in ("gradient", "ml", "neural", "dm")[: 4 if slices == 1 else 3]:
            flags = (f"--set=train_conf.engine={engine}", "--epochs=2")
            peak_mb = bench.train(design, *flags).peak_mb - program_mb
            ratio = _estimated_mb(design, *flags) / peak_mb
            print(f"  {engine}, {slices} slices: {ratio:.2f} of {peak_mb:.0f} MB")


def measure_split(bench: Bench) -> None:
    """A launcher's peak is that of its fullest child."""
    design = wide(bench.folder, *WIDE)
    imports_mb = python("-c", "import ptyrecon.run.run").peak_mb
    for flags in (("--epochs=2",), ("--epochs=6", "--frc")):
        one_mb, fullest_mb = (
            bench.train(design, "--set=model.object.slices=4", *flags, ranks=ranks).peak_mb - imports_mb
            for ranks in (1, SPLIT_RANKS)
        )
        print(
            f"  2,000² and 4 slices, {' '.join(flags)}, beyond the imports' {imports_mb:.0f} MB: "
            f"the fullest of {SPLIT_RANKS} ranks has {fullest_mb:.0f} MB, "
            f"{fullest_mb / one_mb:.2f} of one rank's {one_mb:.0f} MB"
        )

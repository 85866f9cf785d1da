"""What the other engines, finding the geometry, and the report cost."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median

import yaml
from commands import Bench, median_ratio

EPOCHS = 6


def measure_engines(bench: Bench, design: Path) -> None:
    engines = ("gradient", "dm", "ml", "neural")
    stages = yaml.safe_dump([{"engine": name, "epochs": EPOCHS} for name in engines], default_flow_style=True)
    rounds = []
    for _ in range(bench.repeats):
        history = bench.train(design, f"--set=train_conf.stages={stages}").summary["history"]
        # Each stage's first epoch also sets it up, and is left out.
        rounds.append(
            [
                history[last]["train_s"] - history[last - EPOCHS + 1]["train_s"]
                for last in range(EPOCHS - 1, len(history), EPOCHS)
            ]
        )
    for index, name in list(enumerate(engines))[1:]:
        print(
            f"  {name}: {median_ratio([(times[index], times[0]) for times in rounds]):.2f} x a gradient epoch"
        )


def measure_descan(bench: Bench, drifting: Path) -> None:
    """On one scan, so that only the model differs."""
    settings = {
        "plain": "data.descan=false",
        "with descan": "data.descan=true",
        "refining beam_shift": "train_conf.stages.0.refine=[object, probe, beam_shift]",
    }
    rounds = [
        {
            name: bench.train(drifting, f"--epochs={EPOCHS}", f"--set={setting}")
            for name, setting in settings.items()
        }
        for _ in range(bench.repeats)
    ]
    for name in list(settings)[1:]:
        ratio = median_ratio([(runs[name].epoch_s, runs["plain"].epoch_s) for runs in rounds])
        print(f"  {rounds[0][name].summary['design']}, an epoch {name}: {ratio:.2f} x one without")


def measure_geometry(bench: Bench, designs: Mapping[str, Path]) -> None:
    for name, design in designs.items():
        keys = ["data.position_axes", "model.probe.defocus"] + ["geometry.scan_rotation"] * (
            name == "electron"
        )
        run = bench.train(design, *(f"--set={key}=auto" for key in keys))
        print(
            f"  {run.summary['design']}: {run.summary['timing']['calibrate_s'] / run.train_s:.2f} x the "
            f"{run.summary['epochs_done']} epochs that followed; nrmse {run.summary['final']['nrmse']:.3f}"
        )


def measure_report(bench: Bench, design: Path) -> None:
    """From the result's file to the page, which is written after it, with recon.png between."""
    result, page, times_s = bench.run_folder / "recon.h5", bench.run_folder / "report.html", []
    for _ in range(bench.repeats):
        bench.train(design, "--epochs=4")
        times_s.append(page.stat().st_mtime - result.stat().st_mtime)
    print(
        f"  recon.png and report.html: {median(times_s):.1f} s; the page, {page.stat().st_size / 1e6:.2f} MB"
    )


def measure_length(bench: Bench, short: Path, long: Path) -> None:
    """Training should grow no faster than the frames."""
    rounds = [[bench.train(design, "--epochs=3") for design in (long, short)] for _ in range(bench.repeats)]
    ratio = median_ratio([(first.train_s, second.train_s) for first, second in rounds])
    frames = [run.summary["num_frames"] for run in rounds[0]]
    print(f"  3 epochs of {frames[0]} frames, over {frames[1]}: {ratio:.1f} x")

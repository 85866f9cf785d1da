"""What a short run takes from start to exit, against importing torch alone."""

import os
from pathlib import Path
from statistics import median

from commands import Bench, median_ratio, python

EPOCHS = (2, 3, 15)


def measure(bench: Bench, design: Path) -> None:
    for threads in sorted({1, os.cpu_count() or 1}):
        for epochs in EPOCHS:
            rounds = [
                (
                    bench.train(design, f"--epochs={epochs}", threads=threads),
                    python("-c", "import torch", threads=threads),
                )
                for _ in range(bench.repeats)
            ]
            ratio = median_ratio([(run.wall_s, bare.wall_s) for run, bare in rounds])
            wall_s = median(run.wall_s for run, _ in rounds)
            train_share = median_ratio([(run.train_s, run.wall_s) for run, _ in rounds])
            print(
                f"  {epochs} epochs on {threads} threads: {wall_s:.1f} s, {ratio:.2f} x importing torch; "
                f"{train_share:.0%} of it is training"
            )

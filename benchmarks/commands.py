"""Runs the real command for a benchmark."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import yaml

COMMAND = ("-m", "ptyrecon")
METER = Path(__file__).with_name("meter.py")


@dataclass(frozen=True)
class Process:
    wall_s: float
    peak_mb: float


@dataclass(frozen=True)
class Run(Process):
    summary: dict[str, Any]

    @property
    def train_s(self) -> float:
        return self.summary["timing"]["train_s"]

    @property
    def epoch_s(self) -> float:
        """Without the first epoch, which also plans FFTs and compiles."""
        return self.summary["history"][-1]["frames"] / self.summary["timing"]["frames_per_s"]


def python(*arguments: str, threads: int = 1) -> Process:
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    command = [sys.executable, str(METER), sys.executable, *arguments]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"This failed: python {' '.join(arguments)}\n{done.stderr}")
    return Process(**json.loads(done.stdout))


@dataclass(frozen=True)
class Bench:
    folder: Path  # thrown away at the end
    device: str
    repeats: int

    @property
    def run_folder(self) -> Path:
        return self.folder / "run"

    def train(
        self, design: Path, *flags: str, ranks: int = 1, threads: int = 1, program: tuple[str, ...] = COMMAND
    ) -> Run:
        launcher = ("-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}")
        command = (*program, "train", f"--design={design}", f"--base-path={self.run_folder}")
        options = ("--overwrite", "--verbosity=0", f"--device={self.device}", *flags)
        process = python(*(launcher if ranks > 1 else ()), *command, *options, threads=threads)
        summary = yaml.safe_load((self.run_folder / "sum_train.yaml").read_bytes())
        return Run(process.wall_s, process.peak_mb, summary)


def median_ratio(pairs: list[tuple[float, float]]) -> float:
    """Each pair was measured back to back, so that a busy machine slowed both alike."""
    return median(first / second for first, second in pairs)

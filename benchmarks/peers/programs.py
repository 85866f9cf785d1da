"""Runs ptyrecon or a peer as a process of its own, and scores the result once the clock has stopped."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import h5py
import yaml

from peers.case import Case
from peers.problem import Estimate
from peers.race import Timing

BENCHMARKS = Path(__file__).parents[1]
SETTINGS = yaml.safe_load(Path(__file__).with_name("settings.yaml").read_bytes())
ENVIRONMENT = os.environ | {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "JAX_PLATFORMS": "cpu",
    "MPLBACKEND": "Agg",
    "TQDM_DISABLE": "1",
}


def keep_to_one_core() -> None:
    """Children inherit it. JAX has no setting for its threads, and starts one for each core it may use."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def _start(command: list[str], case: Case, **pipes: int) -> subprocess.Popen[str]:
    with (case.folder / "last.log").open("w") as log:
        streams: dict[str, int | IO[str]] = {"stdout": log, "stderr": log} | pipes
        return subprocess.Popen(command, cwd=BENCHMARKS, env=ENVIRONMENT, text=True, **streams)


def _finish(process: subprocess.Popen[str], case: Case) -> None:
    if process.wait():
        sys.exit(f"This failed: {' '.join(process.args)}\n{(case.folder / 'last.log').read_text()}")


def _command_s(command: list[str], case: Case) -> float:
    started_s = time.perf_counter()
    _finish(_start(command, case), case)
    return time.perf_counter() - started_s


@dataclass(frozen=True)
class Ptyrecon:
    case: Case

    def run(self, epochs: int) -> Timing:
        folder = self.case.folder / "run"
        command = [sys.executable, "-m", "ptyrecon", "train", f"--design={self.case.design}", "--device=cpu"]
        command += [f"--base-path={folder}", "--overwrite", f"--epochs={epochs}"]
        command_s = _command_s(command, self.case)
        train_s = yaml.safe_load((folder / "sum_train.yaml").read_bytes())["timing"]["train_s"]
        with h5py.File(folder / "recon.h5") as file:
            estimate = Estimate(file["object"][()], file["probe"][()], file["object"].attrs["origin_m"])
        return Timing(train_s, command_s, self.case.nrmse(estimate))

    def errors(self, max_epochs: int) -> Iterator[float]:
        """Its steps shrink towards a run's end, so each number of epochs is a run of its own."""
        for epochs in range(1, max_epochs + 1):
            yield self.run(epochs).nrmse


@dataclass(frozen=True)
class Peer:
    case: Case
    name: str
    interpreter: Path
    settings: dict[str, Any]

    @property
    def _out(self) -> Path:
        return self.case.folder / f"{self.name}.npz"

    def _command(self, epochs: int) -> list[str]:
        command = [str(self.interpreter), "-m", "peers.worker", self.name, f"--epochs={epochs}"]
        files = [f"--scan={self.case.scan}", f"--start={self.case.start}", f"--out={self._out}"]
        return [*command, *files, f"--settings={json.dumps(self.settings)}"]

    def run(self, epochs: int) -> Timing:
        self._out.unlink(missing_ok=True)
        command_s = _command_s(self._command(epochs), self.case)
        estimate, epoch_s = Estimate.read(self._out)
        return Timing(sum(epoch_s), command_s, self.case.nrmse(estimate))

    def errors(self, max_epochs: int) -> Iterator[float]:
        """Its steps do not depend on the run's length, so one run gives them all."""
        command = [*self._command(max_epochs), "--stepwise"]
        # Leaving this block closes the worker's input, which ends it.
        with _start(command, self.case, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            for epoch in process.stdout:
                estimate, _ = Estimate.read(self._out)
                yield self.case.nrmse(estimate)
                if int(epoch) == max_epochs:
                    return
                print(file=process.stdin, flush=True)
            _finish(process, self.case)

"""Ways to run the command, and to read what it leaves."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import h5py
import nudging
import numpy as np
import pytest
import torch
import yaml
from click.testing import CliRunner
from warm import WarmProcess

from ptyrecon.cli import main
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.loading import read_share
from ptyrecon.data.screening.screen import screen_shares
from ptyrecon.design.loading import Overrides, load_design
from ptyrecon.model.problem import Problem
from ptyrecon.plan.inputs import open_inputs
from ptyrecon.plan.plan import make_plan
from ptyrecon.train.initial import initial_model
from ptyrecon.train.kernel_check import kernel_for

COMMAND = [sys.executable, "-m", "ptyrecon"]
SAFE_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# A run that uses every feature whose result could depend on the ranks.
EXACT = [
    "--device=cpu",
    "--set=precision=float64",
    "--set=batch_size=13",
    "--set=data.validation_fraction=0.11",
    "--set=model.probe.modes=2",
    "--set=model.object={kind: potential, slices: 2, thickness: 2 um}",
    "--set=train_conf.stages=[{epochs: 2, noise: gaussian}, {epochs: 4}]",
]


@dataclass
class Outcome:
    summary: dict
    arrays: dict
    attributes: dict

    @classmethod
    def of(cls, folder):
        with h5py.File(Path(folder, "recon.h5")) as file:
            return cls(
                summary_of(folder), {name: file[name][()] for name in file}, dict(file["object"].attrs)
            )


def summary_of(folder):
    return yaml.load(Path(folder, "sum_train.yaml").read_bytes(), SAFE_LOADER)


def slow(*values):
    """A case of a parametrized test that only `pytest -m slow` runs."""
    return pytest.param(*values, marks=pytest.mark.slow)


def sets(*assignments):
    return [f"--set={each}" for each in assignments]


def codes(summary):
    """Of the warnings, but for the one that most short runs earn."""
    return [warning["code"] for warning in summary["warnings"] if warning["code"] != "not_converged"]


@contextmanager
def _patched(draw):
    """Pictures take longer than most of these runs, so they must be asked for."""
    with ExitStack() as patches:
        # Only a power cut could tell the difference, and a busy disk takes long over it.
        patches.enter_context(mock.patch("os.fsync", lambda _: None))
        if not draw:
            patches.enter_context(mock.patch("ptyrecon.report.figure.write_figure"))
            patches.enter_context(mock.patch("ptyrecon.report.page.write_report"))
            patches.enter_context(mock.patch("ptyrecon.report.board.find_spec", return_value=None))
        yield


def invoke(*arguments, draw=False):
    """In this process, which saves loading torch again."""
    with _patched(draw), mock.patch.object(signal, "signal"):  # Ctrl-C stays with pytest
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def train(*flags, design="scan", folder="run", status=0, draw=False):
    result = invoke("train", "--design", design, "--base-path", folder, "--device=cpu", *flags, draw=draw)
    assert result.exit_code == status, result.output
    return Outcome.of(folder)


def refusal(*arguments):
    """The one message of a command that must end with status 2."""
    result = invoke(*arguments)
    assert result.exit_code == 2, result.output
    assert result.stderr.count("Error:") == 1, result.stderr
    assert "Traceback" not in result.output
    return result.stderr


def assert_same_run(ours, theirs, tolerance=1e-8):
    assert ours.arrays.keys() == theirs.arrays.keys()
    for name in theirs.arrays:
        difference = abs(ours.arrays[name] * 1.0 - theirs.arrays[name]).max()
        assert difference <= tolerance * abs(theirs.arrays[name]).max(), f"{name} differs by {difference:.1e}"
    entries = ([*run.summary["history"], run.summary["final"]] for run in (ours, theirs))
    for entry, expected in zip(*entries, strict=True):
        assert entry.keys() == expected.keys()
        for key in entry.keys() - {"engine", "train_s", "resolution_limit"}:
            np.testing.assert_allclose(entry[key], expected[key], rtol=tolerance, err_msg=key)


def plan_of(design, *assignments, world_size=1):
    return make_plan(open_inputs(load_design(design, Overrides(assignments=assignments))), world_size)


def problem_of(*assignments, device="cpu"):
    """The first stage of scan.hpar.yaml, and the problem that its engine gets."""
    plan = plan_of("scan", *assignments)
    share = read_share(plan.source, plan.partition.frames_of(0))
    scan = screen_shares(plan.source, share, plan.partition.held_out, Ranks(torch.device("cpu")))
    scan.counts.frames = scan.counts.frames.to(device)
    ranks = Ranks(torch.device(device))
    problem = Problem(initial_model(plan, scan, ranks), ranks)
    stage = plan.design.train_conf.stages[0]
    problem.begin_stage(stage, kernel_for(stage, problem))
    return stage, problem


def cleaned(*assignments):
    """The centred frames, with NaN where the fit does not see them."""
    problem = problem_of(*assignments)[1]
    batch = problem.batch(problem.experiment.own_frames)
    seen = problem.model.forward_model.detector.masked_(batch.counts.double() * 0 + 1, batch)
    return np.fft.fftshift(np.where(seen, batch.counts.double(), np.nan), (1, 2))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def by_hand(rank, size):
    return {"RANK": str(rank), "WORLD_SIZE": str(size), "LOCAL_RANK": str(rank), "MASTER_ADDR": "127.0.0.1"}


def as_jsrun(rank, size):
    numbers = {"RANK": rank, "SIZE": size, "LOCAL_RANK": rank}
    hosts = {"LSB_JOBID": "7", "LSB_MCPU_HOSTS": "batch1 1 localhost 42"}
    return hosts | {f"JSM_NAMESPACE_{name}": str(number) for name, number in numbers.items()}


def _command(arguments, prelude, draw):
    exec(prelude, {})
    with _patched(draw), nudging.nudged():
        main(arguments, prog_name="ptyrecon")


def start(*arguments, output, variables=None, folder=".", prelude="", draw=False):
    """The command as a real process, which first runs the Python in `prelude`."""
    env = os.environ | (variables or {})
    return WarmProcess(_command, (arguments, prelude, draw), env, folder, output)


@contextmanager
def ranks(size, *flags, variables=by_hand, started=None, folders=None, preludes=None, draw=False):
    """Real processes that train scan into run/. Rank N's output is in rankN.out."""
    arguments = ("train", "--design=scan", f"--base-path={Path('run').absolute()}", *flags)
    port = free_port()
    processes = []
    try:
        for rank in range(size) if started is None else started:
            Path(f"rank{rank}.out").write_text("")
            process = start(
                *arguments,
                output=f"rank{rank}.out",
                variables=variables(rank, size) | {"MASTER_PORT": port},
                folder=(folders or {}).get(rank, "."),
                prelude=(preludes or {}).get(rank, ""),
                draw=draw,
            )
            processes.append(process)
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def statuses(processes):
    return [process.wait(timeout=180) for process in processes]


def all_output():
    return "".join(path.read_text() for path in sorted(Path().glob("rank*.out")))


def wait_until(condition, timeout_s=120, pause_s=0.05):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting\n{all_output()}"
        time.sleep(pause_s)


def wait_for_epoch(epoch=1, folder="run"):
    wait_until(lambda: Path(folder, "sum_train.yaml").exists() and summary_of(folder)["epochs_done"] >= epoch)


def outside_scores(shared, truth):
    """Of the run in `run`, by a scorer that shares no code with the product."""
    words = subprocess.check_output(
        [sys.executable, shared / "tools/score.py", "run/recon.h5", truth]
    ).split()
    return {name.decode(): float(value) for name, value in zip(words[::2], words[1::2], strict=True)}

"""ptyrecon doctor."""

import fcntl
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from pretend_gpu import pretend_gpu
from running import all_output, by_hand, free_port, invoke, refusal, start, statuses

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.doctor import kernels, together
from ptyrecon.engines import fast_object_steps
from ptyrecon.kernels.cpu.kernel import CompiledKernel
from ptyrecon.kernels.cpu.library import why_not_compiled

UNCOMPILED = why_not_compiled(torch.float32)
needs_compiler = pytest.mark.skipif(UNCOMPILED is not None, reason=str(UNCOMPILED))
QUICK = {"WINDOWS_PX": (64,), "STANDARD_SCAN": replace(kernels.SMALL_SCAN, modes=1), "TIMED_S": 0.01}


@pytest.fixture
def quick(monkeypatch):
    for name, value in QUICK.items():
        monkeypatch.setattr(kernels, name, value)


def failed(*flags):
    """The subjects of the lines that fail."""
    result = invoke("doctor", *flags)
    lines = [line for line in result.stdout.splitlines() if line.startswith("FAIL")]
    assert result.exit_code == bool(lines), result.output
    return {line[6:22].strip() for line in lines} - {"verdict"}


@pytest.mark.slow
def test_as_users_run_it():
    assert failed() == set()


@pytest.mark.slow
def test_all_holds_on_a_gpu_and_nothing_is_left(quick, gpu):
    result = invoke("doctor", "--device=cuda", "--base-path=not/yet/there")
    assert result.exit_code == 0, result.output
    for expected in (
        "built for",
        "CUDA kernel      64², on the chip",
        "in use",
        "lock holds",
        "standard step",
    ):
        assert expected in result.stdout
    assert not list(Path().iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "subject"),
    [
        (("short_fft.cuh", "0.707106781f", "0.717106781f"), "CUDA kernel"),
        (("object_step.cuh", "+ boost * turning", ""), "object step"),
        (("probe_step.cuh", "job.momentum * velocity;", "velocity;"), "probe step"),
        (("windows.cuh", "*job.share * newton_px", "newton_px / 2"), "positions step"),
    ],
)
def test_a_wrong_cuda_kernel_is_named(edit, subject, quick):
    with pretend_gpu(edit=edit, is_checked=False):
        assert subject in failed("--device=cuda")


@needs_compiler
def test_a_wrong_compiled_kernel_is_named(quick, monkeypatch):
    run = CompiledKernel.run
    monkeypatch.setattr(CompiledKernel, "run", lambda *given: 1.01 * run(*given))
    monkeypatch.setattr(fast_object_steps.CompiledObjectStep, "add_light", lambda *_: 1 / 0)
    assert failed("--device=cpu") == {"compiled kernel", "steps", "standard step"}


def test_gpus_that_go_unused_and_a_lock_that_holds_nothing_fail(quick, monkeypatch):
    monkeypatch.setattr("ptyrecon.cluster.group.usable_gpus", lambda: 0)
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "4")
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    assert failed() == {"device", "run folder"}
    assert "--device cuda" in refusal("doctor", "--device=cuda")


def test_a_folder_that_cannot_be_written_fails():
    Path("file").touch()
    (finding,) = together.locks(Ranks(torch.device("cpu")), Path("file/runs").absolute())
    assert not finding.holds and "--base-path" in finding.text


ON_RANKS = """
import test_doctor
vars(test_doctor.kernels).update(test_doctor.QUICK)
"""
GARBLED = """
swap = test_doctor.Ranks.swap
test_doctor.Ranks.swap = lambda *given: {peer: message + 1 for peer, message in swap(*given).items()}
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_garbled", [False, True])
def test_on_two_ranks(is_garbled):
    port = free_port()
    processes = [
        start(
            "doctor",
            "--device=cpu",
            output=f"rank{rank}.out",
            variables=by_hand(rank, 2) | {"MASTER_PORT": port},
            prelude=ON_RANKS + GARBLED * (is_garbled and rank == 1),
        )
        for rank in range(2)
    ]
    assert statuses(processes) == 2 * [int(is_garbled)], all_output()
    assert "2, from torchrun, by gloo" in all_output() and all_output().count("lock holds") == 1
    for kind in ("whole", "split"):
        is_right = kind == "whole" or not is_garbled
        assert f"{'ok' if is_right else 'FAIL':<5} {'fit':<16} with a {kind} object" in all_output()
    assert ("from rank 0 arrived wrong (rank 1)" in all_output()) == is_garbled

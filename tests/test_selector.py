"""`--dry-run` names the kernel that then runs."""

import re

import pytest
import torch
import yaml
from running import invoke, problem_of, train
from scans import make_scan

from ptyrecon.kernels.base import Kernel
from ptyrecon.kernels.cpu.library import why_not_compiled

NEAR = "geometry={propagation: near, object_pixel: null, distance: 20 um, detector_pixel: 10 nm}"
UNCOMPILED = why_not_compiled(torch.float32)


def announced(device, *assignments):
    flags = [f"--set={assignment}" for assignment in assignments]
    plan = invoke("train", "--design=scan", "--dry-run", f"--device={device}", *flags).stdout
    return yaml.safe_load("\n".join(re.findall(r"^# (.*)", plan, re.MULTILINE)))["kernel"]


@pytest.mark.skipif(UNCOMPILED is not None, reason=str(UNCOMPILED))
@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("train_conf.refine=[object, probe, positions, flux, background, beam_shift]", "compiled"),
        ("train_conf.engine=dm", "compiled"),
        ("precision=float64", "plain, because the precision is float64"),
        ("data.crop=22", "compiled"),
        ("model.detector.pad=3.08", "compiled"),  # a side of 2 x 37
        (NEAR, "compiled"),
    ],
)
def test_on_a_cpu(assignment, expected, monkeypatch):
    make_scan().write()
    assert announced("cpu", assignment).startswith(expected)
    made = set()
    construct = Kernel.__init__
    monkeypatch.setattr(
        Kernel, "__init__", lambda self, *given: made.add(self.name) or construct(self, *given)
    )
    train(f"--set={assignment}")
    assert made == {expected.partition(",")[0]}


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("train_conf.refine=[object, positions, flux, background, beam_shift, blur]", "CUDA"),
        ("train_conf.engine=dm", "CUDA"),
        ("precision=float64", "plain, because the precision is float64"),
        ("model.object.modes=2", "plain, because the CUDA kernel does not model object_modes"),
        (NEAR, "plain, because the propagation is near"),
    ],
)
def test_on_a_gpu(assignment, expected, gpu):
    make_scan().write()
    assert announced("cuda", assignment) == expected
    assert problem_of(assignment, device=gpu)[1].kernel.name == expected.partition(",")[0]


def test_an_amd_card_takes_the_plain_kernel(monkeypatch):
    make_scan().write()
    monkeypatch.setattr(torch.version, "hip", "6.4.43482")
    assert announced("cuda") == "plain, because the GPU is AMD's"


@pytest.mark.skipif(UNCOMPILED is not None, reason=str(UNCOMPILED))
def test_stages_that_differ_are_named_and_the_plain_kernel_can_be_forced(monkeypatch):
    make_scan().write()
    stages = "train_conf.stages=[{engine: dm}, {}]"
    assert re.fullmatch(
        r"in stage 1 plain, because .* dm.*; in stage 2 compiled", announced("cpu", stages, NEAR)
    )
    monkeypatch.setenv("PTYRECON_KERNEL", "plain")
    for device in ("cpu", "cuda"):
        assert announced(device) == "plain, because PTYRECON_KERNEL is plain"


@pytest.mark.skipif(UNCOMPILED is not None, reason=str(UNCOMPILED))
def test_a_side_that_is_a_large_prime_takes_the_plain_kernel():
    make_scan(frame_shape=(24, 263), scan_shape=(3, 3)).write()
    assert announced("cpu").startswith("plain, because a frame's side has a prime factor above 257")

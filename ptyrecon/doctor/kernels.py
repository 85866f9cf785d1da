"""Each rank on its own: its fast kernels against the reference, and the time of a standard step."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from ptyrecon.doctor.finding import Finding
from ptyrecon.doctor.made_up import MadeUpScan, Steps
from ptyrecon.engines.replay import why_no_graphs
from ptyrecon.kernels.base import Demands
from ptyrecon.kernels.cuda.kernel import CudaKernel
from ptyrecon.kernels.cuda.program import program_for
from ptyrecon.kernels.selector import select_kernel
from ptyrecon.messages import RunWarning
from ptyrecon.train.kernel_check import TOLERANCE, largest_error

# On a GPU two fit on the chip, one goes by lines, and one between cuFFT's transforms.
WINDOWS_PX = (64, 128, 256, 200)
SMALL_SCAN = MadeUpScan(
    window_px=64,
    scanned_px=30,
    frames_a_side=4,
    batch_size=4,
    modes=2,
    slices=2,
    refine=("object", "probe", "positions"),
)
# A GPU runs the first, records the second and replays the third.
COMPARED_STEPS = 3
# An epoch in which a potential still warms up and the positions already move, and one after that.
EPOCH_BY_KIND = {"potential": 2, "complex": 10}
STANDARD_SCAN = MadeUpScan()
TIMED_S = 2.0


def waves(device: torch.device, window_px: int) -> list[Finding]:
    window = (window_px, window_px)
    demands = Demands(
        device.type, torch.float32, window, is_near=False, corrections=frozenset(), keeps_waves=False
    )
    choice = select_kernel(demands)
    error, where = largest_error(choice.kernel, window, device)
    way = ""
    if choice.kernel is CudaKernel:
        way = ", on the chip" if program_for(window, device).build.is_on_chip else ", in passes"
    elif choice.reason:
        way = f", because {choice.reason}"
    subject = f"{choice.kernel.name} kernel"
    if error <= TOLERANCE:
        return [Finding(subject, f"{window_px}²{way}: within {error:.0e} of the reference in float64")]
    return [Finding(subject, f"{window_px}²{way}: {where} is off by {error:.1e}", holds=False)]


@contextmanager
def _plain_path() -> Iterator[None]:
    before = os.environ.get("PTYRECON_KERNEL", "")
    os.environ["PTYRECON_KERNEL"] = "plain"
    try:
        yield
    finally:
        os.environ["PTYRECON_KERNEL"] = before


def _changes(kind: str, device: torch.device) -> tuple[dict[str, Tensor], list[RunWarning]]:
    """Of each unknown in a few steps from a textured object. On an empty one, rounding would decide them."""
    problem = replace(SMALL_SCAN, kind=kind).problem(device)
    specimen = problem.model.object
    phase_rad = torch.rand(specimen.as_complex.shape, generator=torch.Generator().manual_seed(0))
    specimen.turn_(problem.experiment.on_device(phase_rad))
    unknowns = problem.model.unknowns()
    before = {name: unknown.value.clone() for name, unknown in unknowns.items()}
    Steps(problem, EPOCH_BY_KIND[kind]).take(COMPARED_STEPS)
    return {name: unknown.value - before[name] for name, unknown in unknowns.items()}, problem.warnings


def updates(device: torch.device, kind: str) -> list[Finding]:
    found, warnings = _changes(kind, device)
    with _plain_path():
        expected, _ = _changes(kind, device)
    failures = [Finding("steps", warning.message, holds=False) for warning in warnings]
    for name, right in expected.items():
        error = float((found[name] - right).norm() / right.norm())
        if not error <= TOLERANCE:
            text = f"with a {kind} object, its change is off by {error:.1e}"
            failures.append(Finding(f"{name} step", text, holds=False))
    return failures or [
        Finding("steps", f"on a {kind} object, the probe and the positions: as the plain ones")
    ]


def graphs(device: torch.device) -> list[Finding]:
    if device.type != "cuda":
        return []
    reason = why_no_graphs()
    return [
        Finding("graphs", f"not used, because {reason}" if reason else "in use, and checked with the steps")
    ]


def step_s(scan: MadeUpScan, device: torch.device) -> float:
    problem = scan.problem(device)
    steps = Steps(problem, epoch_number=scan.epochs // 2)

    def timed_s(count: int) -> float:
        started_s = time.perf_counter()
        steps.take(count)
        if device.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - started_s) / count

    steps.take(COMPARED_STEPS - 1)
    if problem.warnings:
        raise RuntimeError(problem.warnings[0].message)
    return timed_s(max(1, round(TIMED_S / timed_s(1))))

"""The GPU path: what NVRTC makes of it, the work that it asks of a card, and its time on a real one."""

import re
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from statistics import median
from unittest import mock

import torch
from floor import GPU_BATCHES, GPU_FRAMES, GPU_MODES, GPU_SLICES
from scans import featureless

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.design.loading import Overrides, load_design
from ptyrecon.doctor.kernels import step_s
from ptyrecon.doctor.made_up import MadeUpScan, Steps, loaded_on, trainer_of
from ptyrecon.kernels import reference
from ptyrecon.kernels.cuda import nvrtc
from ptyrecon.kernels.cuda.program import Build
from ptyrecon.kernels.cuda.signatures import MAIN_FILE, source_files
from ptyrecon.kernels.selector import FAST_KERNELS
from ptyrecon.model import problem
from ptyrecon.train.initial import initial_model

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from pretend_gpu import GPU, pretend_gpu

# The most shared memory that a block can have on an A100 and on an H100.
SHARED_BYTES = {"sm_80": 163 * 1024, "sm_90": 227 * 1024}
RESOURCES = re.compile(r"properties for (\w+)\n.*?(\d+) bytes spill stores.*\n.*?Used (\d+) registers")
LONG_SCAN = MadeUpScan(frames_a_side=128, validation_fraction=0.05)
WITH_POSITIONS = ("object", "probe", "positions")
TIMED_WINDOWS_PX = (64, 96, 128, 256)
TIMED_EPOCHS = 5


def measure_compiling() -> None:
    for side in (64, 128, 256):
        for architecture, shared_bytes in SHARED_BYTES.items():
            build = Build((side, side), architecture, shared_bytes)
            started_s = time.perf_counter()
            log = nvrtc.compile_source(
                source_files(), MAIN_FILE, [*build.options(), "--ptxas-options=-v"]
            ).log
            took_s = time.perf_counter() - started_s
            most_bytes = max(size for _, size in build.block_shapes().values())
            print(
                f"  {side}² for {architecture}: {took_s:.1f} s; {most_bytes} of {shared_bytes} shared bytes"
            )
            for kernel, spilled_bytes, registers in RESOURCES.findall(log):
                if kernel.startswith(("sweep", "lines")) or int(spilled_bytes):
                    print(f"    {kernel}: {registers} registers, {spilled_bytes} bytes spilled")


def _as_torch_kernel() -> AbstractContextManager:
    """As on a card that the CUDA kernel does not serve: torch's operators, under graphs."""
    return mock.patch.dict(FAST_KERNELS, cuda=reference.ReferenceKernel)


def _count_step(label: str, scan: MadeUpScan, epoch_number: int) -> None:
    with pretend_gpu() as card, mock.patch("ptyrecon.engines.gradient.recorder_for", lambda _: None):
        steps = Steps(scan.problem(GPU), epoch_number)
        steps.take(1)  # which also makes a few arrays
        ledger = card.ledger
        ledger.clear()
        steps.take(1)
        print(f"  {label}: {ledger.launches.total()} launches, {ledger.moved_bytes / 1e9:.2f} GB")


def count_steps() -> None:
    """On the pretend GPU."""
    scan = MadeUpScan(frames_a_side=36)
    print("  the object is", *scan.problem(torch.device("cpu")).model.object.as_complex.shape)
    _count_step("the standard step", scan, scan.epochs // 2)
    _count_step("with a complex object", replace(scan, kind="complex"), scan.epochs // 2)
    _count_step("refining positions", replace(scan, refine=WITH_POSITIONS), scan.epochs // 2)
    _count_step("the same while a potential warms up", replace(scan, refine=WITH_POSITIONS), 2)
    _count_step(
        "with 8 frames of 256²",
        replace(scan, window_px=256, batch_size=8, frames_a_side=18),
        scan.epochs // 2,
    )
    with _as_torch_kernel():
        _count_step("the standard step by the torch kernel, as on AMD", scan, scan.epochs // 2)


def count_between_epochs(scan: MadeUpScan) -> list[int]:
    """On the pretend GPU. It is slow, so it gets smaller waves, in batches and chunks of the same frames."""
    wave_bytes = scan.modes * scan.window_px**2 * torch.complex64.itemsize
    chunk = reference.frames_per_chunk(wave_bytes, scan.slices, "cuda")
    small = replace(scan, window_px=64, modes=1)
    poll_px = problem.PIXELS_PER_POLL * small.window_px**2 // scan.window_px**2
    with (
        mock.patch.object(reference, "frames_per_chunk", lambda *_: chunk),
        mock.patch.object(problem, "PIXELS_PER_POLL", poll_px),
        pretend_gpu(is_checked=False) as card,
    ):
        return [gap.total() for gap in card.launches_between_epochs(trainer_of(small.problem(GPU)))]


def count_work() -> None:
    count_steps()
    scan = replace(LONG_SCAN, refine=WITH_POSITIONS, epochs=8)
    print("  launches between epochs, refining positions:", *count_between_epochs(scan))


def _epoch_s(design: Path, batch_size: int, device: torch.device) -> float:
    """The median of whole epochs, with the work between them. The first also compiles, and is left out."""
    ranks = Ranks(device)
    overrides = Overrides(assignments=(f"batch_size={batch_size}", f"train_conf.epochs={TIMED_EPOCHS + 1}"))
    plan, scan = loaded_on(load_design(str(design), overrides), ranks)
    trainer = trainer_of(problem.Problem(initial_model(plan, scan, ranks), ranks))
    trainer.train()
    assert not trainer.progress.warnings, trainer.progress.warnings
    ends_s = torch.tensor([entry["train_s"] for entry in trainer.progress.history])
    return median(ends_s.diff().tolist())


def measure_card(folder: Path) -> None:
    if not torch.cuda.is_available():
        print("  not measured: there is no GPU")
        return
    device = torch.device("cuda", 0)
    print(f"  {torch.cuda.get_device_name(device)}, torch {torch.__version__}")
    for window_px in TIMED_WINDOWS_PX:
        scan = MadeUpScan(window_px=window_px)
        ours_s = step_s(scan, device)
        with _as_torch_kernel():
            torch_s = step_s(scan, device)
        print(f"  a step at {window_px}²: {1e3 * ours_s:.3f} ms; by the torch kernel {1e3 * torch_s:.3f} ms")
    design = featureless(folder, GPU_FRAMES, GPU_SLICES, GPU_MODES)
    for batch_size in GPU_BATCHES:
        print(f"  an epoch at a batch of {batch_size}: {_epoch_s(design, batch_size, device):.3f} s")

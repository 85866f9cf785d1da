"""What a run will do, worked out without reading a frame."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ptyrecon.data.lanes import Partition
from ptyrecon.data.source import ScanSource, open_measured
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.design.schema import DesignValues, ObjectKind
from ptyrecon.design.units import format_length, format_size
from ptyrecon.io.result import Reconstruction
from ptyrecon.kernels.cpu.kernel import why_plain_kernel
from ptyrecon.kernels.reference import frames_per_chunk
from ptyrecon.messages import InputError, RunWarning
from ptyrecon.model.initial_probe import check_probe
from ptyrecon.model.model import EXTRAS
from ptyrecon.simulation.experiment import open_simulated
from ptyrecon.train.earlier import read_start, with_earlier_positions

# The model, its gradient and momentum, the guard's copies of model and momentum, and a step's temporaries.
OBJECT_COPIES = 8


@dataclass(frozen=True)
class Plan:
    design: DesignValues
    source: ScanSource
    partition: Partition
    start: Reconstruction | None
    warnings: tuple[RunWarning, ...]
    room_px: int  # by which the canvas was widened
    extras: tuple[str, ...]  # which of positions, flux and background the model has

    @property
    def object_kind(self) -> ObjectKind:
        return self.design.model.object.kind or (
            "potential" if self.source.optics.radiation == "electron" else "complex"
        )

    @property
    def given_probe(self) -> np.ndarray | None:
        return self.start.probe if self.start else self.source.probe

    @property
    def modes(self) -> int:
        return self.design.model.probe.modes or (1 if self.given_probe is None else len(self.given_probe))

    def resolved(self) -> dict[str, Any]:
        """The design with all that was left open filled in. It runs alike on any number of ranks."""
        tree = self.design.as_written()
        tree["geometry"] = self.source.geometry.model_dump(mode="json", by_alias=True, exclude_none=True)
        if self.source.recorded:
            tree["data"].setdefault("position_axes", list(self.source.recorded.axes))
        tree["model"]["object"]["kind"], tree["model"]["probe"]["modes"] = self.object_kind, self.modes
        for written, stage in zip(tree["train_conf"]["stages"], self.design.train_conf.stages, strict=True):
            written["decay_epochs"] = stage.full_step_epochs
        return {"batch_size": 0, **tree} | {
            "batch_size": self.partition.global_batch_size,
            "const_local_batch": False,
        }

    def memory_bytes(self, device_type: str) -> dict[str, int]:
        """An estimate for the fullest rank, beyond what the program itself takes."""
        complex_bytes = 8 if self.design.precision == "float32" else 16
        slices, partition = self.design.model.object.slices, self.partition
        wave_bytes = self.modes * math.prod(self.source.optics.frame_shape) * complex_bytes
        chunk = min(frames_per_chunk(wave_bytes, slices, device_type), partition.local_batch_size)
        frames = max(len(partition.frames_of(rank)) for rank in range(partition.world_size))
        has_waves = any(stage.engine == "dm" for stage in self.design.train_conf.stages)
        return {
            "frames": frames * self.source.frame_bytes,
            **({"exit_waves": frames * wave_bytes} if has_waves else {}),
            "model": OBJECT_COPIES
            * (slices * math.prod(self.source.canvas.shape) * complex_bytes + wave_bytes),
            "kernel": chunk * (slices * (wave_bytes + wave_bytes // self.modes) + 5 * wave_bytes),
        }

    def fits_frames(self, device_type: str, budget_bytes: float) -> bool:
        """Whether a rank's frames fit beside all else. Refuses a run that does not fit even without them."""
        memory = self.memory_bytes(device_type)
        needed = sum(memory.values()) - memory["frames"]
        if needed > budget_bytes:
            what, key, cure = (
                "the model takes",
                "memory_budget",
                "Use data.crop, data.bin or data.region, or fewer slices, and check the units.",
            )
            if memory.get("exit_waves", 0) > memory["model"]:
                index = [stage.engine for stage in self.design.train_conf.stages].index("dm")
                what, key = "the difference map's exit waves take", f"train_conf.stages.{index}.engine"
                cure = "Use more ranks, fewer modes, or the gradient or ml engine, which keep no waves."
            raise InputError(
                f"{what} {format_size(max(memory['model'], memory.get('exit_waves', 0)))} on a rank, "
                "which then needs "
                f"{format_size(needed)} of its memory_budget of {format_size(budget_bytes)}. {cure}",
                key,
            )
        return needed + memory["frames"] <= budget_bytes

    def describe_cleaning(self) -> dict[str, Any]:
        source, cleaning = self.source, self.source.cleaning
        return {
            "center": list(cleaning.center),
            "crop": list(cleaning.crop),
            "bin": cleaning.binning,
            "mean_dark": 0.0 if cleaning.dark is None else float(cleaning.dark.mean()),
            "gain": cleaning.gain,
            "unchosen_frames": len(source.input_positions_m) - source.frames.num_frames,
        }

    def _describe_kernel(self, device_type: str) -> str:
        optics = self.source.optics
        cause = why_plain_kernel(
            optics.frame_shape, getattr(torch, self.design.precision), optics.near_distance_m is not None
        )
        return "batched" if device_type != "cpu" else f"plain, because {cause}" if cause else "compiled"

    def derived(self, device_type: str) -> dict[str, Any]:
        source, partition = self.source, self.partition
        wavelength_m = source.optics.known_wavelength_m
        memory = self.memory_bytes(device_type)
        return {
            "wavelength": wavelength_m and format_length(wavelength_m, 6),
            "object_pixel": source.optics.describe_pixel(),
            "scan_extent": " x ".join(map(format_length, np.ptp(source.positions_m, axis=0))),
            "frame_shape": list(source.optics.frame_shape),
            "object_shape": [self.design.model.object.slices, *source.canvas.shape],
            "num_frames": source.frames.num_frames,
            "held_out_frames": len(partition.held_out),
            "kernel": self._describe_kernel(device_type),
            "world_size": partition.world_size,
            "global_batch_size": partition.global_batch_size,
            "local_batch_size": partition.local_batch_size,
            "steps_per_epoch": partition.steps_per_epoch,
            "memory_per_rank_mb": {
                name: round(size / 1e6, 1)
                for name, size in (memory | {"total": sum(memory.values())}).items()
            },
        }


def _idle_ranks(partition: Partition) -> list[RunWarning]:
    if (idle := partition.world_size - partition.global_batch_size) <= 0:
        return []
    message = (
        f"{idle} of {partition.world_size} ranks are idle, because the global batch is "
        f"{partition.global_batch_size}. batch_size: {partition.world_size} would use them all."
    )
    return [RunWarning("idle_ranks", message)]


@dataclass(frozen=True)
class ResumedSettings:
    """What a resumed run takes from its checkpoint, whatever the design says now."""

    global_batch_size: int
    room_px: int
    extras: tuple[str, ...]


def make_plan(loaded: LoadedDesign, world_size: int, kept: ResumedSettings | None = None) -> Plan:
    design = loaded.design
    if kept:
        design = design.model_copy(update={"batch_size": kept.global_batch_size, "const_local_batch": False})
    extras = {name for name in EXTRAS if design.refines(name)} | set(kept.extras if kept else ())
    with loaded.origins.cited():
        source = open_simulated(design, design.simulate) if design.simulate else open_measured(design)
        check_probe(design.model.probe, source.optics)
        if design.model.object.slices > 1:
            source.optics.wavelength_m("model.object.slices")
        start, warnings = None, list(loaded.warnings)
        if design.model.start_from:
            start = read_start(Path(design.model.start_from), source)
            source, moved = with_earlier_positions(source, start)
            warnings += moved if not loaded.design.finds_orientation else []
            extras |= {name for name in ("flux", "background") if getattr(start, name) is not None}
    room_px = kept.room_px if kept else source.canvas.room_to_refine_px() * ("positions" in extras)
    source = replace(source, canvas=source.canvas.widened(room_px))
    partition = Partition.of(design, source.positions_m, world_size)
    warnings += _idle_ranks(partition)
    return Plan(design, source, partition, start, tuple(warnings), room_px, tuple(sorted(extras)))

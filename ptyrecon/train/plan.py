"""What a run will do, worked out without reading a frame."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ptyrecon.data.lanes import Partition
from ptyrecon.data.source import ScanSource, open_measured
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.design.schema import Design, ObjectKind
from ptyrecon.design.units import format_length
from ptyrecon.engines.problem import slice_propagator
from ptyrecon.model.first_probe import check_probe
from ptyrecon.physics.kernel import frames_per_chunk
from ptyrecon.problems import RunWarning
from ptyrecon.report.result import Result
from ptyrecon.simulation.experiment import open_simulated
from ptyrecon.train.earlier import read_start, with_earlier_positions

# The model, its gradient and momentum, the guard's copies of model and momentum, and a step's temporaries.
OBJECT_COPIES = 8


@dataclass(frozen=True)
class Plan:
    design: Design
    source: ScanSource
    partition: Partition
    propagator: Tensor  # (y, x), from one slice to the next
    start: Result | None
    warnings: tuple[RunWarning, ...]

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

    def refines(self, unknown: str) -> bool:
        return any(unknown in stage.refine and stage.epochs for stage in self.design.train_conf.stages)

    def resolved(self) -> dict[str, Any]:
        """The design with all that was left open filled in. It runs alike on any number of ranks."""
        tree = self.design.as_written()
        tree["geometry"] = self.source.geometry.model_dump(mode="json", by_alias=True, exclude_none=True)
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
        return {
            "frames": frames * self.source.frames.frame_bytes,
            "model": OBJECT_COPIES
            * (slices * math.prod(self.source.canvas.shape) * complex_bytes + wave_bytes),
            "kernel": chunk * (slices * (wave_bytes + wave_bytes // self.modes) + 5 * wave_bytes),
        }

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


def make_plan(loaded: LoadedDesign, world_size: int, kept_batch_size: int | None = None) -> Plan:
    """`kept_batch_size` is the global batch of the run that is being resumed."""
    design = loaded.design
    if kept_batch_size is not None:
        design = design.model_copy(update={"batch_size": kept_batch_size, "const_local_batch": False})
    with loaded.origins.cited():
        source = open_simulated(design, design.simulate) if design.simulate else open_measured(design)
        check_probe(design.model.probe, source.optics)
        specimen = design.model.object
        propagator = slice_propagator(source.optics, specimen.slices, specimen.slice_spacing_m)
        start, warnings = None, list(loaded.warnings)
        if design.model.start_from:
            start = read_start(Path(design.model.start_from), source)
            source, moved = with_earlier_positions(source, start)
            warnings += moved
    partition = Partition.of(design, source.positions_m, world_size)
    return Plan(design, source, partition, propagator, start, (*warnings, *_idle_ranks(partition)))

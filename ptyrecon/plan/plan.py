"""What a run will do, worked out without reading a frame."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptyrecon.data.tiles import Tiling
from ptyrecon.design.stages import STRETCHES
from ptyrecon.design.units import format_length
from ptyrecon.kernels.base import Demands
from ptyrecon.kernels.selector import select_kernel
from ptyrecon.messages import RunWarning
from ptyrecon.partition.lanes import Partition
from ptyrecon.plan.descan import wants_descan
from ptyrecon.plan.inputs import Inputs
from ptyrecon.plan.memory import memory_bytes
from ptyrecon.plan.splitting import choices, chosen_split
from ptyrecon.train.checkpoint import Manifest
from ptyrecon.train.spec import FitSpec, corrections_for
from ptyrecon.train.specimen import fineness_of, pixel_of


@dataclass(frozen=True, kw_only=True)
class Plan(FitSpec):
    corrects_descan: bool  # if the frames show any
    warnings: tuple[RunWarning, ...]

    def resolved(self) -> dict[str, Any]:
        """The design with all that was left open filled in. It runs alike on any number of ranks."""
        tree: dict[str, Any] = {"batch_size": None} | self.design.as_written()  # so that it comes first
        tree["search"] = False
        tree.pop("pin", None)
        tree["batch_size"] = self.partition.global_batch_size
        tree["const_local_batch"] = False
        tree["geometry"] = self.source.geometry.model_dump(mode="json", by_alias=True, exclude_none=True)
        if self.source.recorded:
            tree["data"].setdefault("position_axes", list(self.source.recorded.axes))
        tree["model"]["object"]["kind"] = self.object_kind
        tree["model"]["probe"]["modes"] = self.modes
        for written, stage in zip(tree["train_conf"]["stages"], self.design.train_conf.stages, strict=True):
            written["decay_epochs"] = stage.full_step_epochs
        return tree

    def describe_cleaning(self) -> dict[str, Any]:
        cleaning = (self.source.field or self.source).cleaning
        return {
            "center": list(cleaning.center),
            "crop": list(cleaning.crop),
            "bin": cleaning.binning,
            "mean_dark": 0.0 if cleaning.dark is None else float(cleaning.dark.mean()),
            "gain": cleaning.gain,
            "flat_field": cleaning.response is not None,
            "saturation": cleaning.saturation,
            "stored_as": "amplitude" if cleaning.is_amplitude else "counts",
            "unchosen_frames": len(self.source.input_positions_m)
            - self.source.frames.num_frames
            - len(self.source.strays),
        }

    def describe_kernel(self, device_type: str) -> str:
        """By stage, if they differ."""
        choices = []
        for stage in self.design.train_conf.stages:
            demands = Demands.of(
                stage,
                optics=self.source.optics,
                precision=self.design.precision,
                corrections=self.corrections,
                device_type=device_type,
            )
            choices.append(str(select_kernel(demands)))
        if len(set(choices)) == 1:
            return choices[0]
        return "; ".join(f"in stage {number} {choice}" for number, choice in enumerate(choices, 1))

    def _lengths(self) -> dict[str, str]:
        optics = self.source.optics
        positions_m = self.source.positions_m
        if microscope := optics.microscope:
            optics = replace(optics, pixel_m=pixel_of(self.source))
            positions_m = microscope.leds_m(positions_m)
        extent = " x ".join(map(format_length, np.ptp(positions_m, axis=0)))
        return {"object_pixel": optics.describe_pixel(), "scan_extent": extent}

    def _object_shape(self) -> list[int]:
        source = self.source
        if source.optics.microscope:
            return [fineness_of(source) * side for side in (source.field or source).optics.frame_shape]
        return list(source.canvas.shape)

    def derived(self, device_type: str) -> dict[str, Any]:
        source = self.source
        partition = self.partition
        wavelength_m = source.optics.known_wavelength_m
        memory = memory_bytes(self, device_type)
        memory["total"] = sum(memory.values())
        return {
            "wavelength": wavelength_m and format_length(wavelength_m, 6),
            **self._lengths(),
            "frame_shape": list(source.optics.frame_shape),
            **(
                {"tiles": len(Tiling.of(source.field, self.design.tile_size).corners)} if source.field else {}
            ),
            "probe_shape": list(source.optics.window),
            "object_shape": [self.design.model.object.slices, *self._object_shape()],
            "num_frames": source.frames.num_frames,
            "held_out_frames": len(partition.held_out),
            "kernel": self.describe_kernel(device_type),
            "world_size": partition.world_size,
            "object_split": self.split is not None,
            "global_batch_size": partition.global_batch_size,
            "local_batch_size": partition.local_batch_size,
            "steps_per_epoch": partition.steps_per_epoch,
            "memory_per_rank_mb": {name: round(size / 1e6, 1) for name, size in memory.items()},
        }

    def describe_splits(self, device_type: str) -> dict[str, Any]:
        """What a whole object and a split one would each cost."""
        if self.partition.world_size == 1:
            return {}
        return {f"if_object_{name}": each.describe() for name, each in choices(self, device_type).items()}


def _idle_ranks(partition: Partition) -> list[RunWarning]:
    idle = partition.world_size - partition.global_batch_size
    if idle <= 0:
        return []
    message = (
        f"{idle} of {partition.world_size} ranks are idle, because the global batch is "
        f"{partition.global_batch_size}. batch_size: {partition.world_size} would use them all."
    )
    return [RunWarning("idle_ranks", message)]


def make_plan(
    inputs: Inputs, world_size: int, resumed: Manifest | None = None, earlier: Plan | None = None
) -> Plan:
    """A resumed run keeps its global batch, its canvas and its corrections, whatever the design says now.

    A round that goes on from an `earlier` one keeps them too, but may add to the last two.
    """
    design = inputs.loaded.design
    corrections = set(corrections_for(design, inputs.source, inputs.start))
    scales = any(map(design.refines, STRETCHES))
    room_px = inputs.source.canvas.room_to_refine_px(scales) if scales or "positions" in corrections else 0
    corrects_descan = wants_descan(design, inputs.source)
    if resumed:
        design = design.model_copy(
            update={"batch_size": resumed.global_batch_size, "const_local_batch": False}
        )
        corrections.update(resumed.corrections)
        room_px = resumed.room_px
        if design.descan == "auto":
            corrects_descan = bool(resumed.identity.get("data.descan"))
    if earlier:
        batch_size = earlier.partition.global_batch_size
        design = design.model_copy(update={"batch_size": batch_size, "const_local_batch": False})
        corrections.update(earlier.corrections)
        room_px = max(room_px, earlier.room_px)
        corrects_descan = earlier.corrects_descan
    partition = Partition.of(design, inputs.source.positions_m, world_size)
    plan = Plan(
        design=design,
        source=replace(inputs.source, canvas=inputs.source.canvas.widened(room_px)),
        partition=partition,
        start=inputs.start,
        room_px=room_px,
        corrections=tuple(sorted(corrections)),
        corrects_descan=corrects_descan,
        warnings=(*inputs.warnings, *inputs.source.warnings, *_idle_ranks(partition)),
    )
    split, unsplit = chosen_split(plan)
    return replace(plan, split=split, warnings=(*plan.warnings, *unsplit))

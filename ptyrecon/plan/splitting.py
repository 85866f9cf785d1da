"""Whether to split the object over the ranks, from what each choice would send and hold."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ptyrecon.cluster.boxes import Box, widened
from ptyrecon.cluster.halo import HaloPlan
from ptyrecon.cluster.ranks import all_reduce_bytes
from ptyrecon.engines.grouping import steps_per_update
from ptyrecon.engines.preconditioners.coarse_phase import reach_in_blocks
from ptyrecon.messages import RunWarning
from ptyrecon.partition.lanes import Partition
from ptyrecon.partition.territories import BLOCK_PX, Split
from ptyrecon.physics.canvas import Canvas
from ptyrecon.plan.memory import COMPLEX_BYTES, memory_bytes
from ptyrecon.train.spec import FitSpec

# A split costs three more rounds of messages an update. So `auto` splits only to save at least this much.
LEAST_SAVED_STEP_BYTES = 2**19
LEAST_SAVED_MEMORY_BYTES = 2**26
MAX_COUNTED_RANKS = 4096  # of more, only so many from all over the scan are looked at


@dataclass(frozen=True)
class Traffic:
    """Of a step of the `gradient` engine, on average, for the rank that sends most."""

    reduced_bytes: float  # in the all-reduce
    neighbour_bytes: float = 0.0
    messages: float = 0.0  # to neighbours
    rounds: float = 0.0  # of those, each of which must wait for the one before

    @property
    def sent_bytes(self) -> float:
        return self.reduced_bytes + self.neighbour_bytes


def traffic_of(
    canvas: Canvas,
    positions_m: np.ndarray,
    partition: Partition,
    split: Split | None,
    *,
    slices: int,
    modes: int,
    real_bytes: int,
) -> Traffic:
    """Counted on the plans that the ranks themselves would make."""
    world_size = partition.world_size
    share = 1 / steps_per_update(canvas, positions_m, partition)
    probe_bytes = 2 * modes * math.prod(canvas.window) * real_bytes
    value_bytes = 2 * slices * real_bytes  # of a pixel
    gradient_bytes = value_bytes + real_bytes  # with the light
    if split is None:
        object_bytes = share * gradient_bytes * math.prod(canvas.shape)
        return Traffic(all_reduce_bytes(probe_bytes + round(object_bytes), world_size))

    blocks = -(-split.owned // BLOCK_PX)
    near_blocks = widened(blocks, reach_in_blocks(canvas), Box.of_shape(canvas.shape).in_blocks(BLOCK_PX))
    most_bytes = most_messages = 0
    for rank in range(0, world_size, math.ceil(world_size / MAX_COUNTED_RANKS)):
        of_pixels = HaloPlan(split.owned, split.seen, rank)
        rounds = (
            (of_pixels.borrowed, gradient_bytes),
            (HaloPlan(blocks, near_blocks, rank).lent, 2 * real_bytes),
            (of_pixels.lent, value_bytes),
        )
        sizes = [box.area_px * pixel_bytes for boxes, pixel_bytes in rounds for box in boxes.values()]
        most_bytes = max(most_bytes, sum(sizes))
        most_messages = max(most_messages, len(sizes))
    reduced_bytes = all_reduce_bytes(probe_bytes, world_size)
    return Traffic(reduced_bytes, share * most_bytes, share * most_messages, share * len(rounds))


@dataclass(frozen=True)
class Layout:
    split: Split | None
    traffic: Traffic
    memory_bytes: int

    def describe(self) -> dict[str, float]:
        return {
            "sent_per_step_mb": round(self.traffic.sent_bytes / 1e6, 2),
            "memory_per_rank_mb": round(self.memory_bytes / 1e6, 1),
        }


def why_whole(spec: FitSpec) -> str | None:
    if any(stage.engine == "neural" for stage in spec.design.train_conf.stages):
        return "the neural engine needs all of it"
    if spec.source.optics.microscope:
        return "it is a spectrum"
    return "object modes are not split" if spec.design.model.object.modes > 1 else None


def choices(spec: FitSpec, device_type: str = "cpu") -> dict[str, Layout]:
    """By name: "whole", and "split" where that is possible."""
    source = spec.source
    splits: dict[str, Split | None] = {"whole": None}
    if spec.partition.world_size > 1 and not why_whole(spec):
        split = Split.of(source.canvas, source.positions_m, spec.partition)
        splits |= {"split": split} if split else {}
    found = {}
    for name, split in splits.items():
        traffic = traffic_of(
            source.canvas,
            source.positions_m,
            spec.partition,
            split,
            slices=spec.design.model.object.slices,
            modes=spec.modes * len(spec.source.optics.colours),
            real_bytes=COMPLEX_BYTES[spec.design.precision] // 2,
        )
        memory = memory_bytes(replace(spec, split=split), device_type)
        found[name] = Layout(split, traffic, sum(memory.values()))
    return found


def chosen_split(spec: FitSpec) -> tuple[Split | None, list[RunWarning]]:
    wish = spec.design.object_split
    if wish is False or spec.partition.world_size == 1:
        return None, []
    both = choices(spec)
    if "split" not in both:
        cause = why_whole(spec) or "it is too small for so many ranks"
        message = f"Every rank holds the whole object in spite of object_split: true, since {cause}."
        return None, [RunWarning("object_not_split", message)] if wish is True else []
    whole = both["whole"]
    split = both["split"]
    saves_traffic = whole.traffic.sent_bytes - split.traffic.sent_bytes > LEAST_SAVED_STEP_BYTES
    saves_memory = whole.memory_bytes - split.memory_bytes > LEAST_SAVED_MEMORY_BYTES
    return split.split if wish is True or saves_traffic or saves_memory else None, []

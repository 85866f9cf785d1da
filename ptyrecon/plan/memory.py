"""What a fit needs on its fullest rank, beyond what the program itself takes."""

import math

import numpy as np
import torch

from ptyrecon.cluster.devices import memory_share_bytes
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.stages import Stage
from ptyrecon.design.units import format_size
from ptyrecon.kernels.reference import frames_per_chunk
from ptyrecon.messages import InputError
from ptyrecon.train.spec import FitSpec

# The peaks below were measured on a CPU, in complex arrays the size of one slice: (for each slice, besides).
# They hold the model, the engine's gradients and momentum, the guard's copies, temporaries, and the result.
OBJECT_COPIES = {"gradient": (9, 5), "dm": (9, 4), "ml": (17, 4), "neural": (20, 10)}
# What the network's layers keep for the backward pass, for each slice and each channel of its width.
NETWORK_COPIES = 1.1
# Its many arrays of middling size also leave holes in the heap: this share more, up to so many bytes.
NETWORK_SLACK = (0.2, 2e8)
OBJECT_MODE_COPIES = 10
VIEW_COPIES = 3  # of what a rank's windows cover of a split object: its values, their gradient, and messages
PROBE_COPIES = 8
# Of each frame in the kernel, beside those kept for the slices.
PASSING_WAVES = 5
COMPLEX_BYTES = {"float32": 8, "float64": 16}


def _object_bytes(stage: Stage, slices: int, slice_bytes: int) -> int:
    each, besides = OBJECT_COPIES[stage.engine]
    needed = float((each * slices + besides) * slice_bytes)
    if stage.engine == "neural":
        needed += NETWORK_COPIES * stage.network.width * slices * slice_bytes
        needed += min(NETWORK_SLACK[0] * needed, NETWORK_SLACK[1])
    return round(needed)


def _largest_px(boxes: np.ndarray) -> int:
    return int((boxes[:, 2:] - boxes[:, :2]).prod(1).max())


def memory_bytes(spec: FitSpec, device_type: str) -> dict[str, int]:
    """An estimate, by what it is for."""
    complex_bytes = COMPLEX_BYTES[spec.design.precision]
    slices = spec.design.model.object.slices
    partition = spec.partition
    patch_bytes = math.prod(spec.source.optics.window) * complex_bytes
    object_modes = spec.design.model.object.modes
    modes = spec.modes * len(spec.source.optics.colours)
    wave_bytes = modes * object_modes * patch_bytes
    own_px = _largest_px(spec.split.owned) if spec.split else math.prod(spec.source.canvas.shape)
    slice_bytes = own_px * complex_bytes
    frames = max(len(partition.frames_of(rank)) for rank in range(partition.world_size))
    most_at_once = frames_per_chunk(wave_bytes, slices, device_type)
    chunk = min(most_at_once, partition.local_batch_size)
    if device_type != "cpu":  # a graph keeps a step's memory, while passes over many frames take their own
        chunk += min(most_at_once, frames)
    memory = {"frames": frames * spec.source.frame_bytes}
    if any(stage.engine == "dm" for stage in spec.design.train_conf.stages):
        memory["exit_waves"] = frames * wave_bytes
    object_bytes = max(_object_bytes(stage, slices, slice_bytes) for stage in spec.design.train_conf.stages)
    if spec.split:
        object_bytes += VIEW_COPIES * slices * _largest_px(spec.split.seen) * complex_bytes
    if object_modes > 1:
        object_bytes += OBJECT_MODE_COPIES * object_modes * slices * slice_bytes
    probes = modes + spec.design.model.probe.varying
    memory["model"] = object_bytes + PROBE_COPIES * probes * patch_bytes
    memory["kernel"] = chunk * (slices * (wave_bytes + patch_bytes) + PASSING_WAVES * wave_bytes)
    return memory


def budget_of(design: DesignValues, ranks: Ranks) -> float:
    """In bytes, on this rank's device."""
    return design.memory_budget_bytes or memory_share_bytes(ranks.device, ranks.on_this_host)


def fits_host(frames_bytes: int, is_resident: bool, ranks: Ranks) -> bool:
    """Whether a rank's frames stay in the host's memory, and need no file. On a CPU the budget decides."""
    if ranks.device.type == "cpu":
        return is_resident
    return frames_bytes < memory_share_bytes(torch.device("cpu"), ranks.on_this_host)


def fits_frames(spec: FitSpec, device_type: str, budget_bytes: float) -> bool:
    """Whether a rank's frames fit beside all else. Refuses a run that does not fit even without them."""
    memory = memory_bytes(spec, device_type)
    needed = sum(memory.values()) - memory["frames"]
    if needed <= budget_bytes:
        return needed + memory["frames"] <= budget_bytes
    budget = format_size(budget_bytes)
    excess = f"on a rank, which then needs {format_size(needed)} of its memory_budget of {budget}"
    if memory.get("exit_waves", 0) > memory["model"]:
        index = [stage.engine for stage in spec.design.train_conf.stages].index("dm")
        raise InputError(
            f"the difference map's exit waves take {format_size(memory['exit_waves'])} {excess}. "
            "Use more ranks, fewer modes, or the gradient or ml engine, which keep no waves.",
            f"train_conf.stages.{index}.engine",
        )
    raise InputError(
        f"the model takes {format_size(memory['model'])} {excess}. "
        "Use more ranks with object_split, data.crop, data.bin or data.region, "
        "fewer slices or the gradient engine, and check the units.",
        "memory_budget",
    )

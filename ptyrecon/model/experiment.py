"""All that stays fixed while a model is fitted."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ptyrecon.data.beam import bright_level
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.partition.lanes import Partition
from ptyrecon.physics.canvas import Canvas
from ptyrecon.physics.detector_grid import DetectorGrid
from ptyrecon.physics.operator import Setup
from ptyrecon.physics.windows import Windows

PUPIL_FLOOR = 0.001  # of the bright field


@dataclass(frozen=True)
class Experiment:
    design: DesignValues
    source: ScanSource
    scan: Scan
    partition: Partition
    start: Reconstruction | None  # from `model.start_from`
    device: torch.device

    @cached_property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.design.precision)

    @property
    def canvas(self) -> Canvas:
        return self.source.canvas

    @property
    def num_frames(self) -> int:
        return self.source.frames.num_frames

    @property
    def is_near(self) -> bool:
        return self.source.optics.near_distance_m is not None

    @property
    def is_fourier(self) -> bool:
        return self.source.optics.microscope is not None

    def on_device(self, values: Tensor | np.ndarray) -> Tensor:
        """A copy in the working precision."""
        tensor = torch.as_tensor(values)
        dtype = self.dtype.to_complex() if tensor.is_complex() else self.dtype
        return tensor.to(self.device, dtype, copy=True, memory_format=torch.contiguous_format)

    def zeros(self, *shape: int) -> Tensor:
        return torch.zeros(shape, dtype=self.dtype, device=self.device)

    @cached_property
    def setup(self) -> Setup:
        specimen = self.design.model.object
        optics = self.source.optics
        pupil_level = bright_level(self.scan.light_frame.numpy()) / optics.oversample**2
        saturated_counts = self.source.saturated_counts()
        spacing_m = specimen.slice_spacing_m if specimen.slices > 1 else 0
        grid = DetectorGrid.of(optics)
        return Setup(
            slices=specimen.slices,
            window=optics.window,
            frame_shape=optics.frame_shape,
            dtype=self.dtype,
            device=self.device,
            gap_rad=optics.fresnel_rad(spacing_m),
            near_rad=None if optics.near_distance_m is None else optics.fresnel_rad(optics.near_distance_m),
            oversample=optics.oversample,
            pupil_floor=math.inf if self.is_near else PUPIL_FLOOR * pupil_level,
            good=None if self.scan.good.all() else self.on_device(self.scan.good),
            saturation=None if saturated_counts is None else self.on_device(saturated_counts),
            colours=optics.colours,
            detector_grid=grid and grid.to(self.device, self.dtype),
            flies=bool(self.source.geometry.fly_duty),
        )

    @cached_property
    def own_frames(self) -> Tensor:
        """(rows,): the frame in each row of this rank's per-frame arrays."""
        return torch.from_numpy(self.scan.frames).to(self.device)

    @cached_property
    def training_frames(self) -> Tensor:
        """Of all ranks."""
        return torch.from_numpy(self.partition.training).to(self.device)

    @cached_property
    def recorded_windows(self) -> Windows:
        corners, shifts_px = self.canvas.locate(self.source.positions_m)
        return Windows(
            corners=torch.from_numpy(corners).to(self.device).contiguous(),
            shifts_px=self.on_device(shifts_px),
            last_corner=torch.tensor(np.subtract(self.canvas.shape, self.canvas.window), device=self.device),
        )

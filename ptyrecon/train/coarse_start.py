"""The first object and probe: a short fit to a few of each frame's pixels, on a coarser grid.

Coarse features and the probe's focus take the most steps, and need the fewest pixels. This is the nested
iteration of multigrid methods (Brandt, Math. Comp. 31, 333, 1977).
"""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, fields, replace

import numpy as np
import torch

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.counts import Picked
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.design.changes import with_stages
from ptyrecon.design.stages import Stage, StepFactors
from ptyrecon.model.light import brightest_beam
from ptyrecon.model.model import Model
from ptyrecon.model.problem import Problem
from ptyrecon.model.warping import pixel_grid, sampled
from ptyrecon.partition.territories import Split
from ptyrecon.physics.canvas import canvas_around
from ptyrecon.physics.coarse_grid import CoarseGrid
from ptyrecon.physics.optics import power
from ptyrecon.train.guard import Diverged
from ptyrecon.train.initial import initial_model
from ptyrecon.train.observer import NullObserver
from ptyrecon.train.progress import Progress
from ptyrecon.train.spec import FitSpec
from ptyrecon.train.trainer import Trainer

log = logging.getLogger(__name__)

THIN_EPOCHS = 1
THICK_EPOCHS = 4  # most of them warm up
FULL_STEP_EPOCHS = 3
MAX_PIXEL_SHARE = 0.5  # of a frame, or ordinary epochs do as well
# An object that has settled on wrong positions holds them there, so they move from the start.
REFINED = ("object", "probe", "positions")
# These stay at their first guesses. The other corrections depend on the grid.
HELD = ("background", "tilt", "travel", "read_noise")


@dataclass(frozen=True, kw_only=True)
class _CoarseSource(ScanSource):
    grid: CoarseGrid

    def saturated_counts(self) -> np.ndarray | None:
        levels = super().saturated_counts()
        return None if levels is None else self.grid.picked(torch.tensor(levels)).numpy()


def _grid_for(model: Model) -> CoarseGrid | None:
    optics = model.experiment.source.optics
    if model.experiment.is_near or optics.microscope or model.probe_is_hidden or optics.oversample > 1:
        return None
    pupil = power(model.probe.as_complex).sum(0)
    grid = CoarseGrid.holding(optics, pupil.cpu().double(), brightest_beam(model).cpu().double())
    return grid if math.prod(grid.shape) <= MAX_PIXEL_SHARE * math.prod(optics.window) else None


def _scan_on(grid: CoarseGrid, scan: Scan) -> Scan:
    shifts_px = {name: getattr(scan, name) for name in ("descan_px", "wander_px")}
    return replace(
        scan,
        counts=Picked(scan.counts, grid.picked(torch.arange(scan.good.numel()).view(scan.good.shape))),
        good=grid.picked(scan.good),
        mean_frame=grid.picked(scan.mean_frame),
        variance=grid.picked(scan.variance),
        lost_px=np.zeros_like(scan.lost_px),  # only for figures, which nobody reads here
        **{name: each / grid.strides for name, each in shifts_px.items() if each is not None},
    )


def _spec_on(grid: CoarseGrid, spec: FitSpec, first: Stage, spectrum: torch.Tensor) -> FitSpec:
    """`spectrum` is the coarse probe's."""
    stage = Stage(
        epochs=THIN_EPOCHS if spec.design.model.object.slices == 1 else THICK_EPOCHS,
        decay_epochs=FULL_STEP_EPOCHS,
        refine=tuple(name for name in REFINED if name in first.refine),
        lr=StepFactors(object=min(1, first.lr.object), probe=min(1, first.lr.probe)),
    )
    positions_m = spec.source.positions_m
    room_px = spec.room_px * np.divide(grid.fine.pixel_m, grid.optics.pixel_m).max()
    canvas = canvas_around(positions_m, grid.optics).widened(math.ceil(room_px))
    values = {field.name: getattr(spec.source, field.name) for field in fields(ScanSource)}
    values |= {
        "optics": grid.optics,
        "canvas": canvas,
        "probe": torch.fft.ifft2(spectrum, norm="ortho").unflatten(0, (len(grid.fine.colours), -1)).numpy(),
    }
    return FitSpec(
        design=with_stages(spec.design, [stage]),
        source=_CoarseSource(grid=grid, **values),
        partition=spec.partition.in_turns(),
        corrections=tuple(name for name in spec.corrections if name in HELD or name in stage.refine),
        split=spec.split and Split.of(canvas, positions_m, spec.partition),
    )


def _take_specimen_(model: Model, coarse: Model) -> None:
    """The object, and where the frames lie on it."""
    like = model.object.value
    scale = np.divide(model.canvas.pixel_m, coarse.canvas.pixel_m)
    offset_px = np.subtract(model.canvas.origin_m, coarse.canvas.origin_m) / coarse.canvas.pixel_m
    sources_px = pixel_grid(model.territory.own, like) * like.new_tensor(scale) + like.new_tensor(offset_px)
    model.object.value.copy_(sampled(coarse.object.value, sources_px, coarse.territory))
    if "positions" in coarse.corrections:
        moves_px = coarse.corrections["positions"].value / like.new_tensor(scale)
        model.corrections["positions"].value.copy_(moves_px)
    model.project_()


def start_coarsely_(model: Model, spec: FitSpec, ranks: Ranks, stop: StopRequest) -> int:
    """On all ranks together. Returns the epochs that it took; with none, or if Stopped, nothing changed."""
    first = next((stage for stage in spec.design.train_conf.stages if stage.epochs), None)
    if not (spec.design.coarse_start and model.began_empty and first and "object" in first.refine):
        return 0
    if (grid := _grid_for(model)) is None:
        return 0
    log.debug("Starting on %d x %d of each frame's pixels.", *grid.shape)
    spectrum = model.probe.as_complex.to("cpu", torch.complex128)
    first_spectrum = grid.coarse_spectrum(spectrum)
    coarse_spec = _spec_on(grid, spec, first, first_spectrum)
    coarse = initial_model(coarse_spec, _scan_on(grid, model.experiment.scan), ranks)
    progress = Progress()
    with suppress(Diverged):
        problem = Problem(coarse, ranks)
        Trainer(problem, progress=progress, stop=stop, observer=NullObserver(), checkpointer=None).train()
    if not progress.epochs_done:
        return 0
    _take_specimen_(model, coarse)
    if "probe" in first.refine:  # only the change is handed on, so that the pupil keeps its sharp edge
        change = coarse.probe.as_complex.cpu() / (coarse.given_probe_scale or 1) - first_spectrum
        model.probe.as_complex.copy_(spectrum + grid.fine_spectrum(change))
    return progress.epochs_done

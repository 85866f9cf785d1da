"""The object and the probe so far. Each rank has a copy on its host, and a fit takes only its own patch."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ptyrecon.analysis.projection import well_lit
from ptyrecon.cluster.boxes import Box
from ptyrecon.cluster.territory import Territory
from ptyrecon.engines.priors.gauges import hold_phase_ramp_, move_light_to_object_, move_ramp_to_probe_
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.light import mean_illumination
from ptyrecon.model.model import Model
from ptyrecon.model.objects import OBJECT_KINDS, Object
from ptyrecon.model.problem import Problem
from ptyrecon.model.warping import pixel_grid, sampled
from ptyrecon.physics.canvas import Canvas
from ptyrecon.physics.optics import power
from ptyrecon.train.outcome import object_factor, outline_of

HOST = torch.device("cpu")
SEEN_SHARE = 0.003  # of a patch's brightest light. A pixel with less has hardly been fitted
LEVEL_SHARE = 0.25  # of the window's side, over which the object's level is taken


def _continued(values: Tensor, light: Tensor, canvas: Canvas) -> Tensor:
    """(slices, y, x), with the level of the nearest seen pixels where the (y, x) light has seen none.

    The fitted phase has any offset. Against empty space that would be a step, which throws the probe off.
    """
    is_seen = (light > SEEN_SHARE * light.max()).numpy()
    if not is_seen.any():
        return values
    rows, columns = ndimage.distance_transform_edt(~is_seen, return_distances=False, return_indices=True)
    level_px = round(LEVEL_SHARE * min(canvas.window))
    levels = ndimage.uniform_filter(values.numpy()[:, rows, columns], (1, level_px, level_px))
    return torch.from_numpy(np.where(is_seen, values.numpy(), levels))


def _mean_slopes_rad(pupil: Tensor) -> Tensor:
    """(2,): of a probe's phase, a pixel, from its spectrum's (y, x) power."""
    profiles = (pupil.sum(1), pupil.sum(0))
    return torch.stack([torch.fft.ifft(profile)[1].angle() for profile in profiles])


def _level_(model: Model) -> None:
    """The first patch has set the phase's ramp and offset. Over a wide scan they would make it wrap."""
    experiment = model.experiment
    if model.object.is_unwrapped or experiment.is_near or model.probe_is_hidden:
        return
    if experiment.design.refines("probe"):
        hold_phase_ramp_(model)
    lit = model.object.as_complex * mean_illumination(model)
    model.object.turn_(-model.territory.total(lit.sum((1, 2), keepdim=True)).angle())


class Mosaic:
    def __init__(
        self, kind: type[Object], canvas: Canvas, values: Tensor, probe: Tensor, outline: Reconstruction
    ) -> None:
        self._kind = kind
        self._grid = canvas  # whose pixels all boxes count
        self._box = Box.of_shape(canvas.shape)
        self._values = values  # (slices, y, x) complex: the object's unknown in that box
        # (y, x): the most under which each pixel was fitted, in frames
        self._light = torch.zeros(canvas.shape)
        self._probe = probe  # (colours, modes, y, x) complex: its spectrum
        self._outline = outline  # of the last fit
        self._factor = 1.0  # on the object, to go with the outline's probe

    @classmethod
    def of_model(cls, model: Model) -> Self:
        values = model.object.as_complex.to(HOST, copy=True)
        probe = model.probe.by_colour.to(HOST, copy=True)
        return cls(type(model.object), model.canvas, values, probe, outline_of(model))

    @classmethod
    def of_result(cls, result: Reconstruction) -> Self:
        _, height, width = result.transmission.shape
        canvas = Canvas((height, width), result.pixel_m, result.origin_m, result.probe.shape[1:])
        kind = OBJECT_KINDS["potential" if result.is_unwrapped else "complex"]
        transmission = torch.from_numpy(result.transmission)
        specimen = kind(transmission, Territory.whole(canvas.shape, HOST))
        specimen.assign_(transmission.abs().log() + 1j * torch.from_numpy(result.phase_rad))
        by_colour = result.complex_correction("probe_by_colour")
        probes = torch.from_numpy(result.probe[None] if by_colour is None else by_colour)
        outline = replace(result, projection=None)
        mosaic = cls(kind, canvas, specimen.as_complex, torch.fft.fft2(probes, norm="ortho"), outline)
        scanned = torch.from_numpy(well_lit(result))
        mosaic._light = scanned * len(result.positions_px) / scanned.sum()
        return mosaic

    def suits(self, model: Model) -> bool:
        has_slices = self._kind is type(model.object) and len(self._values) == model.slices
        return has_slices and self._probe.shape == model.probe.by_colour.shape

    def _box_of(self, canvas: Canvas) -> Box:
        """Of one on the grid."""
        top, left = np.rint(np.subtract(canvas.origin_m, self._grid.origin_m) / canvas.pixel_m).astype(int)
        return Box(top, left, top + canvas.shape[0], left + canvas.shape[1])

    def _origin_m(self, corner_px: np.ndarray | tuple[int, int]) -> tuple[float, float]:
        top_m, left_m = self._grid.origin_m + np.multiply(corner_px, self._grid.pixel_m)
        return float(top_m), float(left_m)

    def on_grid(self, canvas: Canvas) -> Canvas:
        """One that covers it, and shares its pixels with the mosaic."""
        corner_px = np.floor(np.subtract(canvas.origin_m, self._grid.origin_m) / canvas.pixel_m)
        height, width = canvas.shape
        return replace(canvas, shape=(height + 1, width + 1), origin_m=self._origin_m(corner_px))

    def _grow_to(self, box: Box) -> None:
        wider = self._box.hull(box)
        if wider == self._box:
            return
        values = self._values.new_full((len(self._values), *wider.shape), self._kind.empty_space)
        light = torch.zeros(wider.shape)
        values[self._box.inside(wider)] = self._values
        light[self._box.inside(wider)] = self._light
        self._values = values
        self._light = light
        self._box = wider

    def lend_to_(self, model: Model) -> None:
        """Its canvas is `on_grid`."""
        box = self._box_of(model.canvas)
        self._grow_to(box)
        patch = box.inside(self._box)
        model.object.as_complex.copy_(_continued(self._values[patch], self._light[patch], model.canvas))
        model.probe.by_colour.copy_(self._probe)

    def _match_gauge_(self, model: Model) -> None:
        """Give its probe the power and the direction of ours, or the patches would drift apart in both."""
        ours = power(self._probe).sum((0, 1))
        theirs = power(model.probe.by_colour.cpu()).sum((0, 1))
        move_light_to_object_(model, theirs.sum() / ours.sum())
        slopes_rad = _mean_slopes_rad(ours) - _mean_slopes_rad(theirs)
        move_ramp_to_probe_(model, slopes_rad[:, None].expand(2, model.slices) / model.slices)

    def take_from(self, problem: Problem) -> None:
        """At its rim a patch has only some of a pixel's frames, so it counts by its share of the light."""
        model = problem.model
        self._match_gauge_(model)
        patch = self._box_of(model.canvas).inside(self._box)
        # A GPU's sums have no fixed order, and all ranks must get the same.
        light = problem.ranks.sum_(mean_illumination(model).contiguous()).to(HOST, torch.float32)
        light *= model.experiment.num_frames / light.sum()
        self._light[patch] = torch.maximum(self._light[patch], light)
        shares = (light / self._light[patch]).nan_to_num(1.0)
        self._values[patch] += shares * (model.object.as_complex.cpu() - self._values[patch])
        self._probe = model.probe.by_colour.to(HOST, copy=True)
        self._outline = outline_of(model)
        self._factor = object_factor(model)

    def _resampled(self, images: Tensor, canvas: Canvas, own: Box, positions_m: np.ndarray) -> Tensor:
        """(images, y, x, parts) on a part of another canvas, where the input frames have these positions."""
        count = min(len(positions_m), len(self._outline.positions_m))
        theirs_px = (positions_m[:count] - canvas.origin_m) / canvas.pixel_m
        ours_px = (self._outline.positions_m[:count] - self._origin_m(self._box[:2])) / self._grid.pixel_m
        # A turn and a scale, as a complex factor. Unlike a general map, one line of the scan determines it.
        factor, shift_px = np.polyfit(theirs_px @ [1, 1j], ours_px @ [1, 1j], 1)
        sources_px = torch.view_as_complex(pixel_grid(own, images)) * factor + shift_px
        whole = Territory.whole(self._box.shape, HOST)
        return sampled(images, torch.view_as_real(sources_px), whole).contiguous()

    def move_to(self, canvas: Canvas, positions_m: np.ndarray) -> None:
        """After a new calibration, which may have turned the scan a little, or changed the pixel."""
        count = min(len(positions_m), len(self._outline.positions_m))
        is_in_place = np.array_equal(positions_m[:count], self._outline.positions_m[:count])
        if is_in_place and canvas.pixel_m == self._grid.pixel_m:
            return
        box = Box.of_shape(canvas.shape)
        values = self._resampled(torch.view_as_real(self._values), canvas, box, positions_m)
        light = self._resampled(self._light[None, ..., None], canvas, box, positions_m)
        self._values = torch.view_as_complex(values)
        self._light = light[0, ..., 0].clamp(min=0)
        self._grid = canvas
        self._box = box
        self._outline = replace(self._outline, positions_m=positions_m, pixel_m=canvas.pixel_m)

    def start_(self, model: Model) -> None:
        """That of the whole scan, on its own canvas."""
        positions_m = model.experiment.source.input_positions_m
        values = torch.view_as_real(_continued(self._values, self._light, model.canvas))
        model.object.value.copy_(self._resampled(values, model.canvas, model.territory.own, positions_m))
        model.probe.by_colour.copy_(self._probe)
        _level_(model)
        model.project_()

    def result(self, is_fitted: np.ndarray) -> Reconstruction:
        """`is_fitted` is by input frame."""
        specimen = self._kind(self._values, Territory.whole(self._box.shape, HOST))
        is_used = is_fitted[: len(self._outline.positions_m)]
        return replace(
            self._outline,
            transmission=(specimen.transmission() * self._factor).numpy(),
            phase_rad=specimen.phase_rad().contiguous().numpy(),
            origin_m=self._origin_m(self._box[:2]),
            is_used=None if is_used.all() else is_used,
            lost_pixels=None,
        )

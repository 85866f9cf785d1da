"""The object and the probe so far. Each rank has a copy on its host, and a fit takes only its own patch."""

from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ptyrecon.cluster.boxes import Box
from ptyrecon.cluster.territory import Territory
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.model import Model
from ptyrecon.model.objects import Object
from ptyrecon.model.warping import pixel_grid, sampled
from ptyrecon.physics.canvas import Canvas
from ptyrecon.train.outcome import object_factor, outline_of

HOST = torch.device("cpu")


class Mosaic:
    def __init__(
        self, kind: type[Object], canvas: Canvas, values: Tensor, probe: Tensor, outline: Reconstruction
    ) -> None:
        self._kind = kind
        self._grid = canvas  # whose pixels all boxes count
        self._box = Box.of_shape(canvas.shape)
        self._values = values  # (slices, y, x) complex: the object's unknown in that box
        self._probe = probe  # (colours, modes, y, x) complex: its spectrum
        self._outline = outline  # of the last fit
        self._factor = 1.0  # on the object, to go with the outline's probe

    @classmethod
    def of_model(cls, model: Model) -> Self:
        values = model.object.as_complex.to(HOST, copy=True)
        mosaic = cls(type(model.object), model.canvas, values, model.probe.by_colour, outline_of(model))
        mosaic.take_from(model)
        return mosaic

    @classmethod
    def of_result(cls, result: Reconstruction, kind: type[Object]) -> Self:
        _, height, width = result.transmission.shape
        canvas = Canvas((height, width), result.pixel_m, result.origin_m, result.probe.shape[1:])
        transmission = torch.from_numpy(result.transmission)
        specimen = kind(transmission, Territory.whole(canvas.shape, HOST))
        specimen.assign_(transmission.abs().log() + 1j * torch.from_numpy(result.phase_rad))
        by_colour = result.complex_correction("probe_by_colour")
        probes = torch.from_numpy(result.probe[None] if by_colour is None else by_colour)
        outline = replace(result, projection=None)
        return cls(kind, canvas, specimen.as_complex, torch.fft.fft2(probes, norm="ortho"), outline)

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
        if wider != self._box:
            values = self._values.new_full((len(self._values), *wider.shape), self._kind.empty_space)
            values[self._box.inside(wider)] = self._values
            self._values = values
            self._box = wider

    def lend_to_(self, model: Model) -> None:
        """Its canvas is `on_grid`."""
        box = self._box_of(model.canvas)
        self._grow_to(box)
        model.object.as_complex.copy_(self._values[box.inside(self._box)])
        model.probe.by_colour.copy_(self._probe)

    def take_from(self, model: Model) -> None:
        self._values[self._box_of(model.canvas).inside(self._box)] = model.object.as_complex.cpu()
        self._probe = model.probe.by_colour.to(HOST, copy=True)
        self._outline = outline_of(model)
        self._factor = object_factor(model)

    def _sampled(self, canvas: Canvas, own: Box, positions_m: np.ndarray) -> Tensor:
        """(slices, y, x) on a part of another canvas, on which the input frames have these positions."""
        count = min(len(positions_m), len(self._outline.positions_m))
        theirs_px = (positions_m[:count] - canvas.origin_m) / canvas.pixel_m
        ours_px = (self._outline.positions_m[:count] - self._origin_m(self._box[:2])) / self._grid.pixel_m
        # A turn and a scale, as a complex factor. Unlike a general map, one line of the scan determines it.
        scale, shift = np.polyfit(theirs_px @ [1, 1j], ours_px @ [1, 1j], 1)
        images = torch.view_as_real(self._values)
        sources_px = torch.view_as_real(torch.view_as_complex(pixel_grid(own, images)) * scale + shift)
        whole = Territory.whole(self._box.shape, HOST)
        return torch.view_as_complex(sampled(images, sources_px, whole).contiguous())

    def move_to(self, canvas: Canvas, positions_m: np.ndarray) -> None:
        """After a new calibration, which may have turned the scan a little, or changed the pixel."""
        box = Box.of_shape(canvas.shape)
        self._values = self._sampled(canvas, box, positions_m)
        self._grid = canvas
        self._box = box
        self._outline = replace(self._outline, positions_m=positions_m, pixel_m=canvas.pixel_m)

    def start_(self, model: Model) -> None:
        """That of the whole scan, on its own canvas."""
        positions_m = model.experiment.source.input_positions_m
        model.object.as_complex.copy_(self._sampled(model.canvas, model.territory.own, positions_m))
        model.probe.by_colour.copy_(self._probe)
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

"""Turns the result of Fourier ptychography from a scanned spectrum back into a specimen and its LEDs."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ptyrecon.data.source import ScanSource
from ptyrecon.io.result import PUPIL_PIXEL, Reconstruction
from ptyrecon.model.model import Model


def fineness_of(source: ScanSource) -> int:
    """How many of the specimen's pixels go along one of the images', to hold all that the LEDs bring."""
    source = source.field or source  # so that all tiles have the same
    microscope = source.optics.microscope
    assert microscope
    reach_per_m = abs(source.input_positions_m).max(0)
    return math.ceil((2 * (reach_per_m + microscope.cutoff_per_m) * microscope.image_pixel_m).max())


def pixel_of(source: ScanSource) -> tuple[float, float]:
    """The specimen's, in metres."""
    assert source.optics.microscope
    height_m, width_m = np.divide(source.optics.microscope.image_pixel_m, fineness_of(source)).tolist()
    return height_m, width_m


def _places(source: ScanSource, axis: int) -> Tensor:
    """Of the specimen's pixels under the images, counted from the middle of their middle pixel."""
    fineness = fineness_of(source)
    side = source.optics.frame_shape[axis]
    return torch.arange(fineness * side) - fineness * (side // 2) - fineness // 2


def specimen_of(model: Model) -> Tensor:
    """Its (1, y, x) transmission."""
    source = model.experiment.source
    specimen = model.object.as_complex[0] / math.sqrt(math.prod(model.canvas.window))
    for axis, zero_px in enumerate(model.canvas.zero_px):
        side = fineness_of(source) * source.optics.padded_shape[axis]
        frequencies = torch.arange(specimen.shape[axis]) - zero_px
        is_held = 2 * frequencies.abs() < side
        wrapped = specimen.new_zeros(side, specimen.shape[1 - axis])
        wrapped[frequencies[is_held]] = specimen.movedim(axis, 0)[is_held]
        specimen = torch.fft.fft(wrapped, dim=0)[_places(source, axis)].movedim(0, axis)
    assert source.optics.microscope
    y_m, x_m = (_places(source, axis).numpy() * pixel_m for axis, pixel_m in enumerate(pixel_of(source)))
    wavefront = model.experiment.on_device(source.optics.microscope.wavefront(y_m, x_m))
    return (specimen * wavefront.conj()).contiguous()[None]


def as_specimen(outline: Reconstruction, source: ScanSource) -> Reconstruction:
    """From the outline of the spectrum. Its images stay blank."""
    optics = source.optics
    microscope = optics.microscope
    assert microscope
    image_pixel_m = np.array(microscope.image_pixel_m)
    pixel_m = pixel_of(source)
    places = [_places(source, axis) for axis in (0, 1)]
    # A pixel that gathers an even number of the model's has the first of them a little to one side.
    middle_m = microscope.middle_m + image_pixel_m * ((optics.oversample + 1) % 2 / (2 * optics.oversample))
    blank = np.broadcast_to(np.nan, (1, *map(len, places)))
    recorded = outline.recorded_positions_m
    # The model's frequencies are the specimen's, reversed about the window's middle pixel.
    pupil = np.roll(outline.probe[:, ::-1, ::-1], (np.array(optics.window) + 1) % 2, (1, 2))
    return replace(
        outline,
        transmission=blank,
        phase_rad=blank,
        probe=pupil,
        positions_m=microscope.leds_m(outline.positions_m),
        recorded_positions_m=None if recorded is None else microscope.leds_m(recorded),
        pixel_m=pixel_m,
        origin_m=tuple((middle_m + np.multiply(pixel_m, [int(each[0]) for each in places])).tolist()),
        corrections={**outline.corrections, PUPIL_PIXEL: np.array(optics.pixel_m)},
        propagation="fourier",
    )

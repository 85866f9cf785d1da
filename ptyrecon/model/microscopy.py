"""A model as an LED-array microscope: what it starts from, and the light that each LED gives."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ptyrecon.data.source import ScanSource
from ptyrecon.model.experiment import Experiment
from ptyrecon.model.model import Model
from ptyrecon.physics.aberrations import pupil_factor
from ptyrecon.physics.optics import Optics, power
from ptyrecon.physics.patches import patches_for

PIXELS_AT_ONCE = 2**19


def pupil_radii(optics: Optics) -> tuple[Tensor, Tensor]:
    """The window's rows, as (y, 1), and its columns, from the pupil's middle and in its radius."""
    assert optics.microscope
    along_y, along_x = (
        (torch.arange(side, dtype=torch.float64) - side // 2) * (pixel / optics.microscope.cutoff_per_m)
        for side, pixel in zip(optics.window, optics.pixel_m, strict=True)
    )
    return along_y[:, None], along_x


def _relative_exposures(source: ScanSource) -> np.ndarray:
    """(frames,), over that of the bright field."""
    assert source.optics.microscope
    frames = source.input_indices(np.arange(source.frames.num_frames))
    exposures = np.ones(len(frames)) if source.exposures is None else source.exposures[frames]
    return exposures / np.median(exposures[source.optics.microscope.is_bright_field(source.positions_m)])


def first_brightness(source: ScanSource) -> np.ndarray:
    """(frames,): an LED shines on the specimen as the fourth power of its angle's cosine."""
    assert source.optics.microscope
    squared_sines = np.square(source.positions_m * source.optics.microscope.wavelength_m).sum(1)
    return np.square(1 - squared_sines) * _relative_exposures(source)


def image_weights(source: ScanSource) -> np.ndarray:
    """(frames, 2): how much each counts for the specimen, and for the pupil."""
    assert source.optics.microscope
    # A longer exposure lowers an image's noise, but not the model's error, so it gives the image no more say.
    weights = np.exp2(-np.log2(_relative_exposures(source)).round())
    # An LED on the aperture's edge shows the specimen's slow phase, but would mislead the pupil.
    return np.column_stack([weights, weights * ~source.optics.microscope.is_on_edge(source.positions_m)])


def first_levels(experiment: Experiment) -> tuple[np.ndarray, float]:
    """(frames,): each image's mean counts above the darkest, for LEDs alike. Second, the bright field's."""
    source = experiment.source
    assert source.optics.microscope
    totals = experiment.scan.totals
    levels = totals / int(experiment.scan.good.sum())
    is_bright = source.optics.microscope.is_bright_field(source.positions_m)
    levels = (levels - (0 if is_bright.all() else levels.min())) / first_brightness(source)
    return levels, max(float(np.median(levels[is_bright])), 1e-30)


def first_pupil(experiment: Experiment) -> Tensor:
    """The probe's (1, 1, y, x) spectrum: a disc that makes a clear specimen as bright as the bright field."""
    optics = experiment.source.optics
    microscope = optics.microscope
    assert microscope
    lens = experiment.design.model.probe
    y, x = pupil_radii(optics)
    cutoff_per_m = microscope.cutoff_per_m
    disc = (0.5 + (1 - torch.hypot(y, x)) * cutoff_per_m / max(optics.pixel_m)).clamp(0, 1)
    aberrated = pupil_factor(
        -y * cutoff_per_m, -x * cutoff_per_m, microscope.wavelength_m, lens.defocus_yx_m, lens.beyond_defocus
    )
    # The light goes from the specimen to the focus, and a probe's the other way.
    pupil = disc * aberrated.conj()
    _, level = first_levels(experiment)
    return torch.fft.fft2(pupil, norm="ortho")[None, None] * math.sqrt(level) / optics.oversample


def wavefront_of(model: Model) -> Tensor:
    """(y, x), where the canvas's FFT has the specimen."""
    microscope = model.experiment.source.optics.microscope
    assert microscope
    y_m, x_m = map(np.fft.fftfreq, model.canvas.shape, model.canvas.pixel_m)
    return model.experiment.on_device(microscope.wavefront(y_m, x_m))


def clear_specimen_(model: Model) -> None:
    spectrum = torch.fft.ifft2(wavefront_of(model)).roll(model.canvas.zero_px, (0, 1))
    model.object.as_complex.copy_(spectrum * math.sqrt(math.prod(model.canvas.window)))


def brightness_of(model: Model, frames: Tensor) -> Tensor:
    """(frames,): the factor on each one's intensity."""
    return model.corrections["flux"].value[frames].exp()


def seen_power(model: Model, frames: Tensor, weights: Tensor | None = None) -> Iterator[Tensor]:
    """A few frames at a time, (frames, pixels): the power in their windows that could reach the camera.

    `weights` is (all frames,).
    """
    window = model.canvas.window
    optics = model.experiment.source.optics
    in_view = math.prod(optics.frame_shape) / math.prod(optics.padded_shape)
    image = power(model.object.as_complex[0]).mul_(in_view)
    for some in frames.split(max(1, PIXELS_AT_ONCE // math.prod(window))):
        corners, _ = model.located(some)
        factors = brightness_of(model, some) * (1 if weights is None else weights[some])
        yield patches_for(corners, window, image).gather(image).flatten(1).mul_(factors[:, None])

"""The result that a model ends as."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ptyrecon.io.large_images import new_images
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.corrections import datasets_of
from ptyrecon.model.model import Model
from ptyrecon.physics.optics import orthogonal_modes
from ptyrecon.train.specimen import as_specimen, specimen_of


def _probe_scale(model: Model, gain: float) -> float:
    """The frames cannot tell a bright probe from a clear object, so it gets the mean frame's counts."""
    experiment = model.experiment
    if experiment.is_fourier:
        return gain
    if not experiment.design.refines("probe"):
        return 1.0
    if not experiment.design.refines("object") or model.probe_is_hidden:
        return gain
    beam = experiment.scan.light_frame
    for correction in model.corrections.values():
        beam = correction.beam_only(beam, correction.value.cpu())
    seen = experiment.source.optics.frame_of(model.probe.as_complex.cpu()) * experiment.scan.good
    return math.sqrt(beam.sum() / seen.sum()) or 1.0


def _common_gain(model: Model) -> float:
    """On the amplitude."""
    return math.sqrt(math.prod(correction.common_gain() for correction in model.corrections.values()))


def object_factor(model: Model) -> float:
    """On each slice's transmission in a result, to go with that result's probe."""
    gain = _common_gain(model)
    return (gain / _probe_scale(model, gain)) ** (1 / model.slices)


def reconstruction_of(model: Model, is_first: bool, scratch: Path | None) -> Reconstruction:
    """On all ranks together: a copy on the host. Ranks but the first get only the `outline_of` it.

    The images of a wide, split object go to a file in `scratch`. If that fails, the first rank alone raises.
    """
    outline = outline_of(model)
    if not (is_first or model.territory.is_split):
        return outline
    if outline.is_fourier:
        specimen = specimen_of(model).cpu()
        return replace(outline, transmission=specimen.numpy(), phase_rad=specimen.angle().numpy())
    owned = (model.object.transmission() * object_factor(model), model.object.phase_rad().contiguous())
    if not model.territory.is_split:
        transmission, phase_rad = (own.cpu().numpy() for own in owned)
        return replace(outline, transmission=transmission, phase_rad=phase_rad)
    with model.territory.passing(owned) as arriving:
        if not is_first:
            return outline
        shape = outline.phase_rad.shape
        transmission, phase_rad = (new_images(shape, own[:0].cpu().numpy().dtype, scratch) for own in owned)
        for whole, bands in zip((transmission, phase_rad), arriving, strict=True):
            for place, band in bands:
                whole[place] = band
    return replace(outline, transmission=transmission, phase_rad=phase_rad)


def outline_of(model: Model) -> Reconstruction:
    """All but the object, which is blank. An unknown that was given and never refined stays as it came."""
    experiment = model.experiment
    source = experiment.source
    datasets = datasets_of(model)
    scale = _probe_scale(model, _common_gain(model))
    blank = np.broadcast_to(np.nan, (model.slices, *model.canvas.shape))
    probes = torch.fft.ifft2(model.probe.by_colour, norm="ortho").cpu()
    saved = {dataset.name: dataset.saved() for dataset in datasets}
    if "probe_basis" in saved:  # which adds to the first mode, so that must not be mixed with the others
        saved["probe_basis"] *= scale
    elif experiment.design.refines("probe") or model.given_probe_scale is None:
        probes = torch.stack([orthogonal_modes(modes) for modes in probes])
    probes *= scale
    colours = source.optics.colours
    if len(colours) > 1:
        saved["probe_by_colour"] = torch.view_as_real(probes).numpy()
        saved["spectrum_weights"] = model.probe.colour_shares().cpu().numpy()
        saved["wavelengths_m"] = np.multiply(colours.ratios, source.optics.known_wavelength_m or 1)

    input_frames = source.input_indices(np.arange(experiment.num_frames))
    positions_m = source.input_positions_m.copy()
    positions_m[input_frames] = model.positions_m
    is_used = np.zeros(len(positions_m), bool)
    is_used[np.delete(input_frames, experiment.scan.left_out)] = True
    lost_px = np.zeros(len(positions_m), int)
    lost_px[input_frames] = experiment.scan.lost_px
    result = Reconstruction(
        transmission=blank,
        phase_rad=blank,
        is_unwrapped=model.object.is_unwrapped,
        probe=(probes[colours.main] / model.probe.colour_shares()[colours.main].cpu().sqrt()).numpy(),
        positions_m=positions_m,
        pixel_m=model.canvas.pixel_m,
        origin_m=model.canvas.origin_m,
        corrections=saved,
        recorded_positions_m=source.input_positions_m if "positions" in model.corrections else None,
        is_used=None if is_used.all() else is_used,
        wavelength_m=source.optics.known_wavelength_m,
        radiation=source.optics.radiation,
        propagation="near" if experiment.is_near else "far",
        distance_m=source.optics.near_distance_m or source.geometry.distance_m,
        slice_m=experiment.design.model.object.slice_spacing_m,
        mask=source.as_saved(experiment.scan.good.numpy()),
        lost_pixels=lost_px if lost_px.any() else None,
    )
    for dataset in datasets:
        result = dataset.amend(result)
    return as_specimen(result, source) if experiment.is_fourier else result

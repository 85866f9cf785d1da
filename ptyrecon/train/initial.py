"""The model that a fit starts from."""

import math
from itertools import product

import numpy as np
import torch
from torch import Tensor

from ptyrecon.analysis.region import scanned_region
from ptyrecon.cluster.boxes import Box
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.territory import Territory
from ptyrecon.data.scan import Scan
from ptyrecon.io.large_images import bands, thinning
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.corrections import KINDS
from ptyrecon.model.experiment import Experiment
from ptyrecon.model.initial_probe import initial_probe, is_hidden
from ptyrecon.model.microscopy import clear_specimen_, first_pupil
from ptyrecon.model.model import Model
from ptyrecon.model.objects import OBJECT_KINDS, resliced
from ptyrecon.model.probe import Probe
from ptyrecon.physics.optics import power
from ptyrecon.physics.randomness import Stream, generator
from ptyrecon.train.spec import FitSpec

# An earlier probe keeps its own scale unless this scan's dose differs by more than this factor.
MAX_SAME_DOSE_RATIO = 1.25
MIN_AMPLITUDE = 1e-12
FIRST_SCATTERED_SHARE = 0.01  # of what the specimen scatters


def _transmitted_share(start: Reconstruction) -> float:
    stride = thinning(start.transmission.shape)
    transmission = start.transmission[:, ::stride, ::stride]
    scanned = scanned_region(start.positions_px / stride, transmission.shape[1:], 1, margin_px=1)
    return float((abs(transmission[:, scanned]) ** 2).prod(0).mean())


def _initial_spectrum(spec: FitSpec, scan: Scan, corrections: list[Correction]) -> tuple[Tensor, float]:
    """The probe's (colours, modes, y, x) spectrum, and the factor that has brought it to the counts."""
    beam = scan.light_frame
    for correction in corrections:
        beam = correction.beam_only(beam, correction.initial_value)
    spectrum, scale = initial_probe(
        spec.design.model.probe, spec.given_probe, spec.source.optics, beam, scan.good
    )
    if spec.start and not is_hidden(spectrum, spec.source.optics, scan.good):
        scale /= math.sqrt(_transmitted_share(spec.start))
        if 1 / MAX_SAME_DOSE_RATIO < scale**2 < MAX_SAME_DOSE_RATIO:
            scale = 1.0
    return spectrum * scale, scale


def _exponent_of(start: Reconstruction, room_px: int, own: Box) -> Tensor:
    """(slices, y, x) log-amplitude + i·phase, on a part of the widened canvas. Its edge fills the room."""
    rows, columns = (
        (np.arange(own[axis], own[axis + 2]) - room_px).clip(0, side - 1)
        for axis, side in enumerate(start.transmission.shape[1:])
    )
    box = np.s_[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    log_amplitude = np.log(abs(start.transmission[box].astype(complex)).clip(min=MIN_AMPLITUDE))
    exponent = log_amplitude + 1j * start.phase_rad[box]
    return torch.from_numpy(exponent[:, rows[:, None] - rows[0], columns - columns[0]])


def _rough_phase_rad(spec: FitSpec, own: Box, scattered_share: Tensor) -> Tensor:
    """Behind a beamstop an empty object gives dark frames, and no gradient. This one scatters a little."""
    random = generator(spec.design.seed, Stream.FIRST_OBJECT)
    slices = spec.design.model.object.slices
    shape = spec.source.canvas.shape
    noise = np.empty((slices, *own.shape))
    for plane, rows in product(noise, bands(shape)):  # every rank draws it all, to get the same
        band = Box(rows.start, 0, rows.stop, shape[1])
        drawn = random.standard_normal(band.shape)
        if (part := band.overlap(own)).area_px:
            plane[part.inside(own)] = drawn[part.inside(band)]
    return torch.from_numpy(noise) * (FIRST_SCATTERED_SHARE * scattered_share / slices).sqrt()


def initial_model(spec: FitSpec, scan: Scan, ranks: Ranks, beam_from: Model | None = None) -> Model:
    """On all ranks together. With `beam_from`, the object is empty, and all else is that model's."""
    experiment = Experiment(
        design=spec.design,
        source=spec.source,
        scan=scan,
        partition=spec.partition,
        start=spec.start,
        device=ranks.device,
    )
    names = set(spec.corrections)
    if scan.descan_px is not None or scan.wander_px is not None:
        names.add("beam_shift")
    with ranks.refusing_together():
        corrections = [kind.build(experiment) for name, kind in KINDS.items() if name in names]
        if experiment.is_fourier:
            spectrum, scale = first_pupil(experiment), 1.0
        else:
            spectrum, scale = _initial_spectrum(spec, scan, corrections)
    holds_weights = spec.source.optics.colours.has_known_weights and not spec.design.refines("spectrum")
    probe = Probe(experiment.on_device(spectrum), holds_weights)
    object_type = OBJECT_KINDS[spec.object_kind]
    territory = (
        Territory(spec.split.owned, ranks)
        if spec.split
        else Territory.whole(experiment.canvas.shape, ranks.device)
    )
    shape = (spec.design.model.object.slices, *territory.own.shape)
    specimen = object_type(probe.as_complex.new_full(shape, object_type.empty_space), territory)
    model = Model(experiment, specimen, probe, corrections)
    model.given_probe_scale = None if spec.given_probe is None else scale
    if beam_from:
        for unknown in (probe, *corrections):
            unknown.value.copy_(beam_from.unknowns()[unknown.name].value)
            unknown.project_()
    elif spec.start:
        specimen.assign_(resliced(_exponent_of(spec.start, spec.room_px, territory.own), model.slices))
        model.began_empty = False
    if experiment.is_fourier:
        clear_specimen_(model)
        return model
    model.probe_is_hidden = is_hidden(spectrum, spec.source.optics, scan.good)
    if model.probe_is_hidden and not spec.start:
        scattered_share = scan.counts_per_frame / power(spectrum).sum()
        specimen.assign_(1j * _rough_phase_rad(spec, territory.own, scattered_share))
    return model

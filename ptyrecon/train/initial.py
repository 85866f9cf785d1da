"""The model that a fit starts from."""

import math

import numpy as np
import torch
from torch import Tensor

from ptyrecon.analysis.region import scanned_region
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.randomness import Stream, generator
from ptyrecon.data.scan import Scan
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.corrections import CORRECTIONS
from ptyrecon.model.experiment import Experiment
from ptyrecon.model.initial_probe import initial_probe, is_hidden
from ptyrecon.model.model import Model
from ptyrecon.model.objects import OBJECT_KINDS, resliced
from ptyrecon.model.probe import Probe
from ptyrecon.model.store import ObjectStore
from ptyrecon.physics.optics import power
from ptyrecon.train.spec import FitSpec

# An earlier probe keeps its own scale unless this scan's dose differs by more than this factor.
MAX_SAME_DOSE_RATIO = 1.25
MIN_AMPLITUDE = 1e-12
FIRST_SCATTERED_SHARE = 0.01  # of what the specimen scatters


def _transmitted_share(start: Reconstruction) -> float:
    scanned = scanned_region(start.positions_px, start.transmission.shape[1:], 1, margin_px=1)
    return float((abs(start.transmission[:, scanned]) ** 2).prod(0).mean())


def _initial_spectrum(spec: FitSpec, scan: Scan, corrections: list[Correction]) -> tuple[Tensor, float]:
    """The probe's (modes, y, x) spectrum, and the factor that has brought it to the counts."""
    beam = scan.mean_frame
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


def _exponent_of(start: Reconstruction, room_px: int) -> Tensor:
    """(slices, y, x) log-amplitude + i·phase, on the widened canvas."""
    log_amplitude = np.log(abs(start.transmission.astype(complex)).clip(min=MIN_AMPLITUDE))
    room = [(0, 0), (room_px, room_px), (room_px, room_px)]
    return torch.from_numpy(np.pad(log_amplitude + 1j * start.phase_rad, room, mode="edge"))


def _rough_phase_rad(spec: FitSpec, shape: tuple[int, ...], scattered_share: Tensor) -> Tensor:
    """Behind a beamstop an empty object gives dark frames, and no gradient. This one scatters a little."""
    noise = generator(spec.design.seed, Stream.FIRST_OBJECT).standard_normal(shape)
    return torch.from_numpy(noise) * (FIRST_SCATTERED_SHARE * scattered_share / shape[0]).sqrt()


def initial_model(spec: FitSpec, scan: Scan, ranks: Ranks, beam_from: Model | None = None) -> Model:
    """With `beam_from`, the object is empty, and all else is taken from that model."""
    experiment = Experiment(
        design=spec.design,
        source=spec.source,
        scan=scan,
        partition=spec.partition,
        start=spec.start,
        device=ranks.device,
    )
    kinds = [
        kind for name, kind in CORRECTIONS.items() if name in spec.corrections or kind.is_needed_by(scan)
    ]
    corrections = [kind(experiment) for kind in kinds]
    spectrum, scale = _initial_spectrum(spec, scan, corrections)
    probe = Probe(experiment.on_device(spectrum))
    object_type = OBJECT_KINDS[spec.object_kind]
    shape = (spec.design.model.object.slices, *experiment.canvas.shape)
    specimen = object_type(probe.as_complex.new_full(shape, object_type.empty_space))
    model = Model(experiment, ObjectStore(specimen, ranks), probe, corrections)
    model.given_probe_scale = None if spec.given_probe is None else scale
    if beam_from:
        for unknown in (probe, *corrections):
            unknown.value.copy_(beam_from.unknowns()[unknown.name].value)
    elif spec.start:
        specimen.assign_(resliced(_exponent_of(spec.start, spec.room_px), model.slices))
        model.began_empty = False
    model.probe_is_hidden = is_hidden(spectrum, spec.source.optics, scan.good)
    if model.probe_is_hidden and not spec.start:
        specimen.assign_(1j * _rough_phase_rad(spec, shape, scan.counts_per_frame / power(spectrum).sum()))
    return model

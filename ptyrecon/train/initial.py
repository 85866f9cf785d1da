"""The model that a run starts from, and the result that it ends as."""

import math
from collections.abc import Callable

import numpy as np
import torch

from ptyrecon.analysis.region import scanned_region
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.background import initial_background
from ptyrecon.model.initial_probe import initial_probe
from ptyrecon.model.model import Model
from ptyrecon.model.objects import PotentialObject
from ptyrecon.model.problem import Problem
from ptyrecon.physics.optics import orthogonal_modes, power
from ptyrecon.train.plan import Plan

# An earlier probe keeps its own scale unless this scan's dose differs by more than this factor.
MAX_SAME_DOSE_RATIO = 1.25


def _transmitted_share(start: Reconstruction) -> float:
    scanned = scanned_region(start.positions_px, start.transmission.shape[1:], 1, margin_px=1)
    return float((abs(start.transmission[:, scanned]) ** 2).prod(0).mean())


def _turned(frame: np.ndarray, source: ScanSource, shift: Callable[..., np.ndarray]) -> np.ndarray:
    """A result's background has its zero frequency where the input has."""
    return shift(frame) if source.cleaning.is_wrapped else frame


def initial_model(plan: Plan, scan: Scan, device: torch.device) -> tuple[Model, float | None]:
    """The model, and the factor by which a given probe was scaled to the counts."""
    design, source, start = plan.design, plan.source, plan.start
    background = torch.zeros_like(scan.mean_frame)
    if start is not None and start.background is not None:
        background = (
            torch.from_numpy(source.as_in_memory(_turned(start.background, source, np.fft.fftshift)))
            * scan.good
        )
    elif start is None and design.refines("background") and source.optics.near_distance_m is None:
        background = initial_background(scan)
    signal = (scan.mean_frame - background).clamp(min=0)
    spectrum, scale = initial_probe(design.model.probe, plan.given_probe, source.optics, signal, scan.good)
    if start is not None:
        scale /= math.sqrt(_transmitted_share(start))
        scale = 1.0 if 1 / MAX_SAME_DOSE_RATIO < scale**2 < MAX_SAME_DOSE_RATIO else scale
    dtype = torch.complex64 if design.precision == "float32" else torch.complex128
    slices = design.model.object.slices
    model = Model(
        plan.object_kind,
        slices,
        source.canvas,
        (spectrum * scale).to(device, dtype),
        source.positions_m,
        plan.extras,
    )
    if start is not None:
        log_amplitude = np.log(abs(start.transmission.astype(complex)).clip(min=1e-12))
        room = ((0, 0), *[(plan.room_px, plan.room_px)] * 2)
        model.start_from(torch.from_numpy(np.pad(log_amplitude + 1j * start.phase_rad, room, mode="edge")))
        if start.flux is not None and model.log_flux is not None:
            model.log_flux.copy_(
                torch.from_numpy(np.log(start.flux[source.input_indices(np.arange(len(model.log_flux)))]))
            )
    if model.background is not None:
        model.background.copy_(background)
    return model, None if plan.given_probe is None else scale


def initial_problem(plan: Plan, scan: Scan, ranks: Ranks) -> tuple[Problem, float | None]:
    model, probe_scale = initial_model(plan, scan, ranks.device)
    spacing_m = plan.design.model.object.slice_spacing_m
    return Problem(model, scan, plan.partition, plan.source.optics, spacing_m, ranks), probe_scale


def _on_host(tensor: torch.Tensor | None) -> np.ndarray | None:
    return None if tensor is None else tensor.to("cpu", copy=True).numpy()


def result_of(model: Model, plan: Plan, scan: Scan) -> Reconstruction:
    """A copy on the host. An unknown that was given and never refined stays as it came."""
    probe, transmission = model.probe.waves().cpu(), model.object.transmission().cpu()
    flux = None if model.log_flux is None else model.log_flux.exp().cpu().numpy()
    background, refines = _on_host(model.background), plan.design.refines
    # The frames fix only the product of flux, probe and object. So the mean flux is 1, and the probe has
    # the counts of the mean frame.
    gain = 1.0
    if flux is not None and (refines("probe") or refines("object")):
        gain = math.sqrt(flux[plan.partition.training].mean())
        flux = flux / gain**2
    scale = gain if refines("probe") else 1.0
    if refines("probe") and refines("object"):
        signal = (scan.mean_frame - (0 if background is None else torch.from_numpy(background))).clamp(min=0)
        seen = power(plan.source.optics.at_detector(model.probe.value.cpu())) * scan.good
        scale = math.sqrt(signal.sum() / seen.sum()) or 1.0
    if refines("probe") or plan.given_probe is None:
        probe = orthogonal_modes(probe)
    source, positions_m = plan.source, plan.source.input_positions_m.copy()
    rows, is_used = source.input_indices(np.arange(len(model.recorded_m))), np.zeros(len(positions_m), bool)
    positions_m[rows], is_used[np.delete(rows, scan.empty)] = model.positions_m, True
    if flux is not None:
        flux, own_flux = np.ones(len(positions_m), flux.dtype), flux
        flux[rows] = own_flux
    return Reconstruction(
        (transmission * (gain / scale) ** (1 / len(transmission))).numpy(),
        model.object.phase_rad().to("cpu", copy=True).numpy(),
        isinstance(model.object, PotentialObject),
        (probe * scale).numpy(),
        positions_m,
        model.canvas.pixel_m,
        model.canvas.origin_m,
        flux,
        None if background is None else _turned(source.as_centred(background), source, np.fft.ifftshift),
        None if model.moves_px is None else source.input_positions_m,
        None if is_used.all() else is_used,
        plan.source.optics.known_wavelength_m,
        plan.source.optics.radiation,
        "far" if source.optics.near_distance_m is None else "near",
    )

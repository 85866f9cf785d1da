"""The model that a run starts from, and the result that it ends as."""

import math

import numpy as np
import torch

from ptyrecon.data.scan import Scan
from ptyrecon.model.first_probe import first_probe
from ptyrecon.model.model import Model
from ptyrecon.model.objects import PotentialObject
from ptyrecon.physics.optics import orthogonal_modes, power
from ptyrecon.report.region import scanned_region
from ptyrecon.report.result import Result
from ptyrecon.train.plan import Plan

# An earlier probe keeps its own scale unless this scan's dose differs by more than this factor.
MAX_SAME_DOSE_RATIO = 1.25


def _transmitted_share(start: Result) -> float:
    scanned = scanned_region(start.positions_px, start.transmission.shape[1:], 1, margin_px=1)
    return float((abs(start.transmission[:, scanned]) ** 2).prod(0).mean())


def first_model(plan: Plan, scan: Scan, device: torch.device) -> tuple[Model, float | None]:
    """The model, and the factor by which a given probe was scaled to the counts."""
    design, source, start = plan.design, plan.source, plan.start
    spectrum, scale = first_probe(
        design.model.probe, plan.given_probe, source.optics, scan.mean_frame, scan.good
    )
    if start is not None:
        scale /= math.sqrt(_transmitted_share(start))
        scale = 1.0 if 1 / MAX_SAME_DOSE_RATIO < scale**2 < MAX_SAME_DOSE_RATIO else scale
    dtype = torch.complex64 if design.precision == "float32" else torch.complex128
    slices = design.model.object.slices
    model = Model(
        plan.object_kind, slices, source.canvas, (spectrum * scale).to(device, dtype), source.positions_m
    )
    if start is not None:
        log_amplitude = np.log(abs(start.transmission.astype(complex)).clip(min=1e-12))
        model.start_from(torch.from_numpy(log_amplitude + 1j * start.phase_rad))
    return model, None if plan.given_probe is None else scale


def result_of(model: Model, plan: Plan, scan: Scan) -> Result:
    """A copy on the host. An unknown that was given and never refined stays as it came."""
    probe, transmission = model.probe.waves().cpu(), model.object.transmission().cpu()
    scale = 1.0
    if plan.refines("probe") and plan.refines("object"):
        # The frames fix only the product of the two, so give the probe the mean frame's counts.
        scale = math.sqrt(scan.mean_frame.sum() / (power(model.probe.value).cpu() * scan.good).sum())
    if plan.refines("probe") or plan.given_probe is None:
        probe = orthogonal_modes(probe)
    return Result(
        (transmission / scale ** (1 / len(transmission))).numpy(),
        model.object.phase_rad().to("cpu", copy=True).numpy(),
        isinstance(model.object, PotentialObject),
        (probe * scale).numpy(),
        model.positions_m,
        model.canvas.pixel_m,
        model.canvas.origin_m,
    )

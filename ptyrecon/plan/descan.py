"""`data.descan`: a beam that drifts steadily over the detector is either modelled or warned of.

Such a drift fits the frames as well as a bowl in the object's phase does, so no fit can decide between them.
A specimen for electrons is taken to have no bowl. One for photons may really be a lens.
The drift that is measured here only starts the fit; `analysis/bowl.py` settles it on the fitted object.
"""

from dataclasses import replace

import numpy as np

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.drift.measure import (
    Drift,
    measure_drift,
    measure_wander,
    refined_by_mass,
    steadied,
)
from ptyrecon.data.drift.planes import linear_part, span_px
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import RunWarning
from ptyrecon.model.corrections import KINDS

# A specimen's own structure can pass for this much drift, in a scan of one window's width.
MIN_CORRECTED_PX = 0.12
MIN_WARNED_PX = 0.25
# A smooth particle that fills much of the scan can look like a likely drift, but not like a certain one.
LIKELY_CHANCE = 1e-5
CERTAIN_CHANCE = 1e-9


def check_descan(design: DesignValues, source: ScanSource) -> None:
    if design.descan is True:
        KINDS["beam_shift"].check(source, "data.descan")


def wants_descan(design: DesignValues, source: ScanSource) -> bool:
    if source.optics.microscope:
        return False
    if design.descan != "auto":
        return design.descan
    return source.optics.radiation == "electron" and source.optics.near_distance_m is None


def _earlier_shifts_px(source: ScanSource, start: Reconstruction | None) -> np.ndarray:
    """(frames, 2). Damaged ones count as none here, and are refused when the model takes them over."""
    stored = start.corrections.get("beam_shift_px") if start else None
    if stored is None or stored.shape != source.input_positions_m.shape or not np.isfinite(stored).all():
        return np.zeros_like(source.positions_m)
    return stored[source.input_indices(np.arange(source.frames.num_frames))].astype(float)


def _bowl_rad(shifts_px: np.ndarray, source: ScanSource) -> float:
    """The depth of the bowl that a drift leaves in the phase. A pixel of shift is a slope of 2π a window."""
    offsets_px = (source.positions_m - source.positions_m.mean(0)) / source.optics.pixel_m
    return float(np.ptp(np.pi * (shifts_px * offsets_px / source.optics.padded_shape).sum(1)))


def _drift_warning(shifts_px: np.ndarray, source: ScanSource) -> RunWarning:
    size_px = span_px(shifts_px)
    return RunWarning(
        "beam_drift",
        f"The beam drifts by {size_px:.2g} pixels over the detector from edge to edge of the scan. "
        f"That spoils the fit or bends the phase, here by {_bowl_rad(shifts_px, source):.2g} rad. "
        "Unless the specimen itself acts as a lens, start a new run with data.descan: true.",
        size_px,
    )


def _is_likely(drift: Drift, design: DesignValues) -> bool:
    # Of a beam that is said to wander, the scatter about its drift is no reason for doubt.
    return drift.chance < LIKELY_CHANCE or design.refines("beam_shift")


def _is_worth_correcting(drift: Drift, design: DesignValues, source: ScanSource) -> bool:
    is_believed = _is_likely(drift, design) if design.descan is True else drift.chance < CERTAIN_CHANCE
    # The same drift makes a deeper bowl in a wider scan, whose structure also averages out better.
    windows = (np.ptp(source.positions_m, axis=0) / source.optics.pixel_m / source.optics.padded_shape).max()
    return is_believed and span_px(drift.shifts_px) >= MIN_CORRECTED_PX / max(1, windows)


def _is_worth_a_warning(drift: Drift, design: DesignValues, source: ScanSource) -> bool:
    is_declared_a_lens = design.descan is False and source.optics.radiation == "photon"
    is_fitted = design.refines("beam_shift") and not design.refines("probe")  # a known probe tells it
    if is_declared_a_lens or is_fitted:
        return False
    return _is_likely(drift, design) and span_px(drift.shifts_px) >= MIN_WARNED_PX


def with_drift_handled(
    scan: Scan,
    source: ScanSource,
    ranks: Ranks,
    *,
    training: np.ndarray,
    design: DesignValues,
    corrects: bool,
    start: Reconstruction | None = None,
) -> tuple[Scan, float]:
    """On all ranks together. The scan with its shifts or a warning, and the drift that is modelled."""
    if source.optics.near_distance_m is not None or source.optics.microscope:
        return scan, 0.0
    shifts_px = _earlier_shifts_px(source, start)
    needs_wander = design.refines("beam_shift") and not shifts_px.any()
    drift = measure_drift(scan, source.positions_m, training, ranks, explained_px=shifts_px)
    if corrects and _is_worth_correcting(drift, design, source):
        drift_px = refined_by_mass(drift.shifts_px, scan, source.positions_m, training, ranks, shifts_px)
        scan = replace(scan, descan_px=drift_px)
        shifts_px = shifts_px + drift_px
    elif _is_worth_a_warning(drift, design, source):
        scan = replace(scan, warnings=(*scan.warnings, _drift_warning(drift.shifts_px, source)))
    descan_px = span_px(linear_part(shifts_px, source.positions_m, training))
    if needs_wander:
        wander_px = measure_wander(scan, training, ranks, explained_px=shifts_px)
        scan = replace(scan, wander_px=wander_px)
        shifts_px = shifts_px + wander_px
    if shifts_px.any():
        scan = steadied(scan, shifts_px, training, ranks)
    return scan, descan_px

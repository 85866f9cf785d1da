"""What the probe, the object and the positions say is wrong. docs/warnings.md lists the warnings."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import fft, ndimage

from ptyrecon.analysis.diagnostics.settings import Settings, cures
from ptyrecon.analysis.diagnostics.twin import sign_evidence
from ptyrecon.analysis.refinement import MIN_DOUBTFUL_STRAIN, affine_fit, strain_of
from ptyrecon.analysis.region import mean_step, scanned_region
from ptyrecon.design.units import format_length
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import RunWarning

ENCLOSED_POWER = 0.8
MIN_OVERLAP = 0.3
RIM_SHARE = 1 / 16
MAX_RIM_POWER = 0.08
MAX_DRIFT_OF_WINDOW = 0.15
MIN_COUNTS_RATIO = 0.7
MIN_RASTER_COHERENCE = 0.5
MAX_GRID_PROMINENCE = 40.0
MIN_GRID_RMS = 0.01
MAX_WRAPPED_SHARE = 1e-3
MAX_STRAIN = 0.08
MIN_FAR_MOVE_PX = 3.0
MAX_SIDE_PX = 1024
CLEAR_TWIN_EVIDENCE = -2.5
# These can make up for a strain, so with them a good fit does not bear one out.
LOOSEN_THE_SCALE = ("probe_basis", "blur_px")


def _shares(result: Reconstruction) -> np.ndarray:
    """(y, x): of the strongest mode's power."""
    intensity = abs(result.probe[0].astype(complex)) ** 2
    return intensity / (intensity.sum() + 1e-300)


def _offsets(shares: np.ndarray) -> np.ndarray:
    """(2,): the probe's centre, in shares of its window. It is an angle, as the window is periodic."""
    means = [
        shares.sum(1 - axis) @ np.exp(2j * np.pi * (np.arange(size) - size // 2) / size)
        for axis, size in enumerate(shares.shape)
    ]
    return np.angle(means) / (2 * np.pi) * (np.abs(means) > 0.3)


def rim_power(result: Reconstruction) -> float:
    """The share of the centred probe's power that lies at the rim of its window."""
    shares = _shares(result)
    shape = np.array(shares.shape)
    centred = np.roll(shares, np.rint(-_offsets(shares) * shape).astype(int).tolist(), (0, 1))
    rim_y, rim_x = np.ceil(shape * RIM_SHARE).astype(int)
    return 1 - float(centred[rim_y:-rim_y, rim_x:-rim_x].sum())


def overlap_of(result: Reconstruction) -> float:
    """Of neighbouring frames, as a share of the probe's width."""
    strongest_first = np.sort(_shares(result), axis=None)[::-1]
    diameter_px = 2 * math.sqrt((1 + np.searchsorted(strongest_first.cumsum(), ENCLOSED_POWER)) / math.pi)
    return 1 - mean_step(result.positions_px) / diameter_px


def diagnose_overlap(result: Reconstruction, settings: Settings) -> Iterator[RunWarning]:
    """The probe of a failed fit says little of the beam's width."""
    if len(result.positions_px) > 3 and (overlap := overlap_of(result)) < MIN_OVERLAP:
        yield RunWarning(
            "low_overlap",
            f"Neighbouring frames overlap by only {max(overlap, 0):.0%} of the probe's width."
            + cures(
                (settings.has_stride, "remove data.stride"),
                (not settings.has_stride, "scan in smaller steps"),
                (not settings.holds_probe, "hold a known probe with train_conf.refine: [object]"),
            ),
            overlap,
        )


def diagnose_probe(result: Reconstruction, counts_ratio: float, settings: Settings) -> Iterator[RunWarning]:
    if counts_ratio < MIN_COUNTS_RATIO:
        yield RunWarning(
            "probe_faded",
            f"The model gives only {counts_ratio:.0%} of the measured counts, so the probe has faded."
            + cures(
                (not settings.is_poisson, "at a low dose set train_conf.noise: poisson"),
                (not settings.holds_probe, "lower train_conf.lr.probe"),
            ),
            counts_ratio,
        )
    if result.propagation == "near":  # the beam fills the window
        return
    if (drift := float(abs(_offsets(_shares(result))).max())) > MAX_DRIFT_OF_WINDOW:
        yield RunWarning(
            "probe_drifted",
            f"The probe lies {drift:.0%} of its window off the centre."
            + cures(
                (not settings.finds_defocus, "start from model.probe.defocus: auto, in place of any file"),
                (not settings.holds_probe, "lower train_conf.lr.probe"),
            ),
            drift,
        )
    if (at_rim := rim_power(result)) > MAX_RIM_POWER:
        yield RunWarning(
            "probe_overflows",
            f"{at_rim:.0%} of the probe's power is at the rim of its window."
            + cures(
                (settings.is_binned, "lower data.bin"),
                (not settings.finds_defocus, "check model.probe.defocus"),
                (True, "raise model.detector.oversample"),
            ),
            at_rim,
        )


def _middle(result: Reconstruction) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[slice, ...]]:
    """In the scan's middle: the projected transmission, where it is well lit, the positions, and the box."""
    top, left = np.maximum(0, result.positions_px.mean(0) - MAX_SIDE_PX // 2).astype(int)
    box = np.s_[:, top : top + MAX_SIDE_PX, left : left + MAX_SIDE_PX]
    wave = result.transmission[box].prod(0).astype(complex)
    positions_px = result.positions_px - (top, left)
    return wave, scanned_region(positions_px, wave.shape, 0.9, margin_px=1), positions_px, box


def _grid(result: Reconstruction, settings: Settings) -> Iterator[RunWarning]:
    wave, inside, positions_px, _ = _middle(result)
    corners = np.rint(positions_px).astype(int)
    visits = np.zeros(wave.shape)
    np.add.at(visits, tuple(corners[((corners >= 0) & (corners < wave.shape)).all(1)].T), 1)
    frequency = np.hypot(*np.meshgrid(*map(fft.fftfreq, wave.shape), indexing="ij"))
    is_fine = frequency > 0.5 / max(mean_step(positions_px), 1)
    is_raster = (abs(fft.fft2(visits)) > MIN_RASTER_COHERENCE * visits.sum()) & is_fine
    if not is_raster.any() or len(corners) < 16:
        return
    window = ndimage.gaussian_filter(inside.astype(float), 2)
    level = ndimage.gaussian_filter(wave, 2 * mean_step(positions_px))
    detail = wave * level.conj() / (abs(level) ** 2 + 1e-12) - 1
    power = abs(fft.fft2(detail * window) / window.sum()) ** 2
    peak = np.unravel_index(np.where(is_raster, power, 0).argmax(), power.shape)
    reach = math.ceil(4 * max(wave.shape) / math.sqrt(inside.sum()))
    around = np.roll(power, (reach - peak[0], reach - peak[1]), (0, 1))[: 2 * reach + 1, : 2 * reach + 1]
    prominence = power[peak] / (np.mean(around, where=around <= np.percentile(around, 80)) + 1e-300)
    # A crystal has peaks at nearby periods too, and as strong.
    is_strongest = power[peak] > np.max(
        power,
        where=~ndimage.maximum_filter(is_raster, reach, mode="wrap") & (frequency > 0.45 * frequency[peak]),
        initial=0,
    )
    if prominence > MAX_GRID_PROMINENCE and math.sqrt(power[peak]) > MIN_GRID_RMS and is_strongest:
        period = format_length(max(result.pixel_m) / frequency[peak], 3)
        yield RunWarning(
            "scan_grid",
            f"The object has a grid of period {period}, which is the scan's, {prominence:.0f} times above "
            "its surroundings. On a regular raster the probe can hide such a grid."
            + cures(
                (not settings.finds_defocus, "start from a better probe with model.probe.defocus: auto"),
                (not settings.is_regularized, "add train_conf.regularize: {tv: true}"),
                (True, "scan irregularly"),
            ),
            prominence,
        )


def _jumping_share(phase_rad: np.ndarray, inside: np.ndarray) -> float:
    """Of the pixels inside, where any of the (slices, y, x) phase changes by more than π to the next."""
    jumps = [abs(np.diff(phase_rad, axis=axis, append=0)) > np.pi for axis in (1, 2)]
    return float(np.any(jumps, (0, 1))[inside].mean())


def _wraps(result: Reconstruction) -> Iterator[RunWarning]:
    wave, inside, _, box = _middle(result)
    if not inside.any():
        return
    if result.is_unwrapped:
        share = _jumping_share(result.phase_rad[box], inside)
        cure = "Add slices, so that each holds less phase."
    else:
        y, x = np.indices(wave.shape)
        ramp = [np.angle((np.roll(wave, -1, axis) * wave.conj())[inside].sum()) for axis in (0, 1)]
        share = min(
            _jumping_share(np.angle(level * level[inside].sum().conj())[None], inside)
            for level in (wave, wave * np.exp(-1j * (ramp[0] * y + ramp[1] * x)))
        )
        cure = (
            "Set model.object.kind: potential, which does not wrap; for a thick specimen add slices."
            if result.radiation == "electron"
            else "The transmission is right all the same, and projected_phase is unwrapped."
        )
    if share > MAX_WRAPPED_SHARE:
        yield RunWarning(
            "phase_wraps",
            f"The phase jumps by 2π at {share:.1%} of the pixels, so dense features may look like holes. "
            + cure,
            share,
        )


def diagnose_moves(result: Reconstruction, fits_well: bool) -> Iterator[RunWarning]:
    """A good fit bears out any moves but a change of scale."""
    if result.recorded_positions_m is None:
        return
    matrix, rest_m = affine_fit(result.recorded_positions_m[result.used], result.positions_m[result.used])
    strain = float(abs(matrix - np.eye(2)).max())
    step_px = mean_step(result.positions_px)
    far_px = float(np.percentile(np.hypot(*(rest_m / result.pixel_m).T), 98))
    is_rescaled = abs(math.sqrt(abs(np.linalg.det(matrix))) - 1) > MAX_STRAIN
    has_moved = strain > MAX_STRAIN or far_px > max(step_px, MIN_FAR_MOVE_PX)
    if is_rescaled or (has_moved and not fits_well):
        yield RunWarning(
            "positions_moved_far",
            f"Refinement strained the scan by {strain:.0%}, and moved single frames by a further "
            f"{far_px:.1f} pixels, at steps of {step_px:.1f}. "
            "Check geometry.scan_step, geometry.scan_rotation, the distance and data.position_axes.",
            max(strain / MAX_STRAIN, far_px / max(step_px, MIN_FAR_MOVE_PX)),
        )


def diagnose_scale(result: Reconstruction) -> Iterator[RunWarning]:
    optics = "camera length" if result.radiation == "electron" else "distance"
    scale = float(np.ravel(result.corrections.get("pixel_scale", 1.0))[0]) - 1
    if abs(scale) > MIN_DOUBTFUL_STRAIN:
        yield RunWarning(
            "pixel_rescaled",
            f"The pixel was changed by {scale:+.1%}, which a wrong {optics} would explain. "
            "Lengths in the image now rest on the scan's steps. "
            "If those are the less sure, refine positions in place of pixel_size.",
            abs(scale),
        )
    strain = strain_of(result)
    if strain is None or not strain.is_doubtful:
        return
    size = abs(strain.scale) + strain.distortion
    if strain.is_even:
        yield RunWarning(
            "scale_in_doubt",
            f"Refinement stretched the scan by {strain.scale:+.1%}, alike along both axes, so lengths are in "
            f"doubt by as much. A wrong {optics} would explain that, and the motors only if both err alike."
            + cures((not scale, "to trust the steps, add pixel_size to train_conf.refine")),
            size,
        )
        return
    is_loosely_held = any(name in result.corrections for name in LOOSEN_THE_SCALE)
    yield RunWarning(
        "scale_in_doubt" if is_loosely_held else "scan_distorted",
        f"Refinement stretched the scan by {strain.scale + strain.distortion:+.1%} in one direction and by "
        f"{strain.scale - strain.distortion:+.1%} across it, so the scan's scale is in doubt. The motors or "
        f"a drift would explain that, and a wrong {optics} would not. Lengths now rest on the {optics}.",
        size,
    )


def diagnose_twin(result: Reconstruction) -> Iterator[RunWarning]:
    """Only for a good fit."""
    if result.propagation == "near" or len(result.transmission) > 1:
        return
    *_, box = _middle(result)
    top_left_m = np.add(result.origin_m, np.multiply([box[1].start, box[2].start], result.pixel_m))
    middle = replace(
        result,
        transmission=result.transmission[box],
        phase_rad=result.phase_rad[box],
        origin_m=tuple(top_left_m),
    )
    if (evidence := sign_evidence(middle)) < CLEAR_TWIN_EVIDENCE:
        yield RunWarning(
            "like_twin",
            f"The phase has the sign that matter would not give it (evidence {-evidence:.1f}, of 1 needed). "
            f"The image may be the twin, {'' if result.is_fourier else 'turned by 180° and '}inverted. "
            "If so, negate the defocus and both of data.position_axes.",
            -evidence,
        )


def diagnose_object(result: Reconstruction, settings: Settings) -> Iterator[RunWarning]:
    yield from _grid(result, settings)
    yield from _wraps(result)

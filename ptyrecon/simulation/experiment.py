"""A scan that is computed instead of read. A rank simulates only its own frames."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from ptyrecon.crystals.slab import Slab
from ptyrecon.data.cleaning import Cleaning
from ptyrecon.data.geometry import derive_optics, with_colours
from ptyrecon.data.given_probe import given_probe
from ptyrecon.data.given_spread import given_spread
from ptyrecon.data.opening import check_frames, open_truth
from ptyrecon.data.positions import raster, rotated
from ptyrecon.data.source import ScanSource
from ptyrecon.design.model_keys import MAX_SLICES, DetectorModel
from ptyrecon.design.schema import DesignValues, Geometry
from ptyrecon.design.simulate_keys import MAX_COUNTS_PER_FRAME, Simulate
from ptyrecon.io.truth import Truth
from ptyrecon.messages import InputError
from ptyrecon.physics.aberrations import pupil_factor
from ptyrecon.physics.canvas import Canvas, canvas_around, canvas_for
from ptyrecon.physics.optics import Optics, frequencies_per_m
from ptyrecon.physics.randomness import Stream, generator
from ptyrecon.simulation.faults import Exposures, exposures_for, pupil_shapes
from ptyrecon.simulation.frames import Multislice, SimulatedFrames, behind_beamstop
from ptyrecon.simulation.light import through_pinhole, true_colours, true_geometry
from ptyrecon.simulation.microscope import open_microscope
from ptyrecon.simulation.specimens import balls, grains, star

# Each further probe mode has this share of the power of the one before.
MODE_POWER_RATIO = 0.2
DEFAULT_COUNTS_PER_FRAME = 1e6
BALL_OVER_SCAN = 0.6  # in width
# A crystal is simulated on pixels this much finer than the reconstruction's, and in thin slices.
OVERSAMPLING = 2
MAX_SLICE_M = 1.05e-10
# Of the highest frequency: products of two such bands do not alias into them.
BAND_LIMIT = 2 / 3


def _angles_rad(optics: Optics) -> list[np.ndarray]:
    wavelength_m = optics.wavelength_m("simulate.probe.semiangle")
    axes = [
        wavelength_m * np.fft.fftfreq(*axis) for axis in zip(optics.window, optics.beam_pixel_m, strict=True)
    ]
    return list(np.meshgrid(*axes, indexing="ij"))


def _propagator(optics: Optics, distance_m: float) -> np.ndarray:
    return np.exp(
        -1j * np.pi * distance_m * np.hypot(*_angles_rad(optics)) ** 2 / optics.wavelength_m("simulate")
    )


def _pupil_point(settings: Simulate, optics: Optics) -> np.ndarray:
    """(y, x): each frequency as x + iy, in units of the pupil's radius."""
    along_y, along_x = _angles_rad(optics)
    assert settings.probe.semiangle_rad
    return (along_x + 1j * along_y) / settings.probe.semiangle_rad


def _probe_spectrum(settings: Simulate, optics: Optics, counts: float) -> np.ndarray:
    """(modes, y, x), of a centred probe. The modes are optical vortices of charge 0, 1, -1, 2 and so on."""
    along_y, along_x = _angles_rad(optics)
    pupil_point = _pupil_point(settings, optics)
    if (
        np.count_nonzero(abs(pupil_point) <= 1) < 5
        or min(abs(pupil_point[0]).max(), abs(pupil_point[:, 0]).max()) < 1
    ):
        raise InputError(
            f"the beam must span several pixels and fit the detector, which reaches "
            f"{1e3 * min(along_y.max(), along_x.max()):.3g} mrad.",
            "simulate.probe.semiangle",
        )
    lens = pupil_factor(
        *frequencies_per_m(optics.window, optics.beam_pixel_m),
        optics.wavelength_m("simulate.probe"),
        settings.probe.defocus_yx_m,
        settings.probe.beyond_defocus,
    )
    pupil = (abs(pupil_point) <= 1) * lens.numpy()
    modes = []
    for mode in range(settings.probe.modes):
        spectrum = pupil * (pupil_point if mode % 2 else pupil_point.conj()) ** ((mode + 1) // 2)
        modes.append(spectrum / np.linalg.norm(spectrum) * math.sqrt(MODE_POWER_RATIO**mode))
    probe = np.fft.fftshift(np.fft.ifft2(modes), (1, 2))
    return np.fft.fft2(probe, norm="ortho") * math.sqrt(counts) / np.linalg.norm(probe)


def _pattern_truth(
    design: DesignValues, settings: Simulate, optics: Optics, canvas: Canvas, positions_m: np.ndarray
) -> Truth:
    # A truth has square pixels. A surface shows no finer detail than the long side of its own.
    pixel_m = min(canvas.pixel_m) if optics.incidence_rad is None else max(canvas.pixel_m)
    height, width = (
        round(size * side_m / pixel_m) for size, side_m in zip(canvas.shape, canvas.pixel_m, strict=True)
    )
    random = generator(design.seed, Stream.SPECIMEN)
    matter = np.stack([grains((height, width), random) for _ in range(settings.object.slices)])
    if settings.object.pattern == "star":
        matter[0] = star((height, width), max(1, np.ptp(positions_m, axis=0).min() / pixel_m / 2))
    if settings.object.pattern == "balls":
        assert design.geometry.scan_step_m
        # Not from the positions, whose jitter differs from angle to angle.
        radius_m = BALL_OVER_SCAN * np.multiply(settings.scan_shape, design.geometry.scan_step_m).min() / 2
        matter[0] = balls((height, width), radius_m / pixel_m, settings.object.rotation_rad or 0.0)
    sign = 1 if optics.radiation == "electron" else -1
    return Truth(sign * settings.object.phase_rad * matter, positions_m, pixel_m, np.array(canvas.origin_m))


def _states(settings: Simulate, seed: int, layers: list[np.ndarray]) -> list[list[np.ndarray]]:
    """A flickering specimen has two, in which its first layer gains and loses the phase of some grains."""
    if not settings.object.flicker_rad:
        return [layers]
    pattern = grains(layers[0].shape, generator(seed, Stream.FLICKER))
    phase_rad = settings.object.flicker_rad * (pattern - pattern.mean()) / pattern.std()
    return [[layers[0] * np.exp(sign * 1j * phase_rad), *layers[1:]] for sign in (1, -1)]


def _through_pattern(
    settings: Simulate,
    seed: int,
    optics: Optics,
    canvas: Canvas,
    truth: Truth,
    counts: float,
    strength: float,
) -> Multislice:
    scale = np.array(canvas.pixel_m) / truth.pixel_m
    offset_px = (canvas.origin_m - truth.origin_m) / truth.pixel_m
    phases = (
        ndimage.affine_transform(layer, scale, offset_px, canvas.shape, mode="nearest")
        for layer in truth.phase_rad
    )
    dimming = settings.object.absorption / settings.object.phase_rad
    layers = [(1 - dimming * abs(phase)) ** strength * np.exp(1j * strength * phase) for phase in phases]
    return Multislice(
        optics,
        canvas,
        _probe_spectrum(settings, optics, counts),
        pupil_shapes(_pupil_point(settings, optics)),
        _states(settings, seed, layers),
        _propagator(optics, settings.object.slice_spacing_m),
        settings.object.slice_spacing_m,
    )


def _through_crystal(
    settings: Simulate,
    seed: int,
    slab: Slab,
    optics: Optics,
    positions_m: np.ndarray,
    slices: int,
    counts: float,
) -> Multislice:
    """In single precision, since this takes far longer than a pattern."""
    _probe_spectrum(settings, optics, counts)  # refuses a beam that misses the detector
    height, width = optics.padded_shape
    height_m, width_m = optics.pixel_m
    fine = replace(
        optics,
        frame_shape=(OVERSAMPLING * height, OVERSAMPLING * width),
        pad_px=(0, 0),
        pixel_m=(height_m / OVERSAMPLING, width_m / OVERSAMPLING),
    )
    canvas = canvas_for(positions_m, fine, slices, "geometry.scan_step")
    limit_per_m = 0.5 / max(fine.pixel_m)
    phases, order = slab.phase_rad(canvas, limit_per_m, slices)
    layers = np.exp(1j * phases.astype(np.float32))
    is_passed = np.hypot(*_angles_rad(fine)) < BAND_LIMIT * limit_per_m * fine.wavelength_m("simulate")
    gap_m = (settings.object.thickness_m or 0.0) / slices
    propagator = _propagator(fine, gap_m) * is_passed
    spectrum = _probe_spectrum(settings, fine, counts)
    return Multislice(
        fine,
        canvas,
        spectrum.astype(np.complex64),
        pupil_shapes(_pupil_point(settings, fine)),
        _states(settings, seed, [layers[index] for index in order]),
        propagator.astype(np.complex64),
        gap_m,
    )


def _counts_per_frame(settings: Simulate, step_m: tuple[float, float]) -> float:
    counts = (
        settings.counts_per_frame
        or (settings.dose_per_m2 or 0) * math.prod(step_m)
        or DEFAULT_COUNTS_PER_FRAME
    )
    if counts > MAX_COUNTS_PER_FRAME:
        raise InputError(
            f"that is {counts:.3g} counts a frame; the limit is {MAX_COUNTS_PER_FRAME:g}. Check its unit.",
            "simulate.dose",
        )
    return counts


def _true_optics(settings: Simulate, geometry: Geometry) -> Optics:
    stated = derive_optics(geometry, settings.frame_shape)
    height_m, width_m = (settings.pixel_scale * side_m for side_m in stated.pixel_m)
    sampling = DetectorModel(pad=settings.detector.pad, oversample=settings.detector.oversample)
    return replace(stated, pixel_m=(height_m, width_m), colours=true_colours(geometry, stated)).modelled_as(
        sampling
    )


def _in_colour(optics: Optics, ratio: float) -> Optics:
    """On the grid whose far field is the detector's."""
    height_m, width_m = (ratio * side_m for side_m in optics.pixel_m)
    return replace(
        optics, pixel_m=(height_m, width_m), known_wavelength_m=ratio * optics.wavelength_m("simulate")
    )


def _experiment(
    design: DesignValues, settings: Simulate, optics: Optics, exposures: Exposures, counts: float
) -> tuple[list[Multislice], Truth]:
    """One for each colour."""
    positions_m = exposures.positions_m
    visited_m = exposures.paths_m.reshape(-1, 2)
    slices = max(settings.object.slices, design.model.object.slices)
    canvas = canvas_for(visited_m, optics, slices, "geometry.scan_step")
    colours = optics.colours
    if not settings.crystal:
        truth = _pattern_truth(design, settings, optics, canvas, positions_m)
        experiments = []
        for ratio, weight, strength in zip(colours.ratios, colours.weights, colours.strengths, strict=True):
            own = _in_colour(optics, ratio)
            canvas = canvas_around(visited_m, own)
            experiment = _through_pattern(
                settings, design.seed, own, canvas, truth, weight * counts, strength
            )
            if len(colours) > 1 or optics.incidence_rad is not None:
                experiment = replace(experiment, spectrum=through_pinhole(experiment.spectrum, ratio))
            experiments.append(experiment)
        return experiments, truth
    if len(colours) > 1 or optics.incidence_rad is not None:
        raise InputError(
            "a crystal is simulated in one colour, and in transmission. Remove one.", "simulate.crystal"
        )
    thickness_m = settings.object.thickness_m or 0.0
    slab = Slab(Path(settings.crystal), thickness_m, optics, "simulate.crystal")
    thin_slices = max(math.ceil(thickness_m / MAX_SLICE_M), 2 * design.model.object.slices)
    thin_slices = settings.object.slices if settings.object.slices > 1 else min(thin_slices, 2 * MAX_SLICES)
    experiment = _through_crystal(settings, design.seed, slab, optics, visited_m, thin_slices, counts)
    return [experiment], slab.truth(canvas, positions_m, design.model.object.slices)


def open_simulated(design: DesignValues, settings: Simulate) -> ScanSource:
    geometry = design.geometry
    if geometry.scan_step_m is None:
        raise InputError("a simulation needs the distance between positions. Add it.", "geometry.scan_step")
    if geometry.propagation == "near":
        raise InputError("the near field cannot be simulated. Remove this key.", "geometry.propagation")
    check_frames("the simulated scan", (*settings.scan_shape, *settings.frame_shape), "simulate")
    if geometry.propagation == "fourier":
        return open_microscope(design, settings, geometry.scan_step_m)
    stated = derive_optics(geometry, settings.frame_shape)
    grid_m = raster(settings.scan_shape, geometry.scan_step_m)
    jitter = generator(design.seed, Stream.JITTER).uniform(-1, 1, grid_m.shape) * settings.scan_jitter
    positions_m = rotated(grid_m + jitter * geometry.scan_step_m, geometry.scan_rotation_rad)
    as_it_is = true_geometry(geometry, settings)
    exposures = exposures_for(settings, design.seed, positions_m, as_it_is.fly_duty)
    counts = _counts_per_frame(settings, geometry.scan_step_m)
    colours, truth = _experiment(design, settings, _true_optics(settings, as_it_is), exposures, counts)
    detector = settings.detector
    frames = SimulatedFrames(design.seed, colours, exposures, detector, settings.frame_shape)
    optics = with_colours(stated.modelled_as(design.model.detector), geometry)
    canvas = canvas_for(positions_m, optics, design.model.object.slices, "geometry.scan_step")
    saturation = detector.saturation and float(int(detector.saturation))
    cleaning = replace(
        Cleaning.none(settings.frame_shape), saturation=saturation, read_noise=detector.read_noise
    )
    return ScanSource(
        frames,
        cleaning,
        geometry,
        optics,
        positions_m,
        canvas,
        good=~behind_beamstop(detector, settings.frame_shape) if detector.beamstop_px else None,
        probe=given_probe(design, cleaning, stated),
        point_spread=given_spread(design, None, 1),
        truth=open_truth(design, optics, canvas, positions_m) or truth,
    )

"""A scan that is computed instead of read. A rank simulates only its own frames."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from ptyrecon.data.canvas import Canvas, canvas_for
from ptyrecon.data.formats import StoredArray
from ptyrecon.data.geometry import Optics, derive_optics
from ptyrecon.data.positions import raster, rotated
from ptyrecon.data.randomness import Stream, generator
from ptyrecon.data.source import ScanSource, check_frames, read_probe
from ptyrecon.data.truth import Truth
from ptyrecon.design.schema import Design, Simulate
from ptyrecon.problems import InputError
from ptyrecon.simulation.specimens import grains, star

# Each further probe mode has this share of the power of the one before.
MODE_POWER_RATIO = 0.2


def _angles_rad(optics: Optics) -> list[np.ndarray]:
    wavelength_m = optics.wavelength_m("simulate.probe.semiangle")
    axes = [
        wavelength_m * np.fft.fftfreq(*axis) for axis in zip(optics.frame_shape, optics.pixel_m, strict=True)
    ]
    return list(np.meshgrid(*axes, indexing="ij"))


def _propagator(optics: Optics, distance_m: float) -> np.ndarray:
    return np.exp(
        -1j * np.pi * distance_m * np.hypot(*_angles_rad(optics)) ** 2 / optics.wavelength_m("simulate")
    )


def _probe(settings: Simulate, optics: Optics) -> np.ndarray:
    """(modes, y, x), centred. The modes are optical vortices of charge 0, 1, -1, 2 and so on."""
    along_y, along_x = _angles_rad(optics)
    pupil_point = (along_x + 1j * along_y) / settings.probe.semiangle_rad
    if (
        np.count_nonzero(abs(pupil_point) <= 1) < 5
        or min(abs(pupil_point[0]).max(), abs(pupil_point[:, 0]).max()) < 1
    ):
        raise InputError(
            f"the beam must span several pixels and fit the detector, which reaches "
            f"{1e3 * min(along_y.max(), along_x.max()):.3g} mrad.",
            "simulate.probe.semiangle",
        )
    pupil = (abs(pupil_point) <= 1) * _propagator(optics, -settings.probe.defocus_m)
    modes = []
    for mode in range(settings.probe.modes):
        spectrum = pupil * (pupil_point if mode % 2 else pupil_point.conj()) ** ((mode + 1) // 2)
        modes.append(spectrum / np.linalg.norm(spectrum) * math.sqrt(MODE_POWER_RATIO**mode))
    probe = np.fft.fftshift(np.fft.ifft2(modes), (1, 2))
    return probe * math.sqrt(settings.counts_per_frame) / np.linalg.norm(probe)


def _truth(
    design: Design, settings: Simulate, optics: Optics, canvas: Canvas, positions_m: np.ndarray
) -> Truth:
    pixel_m = min(canvas.pixel_m)  # a truth has square pixels
    height, width = (
        round(size * side_m / pixel_m) for size, side_m in zip(canvas.shape, canvas.pixel_m, strict=True)
    )
    random = generator(design.seed, Stream.SPECIMEN)
    matter = np.stack([grains((height, width), random) for _ in range(settings.object.slices)])
    if settings.object.pattern == "star":
        matter[0] = star((height, width), max(1, np.ptp(positions_m, axis=0).min() / pixel_m / 2))
    sign = 1 if optics.radiation == "electron" else -1
    return Truth(sign * settings.object.phase_rad * matter, positions_m, pixel_m, np.array(canvas.origin_m))


class SimulatedFrames(StoredArray):
    def __init__(self, seed: int, settings: Simulate, optics: Optics, canvas: Canvas, truth: Truth) -> None:
        roomy_type = np.min_scalar_type(int(2 * settings.counts_per_frame) + 1000)
        super().__init__("the simulated scan", (len(truth.positions_m), *optics.frame_shape), roomy_type)
        self._seed = seed
        self._spectrum = np.fft.fft2(_probe(settings, optics))  # (modes, y, x)
        self._propagator = _propagator(optics, settings.object.slice_spacing_m)  # (y, x)
        self._corners, self._shifts_px = canvas.locate(truth.positions_m)

        scale = np.array(canvas.pixel_m) / truth.pixel_m
        phase = np.stack(
            [
                ndimage.affine_transform(layer, scale, 0, canvas.shape, mode="nearest")
                for layer in truth.phase_rad
            ]
        )
        amplitude = 1 - settings.object.absorption * abs(phase) / settings.object.phase_rad
        self._transmission = amplitude * np.exp(1j * phase)  # (slices, object y, object x)

    def _expected_counts(self, frame: int) -> np.ndarray:
        (top, left), (height, width) = self._corners[frame], self.frame_shape
        spectrum = ndimage.fourier_shift(self._spectrum, (0, *self._shifts_px[frame]))
        for layer in self._transmission[:, top : top + height, left : left + width]:
            # Propagating once too often, after the last slice, changes no far-field intensity.
            spectrum = np.fft.fft2(np.fft.ifft2(spectrum) * layer) * self._propagator
        return np.fft.fftshift((abs(spectrum) ** 2).sum(0)) / (height * width)

    def read_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        for frame in indices.tolist():
            counts = generator(self._seed, Stream.SHOT_NOISE, frame).poisson(self._expected_counts(frame))
            yield counts.astype(self.dtype)[None]


def open_simulated(design: Design, settings: Simulate) -> ScanSource:
    geometry = design.geometry
    if geometry.scan_step_m is None:
        raise InputError("a simulation needs the distance between positions. Add it.", "geometry.scan_step")
    check_frames("the simulated scan", (*settings.scan_shape, *settings.frame_shape), "simulate")
    optics = derive_optics(geometry, settings.frame_shape)
    grid_m = raster(settings.scan_shape, geometry.scan_step_m)
    jitter = generator(design.seed, Stream.JITTER).uniform(-1, 1, grid_m.shape) * settings.scan_jitter
    positions_m = rotated(grid_m + jitter * geometry.scan_step_m, geometry.scan_rotation_rad)
    slices = max(settings.object.slices, design.model.object.slices)
    canvas = canvas_for(positions_m, optics, slices, "geometry.scan_step")
    truth = _truth(design, settings, optics, canvas, positions_m)
    frames = SimulatedFrames(design.seed, settings, optics, canvas, truth)
    probe = read_probe(design, settings.frame_shape)
    return ScanSource(frames, geometry, optics, positions_m, canvas, probe=probe, truth=truth)

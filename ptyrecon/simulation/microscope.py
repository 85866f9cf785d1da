"""The images of an LED-array microscope, made as light makes them: each LED sends a spherical wave."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy import fft

from ptyrecon.data.cleaning import Cleaning
from ptyrecon.data.geometry import derive_optics
from ptyrecon.data.leds import imaging_optics, spectrum_canvas
from ptyrecon.data.positions import raster, rotated
from ptyrecon.data.source import ScanSource
from ptyrecon.design.overrides import flattened
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.simulate_keys import Simulate
from ptyrecon.io.formats.base import Block, StoredArray
from ptyrecon.io.truth import Truth
from ptyrecon.messages import InputError
from ptyrecon.physics.aberrations import pupil_factor
from ptyrecon.physics.microscope import Microscope
from ptyrecon.physics.randomness import Stream, generator
from ptyrecon.simulation.frames import as_read
from ptyrecon.simulation.specimens import grains, star

DEFAULT_COUNTS_PER_PIXEL = 5000
MARGIN_RESOLUTIONS = 16  # of λ/NA beyond each edge. The light fades out over the outer half of that
PLANES_PER_DEPTH = 8  # between which the image of a tilted specimen is interpolated
MAX_SPECIMEN_PX = 2**27
OFFERED = {
    "scan_shape": True,
    "frame_shape": True,
    "counts_per_frame": True,
    "scan_jitter": True,
    "validation_fraction": True,
    "object": {"pattern", "phase_rad", "absorption", "tilt_rad"},
    "probe": {"defocus", "aberrations"},
    "detector": {"saturation", "read_noise"},
    "position_errors": {"random_m"},
}


class SimulatedImages(StoredArray):
    def __init__(self, seed: int, settings: Simulate, microscope: Microscope, leds_m: np.ndarray) -> None:
        """`leds_m` are the (LEDs, 2) true places."""
        shape = settings.frame_shape
        self._level = (settings.counts_per_frame or 0) / math.prod(shape) or DEFAULT_COUNTS_PER_PIXEL
        whole = np.min_scalar_type(int(8 * self._level) + 1000)
        dtype = np.dtype(np.float32) if settings.detector.read_noise else whole
        super().__init__("the simulated images", (len(leds_m), *shape), dtype)
        self._seed = seed
        self._settings = settings
        self._microscope = microscope
        self._leds_m = leds_m
        pixel_m = microscope.image_pixel_m[0]
        self._margin_px = math.ceil(MARGIN_RESOLUTIONS / (microscope.cutoff_per_m * pixel_m))
        self._padded = [fft.next_fast_len(side + 2 * self._margin_px) for side in shape]
        reach_per_m = abs(microscope.positions_per_m(leds_m)).max() + microscope.cutoff_per_m
        fineness = math.ceil(2 * reach_per_m * pixel_m)
        if math.prod(self._padded) * fineness**2 > MAX_SPECIMEN_PX or microscope.image_pixel_m[1] != pixel_m:
            raise InputError(
                f"images are simulated with square pixels, of a specimen of up to {MAX_SPECIMEN_PX} pixels. "
                "Check the units, or make them smaller.",
                "simulate.frame_shape",
            )
        # Along y and x, from the middle of the images.
        self._places_m = [
            (np.arange(fineness * padded) / fineness - self._margin_px - side // 2) * pixel_m
            for padded, side in zip(self._padded, shape, strict=True)
        ]
        fine_shape = (fineness * self._padded[0], fineness * self._padded[1])
        if settings.object.pattern == "star":
            matter = star(fine_shape, fineness * min(shape) * 0.45)
        else:
            matter = grains(fine_shape, generator(seed, Stream.SPECIMEN))
        phase_rad = (settings.object.phase_rad * matter[None]).astype(np.float32)
        self.truth = Truth(phase_rad, leds_m, pixel_m / fineness, np.full(2, -self._margin_px * pixel_m))

    def _specimen(self) -> np.ndarray:
        phase_rad = self.truth.phase_rad[0]
        dimming = self._settings.object.absorption / self._settings.object.phase_rad
        specimen = ((1 - dimming * phase_rad) * np.exp(1j * phase_rad)).astype(np.complex64)
        for axis, side in enumerate(specimen.shape):
            from_edge = np.minimum(np.arange(side), np.arange(side)[::-1]) * self._padded[axis] / side
            fading = np.sin(np.pi / 2 * (2 * from_edge / self._margin_px).clip(max=1)) ** 2
            specimen *= np.expand_dims(fading, 1 - axis)
        return specimen

    def _planes(self, k_y: np.ndarray, k_x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each plane of focus: the pupil at these frequencies, and its (y, x) share in the image."""
        microscope = self._microscope
        lens = self._settings.probe
        y_m, x_m = ((np.arange(side) - side // 2) * microscope.image_pixel_m[0] for side in self.frame_shape)
        tilt_y, tilt_x = np.tan(self._settings.object.tilt_rad or (0, 0))
        gap_m = microscope.depth_m / PLANES_PER_DEPTH
        gaps = np.add.outer(tilt_y * y_m, tilt_x * x_m) / gap_m
        is_passed = np.hypot(k_y[:, None], k_x) < microscope.cutoff_per_m
        for plane in range(math.floor(gaps.min()), math.ceil(gaps.max()) + 1):
            along_y, along_x = (each + plane * gap_m for each in lens.defocus_yx_m)
            frequencies = torch.from_numpy(k_y[:, None]), torch.from_numpy(k_x)
            factor = pupil_factor(
                *frequencies, microscope.wavelength_m, (along_y, along_x), lens.beyond_defocus
            )
            pupil = is_passed * factor.numpy().conj()
            yield pupil.astype(np.complex64), (1 - abs(gaps - plane)).clip(min=0).astype(np.float32)

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        microscope = self._microscope
        specimen = self._specimen()
        # The waves at the camera get a grid of their own, which holds the pupil.
        samples = math.floor(2 * microscope.cutoff_per_m * microscope.image_pixel_m[0]) + 1
        rows, columns = (
            np.rint(fft.fftfreq(samples * side) * samples * side).astype(int) for side in self._padded
        )
        k_y, k_x = (each / (len(each) / samples * microscope.image_pixel_m[0]) for each in (rows, columns))
        planes = list(self._planes(k_y, k_x))
        seen = tuple(
            slice(samples * self._margin_px, samples * (self._margin_px + side), samples)
            for side in self.frame_shape
        )
        for frame in indices.tolist():
            light = self._light(self._leds_m[frame])
            light *= specimen
            spectrum = fft.fft2(light, norm="forward", overwrite_x=True)[np.ix_(rows, columns)]
            wave = np.zeros(self.frame_shape, np.complex64)
            for pupil, share in planes:
                wave += share * fft.ifft2(spectrum * pupil, norm="forward")[seen]
            counts = as_read(self._level * abs(wave) ** 2, self._settings.detector, self._seed, frame)
            yield np.array([frame]), counts.astype(self.dtype)[None]

    def _light(self, led_m: np.ndarray) -> np.ndarray:
        """(y, x) on the specimen."""
        height_m = self._microscope.height_m
        y_m, x_m = (
            torch.from_numpy(places_m - at_m) for places_m, at_m in zip(self._places_m, led_m, strict=True)
        )
        distances_m = (y_m.square()[:, None] + (x_m.square() + height_m**2)).sqrt_()
        amplitude = (height_m / distances_m).float().square_()
        phase_rad = distances_m.div_(self._microscope.wavelength_m).frac_().float().mul_(2 * math.pi)
        return torch.complex(phase_rad.cos().mul_(amplitude), phase_rad.sin_().mul_(amplitude)).numpy()


def open_microscope(design: DesignValues, settings: Simulate, pitch_m: tuple[float, float]) -> ScanSource:
    others = settings.model_dump(by_alias=True, exclude=OFFERED, exclude_defaults=True)  # type: ignore[arg-type]
    for key, _ in flattened(others):
        raise InputError("this is not simulated in Fourier ptychography. Remove it.", f"simulate.{key}")
    geometry = design.geometry
    detector = settings.detector
    saturation = detector.saturation and float(int(detector.saturation))
    cleaning = replace(
        Cleaning.none(settings.frame_shape), saturation=saturation, read_noise=detector.read_noise
    )
    optics = imaging_optics(derive_optics(geometry, settings.frame_shape), cleaning, design.model.detector)
    assert optics.microscope
    grid_m = raster(settings.scan_shape, pitch_m)
    jitter = generator(design.seed, Stream.JITTER).uniform(-1, 1, grid_m.shape) * settings.scan_jitter
    leds_m = rotated(grid_m - grid_m.mean(0) + jitter * pitch_m, geometry.scan_rotation_rad)
    leds_m += geometry.led_shift_m or 0
    positions_per_m = optics.microscope.positions_per_m(leds_m)
    canvas = spectrum_canvas(positions_per_m, optics, "geometry.scan_step")
    errors = generator(design.seed, Stream.SCAN_ERRORS).standard_normal(leds_m.shape)
    true_m = leds_m + errors * (settings.position_errors.random_m or 0)
    images = SimulatedImages(design.seed, settings, optics.microscope, true_m)
    return ScanSource(images, cleaning, geometry, optics, positions_per_m, canvas, truth=images.truth)

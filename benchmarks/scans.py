"""The scans that the benchmarks make for themselves."""

import math
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import yaml
from commands import python
from scipy import fft, ndimage

FRAME_PX = 128
WIDE_FRAME_PX = 64
WIDE_SPREAD_PX2 = 120  # the wavelength times the defocus
# In both, the first defocus is a fifth off.
SIMULATED = {
    "xray": (
        "demo",
        "simulate.scan_shape=30",
        "simulate.probe={modes: 3, semiangle: 0.6 mrad, defocus: 1 mm}",
        "simulate.counts_per_frame=1e6",
        "geometry.detector_pixel=75 um",
        "geometry.scan_step=300 nm",
        "model.probe={modes: 3, defocus: 0.8 mm}",
    ),
    "electron": (
        "pto3",
        "simulate.object.thickness=58.128 A",
        "geometry.angular_pixel=1 mrad",
        "model.object={slices: 6, thickness: 58.128 A}",
        "model.probe.modes=2",
        "train_conf.stages=[{engine: gradient}]",
    ),
}


@cache
def simulated(name: str, folder: Path, descan_px: float = 0, frame_px: int = FRAME_PX, side: int = 0) -> Path:
    design, *settings = SIMULATED[name]
    if side:  # in frames
        name = f"{name}-{side**2}-frames"
        settings.append(f"simulate.scan_shape={side}")
    if descan_px:
        name = f"{name}-drifting"
        settings.append(f"simulate.descan={descan_px}")
    if frame_px != FRAME_PX:  # with the same object pixel
        name = f"{name}-{frame_px}"
        settings.append(f"geometry.detector_pixel={75 * FRAME_PX / frame_px} um")
    settings += [f"simulate.frame_shape={frame_px}", "simulate.validation_fraction=0"]
    flags = (f"--set={setting}" for setting in settings)
    python("-m", "ptyrecon", "simulate", f"--design={design}", f"--out={folder / name}", *flags)
    return folder / f"{name}.hpar.yaml"


@cache
def featureless(folder: Path, frames: int, slices: int, modes: int, step_a: float = 0.4) -> Path:
    """Compressed shot noise, which is quick to make and costs as much to fit as real frames do."""
    rows = math.isqrt(frames)
    radius_px = np.hypot(*(np.indices((FRAME_PX, FRAME_PX)) - FRAME_PX // 2))
    row = np.random.default_rng(0).poisson(
        np.where(radius_px < 22, 100, 1), (frames // rows, *radius_px.shape)
    )
    stem = folder / f"featureless-{frames}-{slices}-{modes}-{round(10 * step_a)}"
    with h5py.File(stem.with_suffix(".h5"), "w") as file:
        chunk = (1, 1, *radius_px.shape)
        cube = file.create_dataset("frames", (rows, *row.shape), np.uint16, chunks=chunk, compression="lzf")
        for index in range(rows):
            cube[index] = np.roll(row, 7 * index**2, 0)
    design = {
        "data": {"file": f"{stem.name}.h5"},
        "geometry": {"energy": "300 kV", "angular_pixel": "1 mrad", "scan_step": f"{step_a} A"},
        "model": {
            "object": {"slices": slices, "thickness": "6 nm"},
            "probe": {"modes": modes, "defocus": "-10 nm"},
        },
        "train_conf": {"epochs": 3, "noise": "poisson", "lr": {"object": 0.01, "probe": 0.01}},
    }
    (path := stem.with_suffix(".hpar.yaml")).write_text(yaml.safe_dump(design))
    return path


@cache
def wide(folder: Path, side: int, step_px: int) -> Path:
    """`side`² X-ray frames of 64² on a jittered raster, with no truth. Each is a window's plain FFT."""
    random = np.random.default_rng(0)
    raster_px = step_px * (np.indices((side, side)).reshape(2, -1).T + random.uniform(0, 0.7, (side**2, 2)))
    corners = raster_px.round().astype(int)
    noise = random.standard_normal(corners.max(0) + WIDE_FRAME_PX, np.float32)
    specimen = np.exp((-0.03 - 0.3j) * np.tanh(20 * ndimage.gaussian_filter(noise, 2)))
    windows = np.lib.stride_tricks.sliding_window_view(specimen, (WIDE_FRAME_PX, WIDE_FRAME_PX))
    squared = np.add.outer(*2 * [fft.fftfreq(WIDE_FRAME_PX) ** 2])  # in cycles a pixel
    probe = fft.fftshift(fft.ifft2((squared < 0.15**2) * np.exp(1j * np.pi * WIDE_SPREAD_PX2 * squared)))
    probe = (1e3 * probe / np.linalg.norm(probe)).astype(np.complex64)
    stem = folder / f"wide-{side}-{step_px}"
    with h5py.File(stem.with_suffix(".h5"), "w") as file:
        file["positions"] = 1e-8 * corners
        frames = file.create_dataset("frames", (side**2, *probe.shape), np.uint16)
        for start in range(0, side**2, side):
            waves = fft.fft2(probe * windows[tuple(corners[start : start + side].T)], norm="ortho")
            frames[start : start + side] = random.poisson(fft.fftshift(abs(waves) ** 2, (1, 2)))
    design = {
        "data": {"file": f"{stem.name}.h5", "frames": "frames", "positions": "positions"},
        "geometry": {"wavelength": "0.1 nm", "object_pixel": "10 nm"},
        "model": {"object": {"thickness": "1 um"}, "probe": {"defocus": f"{0.9 * WIDE_SPREAD_PX2} um"}},
    }
    (path := stem.with_suffix(".hpar.yaml")).write_text(yaml.safe_dump(design))
    return path

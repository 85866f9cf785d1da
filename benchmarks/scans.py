"""The scans that the benchmarks make for themselves."""

import math
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import yaml
from commands import python

FRAME_PX = 128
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
def simulated(name: str, folder: Path, descan_px: float = 0, frame_px: int = FRAME_PX) -> Path:
    design, *settings = SIMULATED[name]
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

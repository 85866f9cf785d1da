"""The time to open and read a scan: from many small files, and from large compressed chunks."""

import resource
import time
from pathlib import Path

import h5py
import numpy as np
from commands import Bench, median_ratio

from ptyrecon.design.data_keys import Data
from ptyrecon.io.layouts import open_scan_file

FEW_FILES = 2000
MANY_FILES = 16_000
SPARE_FILES = 3
FILE_FRAME_PX = 64
CUBE_SHAPE = (32, 64, 128, 128)
CHUNKS = (16, 16, 128, 128)


def _read_s(path: Path) -> float:
    started_s = time.perf_counter()
    frames = open_scan_file(Data(file=str(path)))[1].frames
    for _ in frames.read_blocks(np.arange(frames.num_frames)):
        pass
    return time.perf_counter() - started_s


def _matlab_files(folder: Path, count: int) -> Path:
    """Version 7.3, with a compressed frame in each."""
    folder.mkdir()
    frame = np.random.default_rng(0).poisson(9, (FILE_FRAME_PX, FILE_FRAME_PX)).astype(np.uint8)
    with h5py.File(folder / "dp_1.mat", "w", userblock_size=512) as file:
        file.create_dataset("dp", data=frame, compression="gzip")
    content = b"MATLAB 7.3" + (folder / "dp_1.mat").read_bytes()[10:]
    for number in range(1, count + 1):
        (folder / f"dp_{number}.mat").write_bytes(content)
    return folder


def measure_files(bench: Bench) -> None:
    folders = [_matlab_files(bench.folder / f"files-{count}", count) for count in (FEW_FILES, MANY_FILES)]
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(list(Path("/dev/fd").iterdir())) + SPARE_FILES, hard))
    try:
        rounds = [[_read_s(folder) for folder in folders] for _ in range(bench.repeats)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    ratio = median_ratio([(many_s, few_s) for few_s, many_s in rounds])
    print(
        f"  {MANY_FILES} files take {ratio:.1f} x the time of {FEW_FILES}, which is {rounds[-1][1]:.1f} s, "
        f"with leave to open {SPARE_FILES} at once"
    )


def measure_chunks(bench: Bench) -> None:
    path = bench.folder / "chunks.h5"
    with h5py.File(path, "w") as file:
        counts = np.random.default_rng(0).integers(0, 8, CUBE_SHAPE, np.uint16)
        file.create_dataset("frames", data=counts, chunks=CHUNKS, compression="gzip", compression_opts=1)

    def whole_s() -> float:
        started_s = time.perf_counter()
        with h5py.File(path) as file:
            file["frames"][()]
        return time.perf_counter() - started_s

    ratio = median_ratio([(_read_s(path), whole_s()) for _ in range(bench.repeats)])
    print(f"  gzip chunks of {CHUNKS}: {ratio:.2f} x the time of one plain read of the whole array")

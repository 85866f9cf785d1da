"""A real process that writes scan.h5 again, a frame at a time, in the ways that detectors do."""

import io
import os
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import h5py
import numpy as np
import tifffile
from warm import WarmProcess

IN_FILE = {"file": "live.h5", "frames": "frames", "positions": "positions"}
IN_FOLDER = {"file": "live", "frames": None, "positions": {"file": "live.csv"}}


def _swmr_file(files, name, **like):
    """Each array starts empty, or with `(values, True)` as large as it will be."""
    file = files.enter_context(h5py.File(name, "w", libver="latest"))
    for key, (values, is_allocated) in like.items():
        row = values.shape[1:]
        shape = values.shape if is_allocated else (0, *row)
        file.create_dataset(key, shape, values.dtype, maxshape=(None, *row), chunks=(4, *row))
    file.swmr_mode = True
    return file


def _put(dataset, index, values):
    """In two parts, each of which a reader can see."""
    if not 0 <= index < len(values):
        return
    dataset.resize(max(len(dataset), index + 1), 0)
    half = len(values[index]) // 2
    for part in (slice(half), slice(half, None)):
        dataset[index, part] = values[index][part]
        dataset.flush()


def growing(files, frames, positions, lead=0, is_allocated=False):
    """The positions are `lead` frames ahead."""
    file = _swmr_file(files, "live.h5", frames=(frames, is_allocated), positions=(positions, is_allocated))
    for step in range(-abs(lead), len(frames) + abs(lead)):
        _put(file["frames"], step, frames)
        _put(file["positions"], step + lead, positions)
        yield step


def virtual(files, frames, positions):
    """Two writers take turns, behind a master that is there before them."""
    layout = h5py.VirtualLayout(frames.shape, frames.dtype)
    for turn in (0, 1):
        layout[turn::2] = h5py.VirtualSource(f"part{turn}.h5", "frames", frames[turn::2].shape)
    with h5py.File("master.h5", "w") as file:
        file.create_virtual_dataset("frames", layout)
        file["positions"] = positions
    Path("master.h5").rename("live.h5")
    time.sleep(0.2)
    parts = [_swmr_file(files, f"part{turn}.h5", frames=(frames, False)) for turn in (0, 1)]
    for step in range(len(frames) + 6):
        index = step - 6 * (step % 2)  # the second one lags
        _put(parts[step % 2]["frames"], index // 2, frames[step % 2 :: 2])
        yield step


def modules(files, frames, _, lag, is_allocated):
    """Each of two writes whole frames to a file of its own."""
    parts = [_swmr_file(files, f"{name}.h5", frames=(frames, is_allocated)) for name in ("top", "bottom")]
    for step in range(len(frames) + lag):
        _put(parts[0]["frames"], step, frames)
        _put(parts[1]["frames"], step - lag, frames)
        yield step


def folder(_, frames, positions, has_table=True):
    """Without a table from the start, its text comes in pieces that end anywhere."""
    text = "y (m),x (m)\n" + "".join(f"{y!r},{x!r}\n" for y, x in positions.tolist())
    Path("live.csv").write_text(text * has_table)
    Path("live").mkdir()
    for index, piece in enumerate(np.array_split(np.frombuffer(text.encode(), "u1"), len(frames))):
        image = io.BytesIO()
        tifffile.imwrite(image, frames[index])
        with Path(f"live/frame_{index}.tif").open("wb", buffering=0) as file:
            file.write(image.getvalue()[:500])
            time.sleep(0.001)
            file.write(image.getvalue()[500:])
        if not has_table:
            with Path("live.csv").open("ab") as table:
                table.write(piece.tobytes())
        yield index


def _record(way, options, frame_s, holds):
    with h5py.File("scan.h5") as file:
        frames, positions = file["frames"][()], file["positions"][()]
    with ExitStack() as files:
        for step in way(files, frames, positions, **options):
            time.sleep(frame_s)
            if step + 1 in holds:
                Path(f"held_at_{step + 1}").touch()
                while Path(f"held_at_{step + 1}").exists():
                    time.sleep(0.02)


@contextmanager
def recording(way=growing, *, frame_s=0.002, holds=(), **options):
    """After each number of frames in `holds`, it makes the file held_at_N, and waits until that is gone."""
    process = WarmProcess(_record, (way, options, frame_s, holds), os.environ, ".", "detector.out")
    try:
        yield process
    finally:
        process.kill()
        process.wait()

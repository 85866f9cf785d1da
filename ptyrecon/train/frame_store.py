"""Per-frame state on disk, in a layout that does not depend on the number of ranks.

Each array is one .npy file with a row for every frame, ordered by lane. A rank owns a run of lanes, so
its rows are contiguous: all ranks write and read at once, a chunk at a time, and none holds the whole.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.lib import format as npy
from torch import Tensor

from ptyrecon.data.lanes import Partition

CHUNK_BYTES = 2**25


class FrameStore:
    """Tensors passed here have a row for each of the rank's frames, in ascending order of frame."""

    def __init__(self, folder: Path, partition: Partition, rank: int) -> None:
        self.folder = folder
        by_lane = partition.frames_by_lane()
        own = np.flatnonzero(np.isin(by_lane, partition.frames_of(rank)))
        self._frames = by_lane  # (all frames,): the frame in each row of a file
        self._first_row = int(own[0]) if len(own) else 0
        self._tensor_rows = torch.from_numpy(by_lane[own].argsort().argsort())  # for each own row of a file

    def _header(self, tensor: Tensor) -> tuple[tuple[int, ...], np.dtype]:
        return (len(self._frames), *tensor.shape[1:]), tensor[:0].cpu().numpy().dtype

    def _chunks(self, tensor: Tensor) -> tuple[int, Iterator[Tensor]]:
        """Where this rank's rows start in a file's data, and the tensor's rows for each chunk from there."""
        row_bytes = math.prod(tensor.shape[1:]) * tensor.itemsize
        rows = self._tensor_rows.to(tensor.device).split(max(1, CHUNK_BYTES // row_bytes))
        return self._first_row * row_bytes, iter(rows)

    def create(self, state: dict[str, Tensor]) -> None:
        """On one rank, before any writes."""
        self.folder.mkdir(parents=True)
        np.save(self.folder / "frame.npy", self._frames)
        for name, tensor in state.items():
            shape, dtype = self._header(tensor)
            with (self.folder / f"{name}.npy").open("wb") as file:
                npy.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})

    def write(self, state: dict[str, Tensor]) -> None:
        for name, tensor in state.items():
            offset, chunks = self._chunks(tensor)
            with (self.folder / f"{name}.npy").open("rb+") as file:
                npy.read_magic(file)
                npy.read_array_header_1_0(file)
                file.seek(offset, os.SEEK_CUR)
                for rows in chunks:
                    file.write(tensor[rows].cpu().numpy().tobytes())
                file.flush()
                os.fsync(file.fileno())

    def read_into(self, state: dict[str, Tensor]) -> None:
        for name, tensor in state.items():
            shape, dtype = self._header(tensor)
            offset, chunks = self._chunks(tensor)
            with (self.folder / f"{name}.npy").open("rb") as file:
                npy.read_magic(file)
                if npy.read_array_header_1_0(file) != (shape, False, dtype):
                    raise ValueError(f"{name}.npy is not {dtype} of shape {shape}")
                file.seek(offset, os.SEEK_CUR)
                for rows in chunks:
                    values = np.fromfile(file, dtype, len(rows) * math.prod(shape[1:]))
                    tensor[rows] = torch.from_numpy(values.reshape(len(rows), *shape[1:])).to(tensor.device)

"""Per-frame state on disk, which any number of ranks can read.

Each array is one .npy file with a row for every frame, in the order that frame.npy states. A rank writes one
run of rows, and reads those of its frames wherever they are. All do so at once, and none holds the whole.
"""

import math
import os
from pathlib import Path

import numpy as np
import torch
from numpy.lib import format as npy
from torch import Tensor

from ptyrecon.partition.lanes import Partition

CHUNK_BYTES = 2**25


def _row_bytes(tensor: Tensor) -> int:
    return math.prod(tensor.shape[1:]) * tensor.itemsize


class FrameStore:
    """Tensors passed here have a row for each of the rank's frames, in ascending order of frame."""

    def __init__(self, folder: Path, partition: Partition, rank: int) -> None:
        self.folder = folder
        by_rank = [partition.frames_of(each) for each in range(partition.world_size)]
        self._frames = np.concatenate(by_rank)  # (all frames,): the frame in each row of a new file
        self._own = by_rank[rank]
        self._first_row = sum(map(len, by_rank[:rank]))

    def _header(self, tensor: Tensor) -> tuple[tuple[int, ...], np.dtype]:
        return (len(self._frames), *tensor.shape[1:]), tensor[:0].cpu().numpy().dtype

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
            row_bytes = _row_bytes(tensor)
            with (self.folder / f"{name}.npy").open("rb+") as file:
                npy.read_magic(file)
                npy.read_array_header_1_0(file)
                file.seek(self._first_row * row_bytes, os.SEEK_CUR)
                for chunk in tensor.split(max(1, CHUNK_BYTES // row_bytes)):
                    file.write(chunk.cpu().numpy().tobytes())
                file.flush()
                os.fsync(file.fileno())

    def read_into(self, state: dict[str, Tensor]) -> None:
        for name, tensor in state.items():
            shape, dtype = self._header(tensor)
            stored_rows = np.load(self.folder / "frame.npy", allow_pickle=False).argsort()
            with (self.folder / f"{name}.npy").open("rb") as file:
                npy.read_magic(file)
                if npy.read_array_header_1_0(file) != (shape, False, dtype) or len(stored_rows) != shape[0]:
                    raise ValueError(f"{name}.npy is not {dtype} of shape {shape}")
                start = file.tell()
                for values, row in zip(tensor, stored_rows[self._own].tolist(), strict=True):
                    file.seek(start + row * _row_bytes(tensor))
                    stored = np.fromfile(file, dtype, values.numel())
                    values.copy_(torch.from_numpy(stored.reshape(values.shape)))

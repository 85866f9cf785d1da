"""Counted electrons, as stempy stores those of the 4D Camera: for each frame, the pixels that were hit."""

import math
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from ptyrecon.io.formats.base import Block, StoredArray, in_blocks_of
from ptyrecon.io.formats.hdf5 import open_hdf5

EVENTS = "electron_events/frames"
POSITIONS = "electron_events/scan_positions"


class EventFrames(StoredArray):
    """The frames that were recorded at one position are added up."""

    def __init__(self, file: h5py.File) -> None:
        events = file[EVENTS]
        scan = file[POSITIONS]
        scan_shape = (int(scan.attrs["Ny"]), int(scan.attrs["Nx"]))
        frame_shape = (int(events.attrs["Nx"]), int(events.attrs["Ny"]))  # in this order, unlike the scan's
        super().__init__(
            f"the electron events in {file.filename}", (*scan_shape, *frame_shape), np.dtype("u2")
        )
        self._path = Path(file.filename)
        if file.attrs.get("version", 1) == 2:  # the only one that lists each frame's position
            owners = scan[()]
        elif len(events) % self.num_frames == 0:
            owners = np.arange(len(events)) // (len(events) // self.num_frames)
        else:
            raise ValueError(f"its {len(events)} frames do not fill a scan of {scan_shape}")
        self._by_position = np.argsort(owners, kind="stable")
        self._owners = owners[self._by_position]

    def _counted(self, events: h5py.Dataset, position: int) -> np.ndarray:
        pixels = math.prod(self.frame_shape)
        start, stop = np.searchsorted(self._owners, [position, position + 1])
        hits = np.concatenate([np.empty(0, int), *(events[row] for row in self._by_position[start:stop])])
        if len(hits) and hits.max() >= pixels:
            raise ValueError(f"frame {position} has an event beyond its {self.frame_shape} pixels")
        counts = np.bincount(hits.astype(int), minlength=pixels)
        return counts.clip(max=np.iinfo(self.dtype).max).reshape(self.frame_shape)

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        with open_hdf5(self._path) as file:
            events = file[EVENTS]
            for some in in_blocks_of(indices, self.frame_bytes):
                yield some, np.array([self._counted(events, position) for position in some], self.dtype)

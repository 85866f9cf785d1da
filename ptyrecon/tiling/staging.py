"""A plain copy of the images, from which a tile is read without decoding all the rest of each."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.io.files import naming
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.base import Block, StoredArray
from ptyrecon.io.progress import report_progress


class StagedImages(StoredArray):
    def __init__(self, like: StoredArray, path: Path) -> None:
        super().__init__(like.label, (like.num_frames, *like.frame_shape), like.dtype)
        self._path = path

    def read_blocks(self, indices: np.ndarray) -> Iterator[Block]:
        """Each is mapped on its own, so only the rows that are used come into memory, and not for long."""
        for index in indices.tolist():
            image = np.memmap(self._path, self.dtype, "r", index * self.frame_bytes, (1, *self.frame_shape))
            yield np.array([index]), np.asarray(image)


def stage(images: StoredArray, path: Path, ranks: Ranks, stop: StopRequest) -> StagedImages:
    """On all ranks together, of which each copies a share. May raise Stopped."""
    with ranks.refusing_together(), naming(path):
        if ranks.is_first:
            path.write_bytes(b"")
    own = np.array_split(np.arange(images.num_frames), ranks.world_size)[ranks.rank]
    blocks = images.read_blocks(own)
    done = 0
    with ranks.refusing_together(), naming(path), path.open("r+b") as file:
        while done < len(own) and not stop:
            with reading(images.label, "data.frames"):
                found, block = next(blocks)
            for index, image in zip(found.tolist(), block, strict=True):
                file.seek(index * images.frame_bytes)
                file.write(np.ascontiguousarray(image, images.dtype).data)
            done += len(found)
            report_progress("copying images", done, len(own))
    if ranks.those_where(bool(stop)):
        raise Stopped
    return StagedImages(images, path)

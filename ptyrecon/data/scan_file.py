"""The file of a scan. It is opened once, and serves every change that a run makes to its design."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ptyrecon.data.geometry import with_stated
from ptyrecon.design.schema import DesignValues, Geometry
from ptyrecon.io.formats import open_container
from ptyrecon.io.formats.base import Container
from ptyrecon.io.formats.views import Selected
from ptyrecon.io.layouts import open_scan_file
from ptyrecon.io.layouts.base import Stated


@dataclass(frozen=True)
class ScanFile:
    container: Container
    stated: Stated  # what it says of itself
    strays: tuple[int, ...] | None = None  # of a run that resumes; otherwise they are looked for
    is_unfinished: bool = False  # then its frames and positions need not be equally many

    @classmethod
    def of(cls, design: DesignValues) -> "ScanFile":
        assert design.data is not None
        return cls(*open_scan_file(design.data, may_swap_axes=design.geometry.propagation in (None, "far")))

    def cut_to(self, count: int) -> "ScanFile":
        """The first frames of a scan that is under way, or that was broken off."""
        stated = self.stated
        assert stated.frames
        first = np.arange(count)
        scan_axes = stated.frames.shape[:-2]
        masks = stated.frame_masks
        stated = replace(
            stated,
            frames=Selected(stated.frames, first),
            frame_masks=masks and replace(masks, stored=Selected(masks.stored, first)),
            scan_shape=stated.scan_shape or (scan_axes if len(scan_axes) == 2 else None),
        )
        return replace(self, stated=stated, is_unfinished=True)

    def geometry(self, design: DesignValues) -> Geometry:
        """The design's, completed from the file."""
        return with_stated(design.geometry, self.stated.geometry)

    def or_other(self, file: str | None, key: str) -> Container:
        """What holds an array for which a design may name another file."""
        return open_container(Path(file), key) if file else self.container

"""The file of a scan. It is opened once, and serves every change that a run makes to its design."""

from dataclasses import dataclass
from pathlib import Path

from ptyrecon.data.geometry import with_stated
from ptyrecon.design.schema import DesignValues, Geometry
from ptyrecon.io.formats import open_container
from ptyrecon.io.formats.base import Container
from ptyrecon.io.layouts import open_scan_file
from ptyrecon.io.layouts.base import Stated


@dataclass(frozen=True)
class ScanFile:
    container: Container
    stated: Stated  # what it says of itself
    strays: tuple[int, ...] | None = None  # of a run that resumes; otherwise they are looked for

    @classmethod
    def of(cls, design: DesignValues) -> "ScanFile":
        assert design.data is not None
        return cls(*open_scan_file(design.data, may_swap_axes=design.geometry.propagation in (None, "far")))

    def geometry(self, design: DesignValues) -> Geometry:
        """The design's, completed from the file."""
        return with_stated(design.geometry, self.stated.geometry)

    def or_other(self, file: str | None, key: str) -> Container:
        """What holds an array for which a design may name another file."""
        return open_container(Path(file), key) if file else self.container

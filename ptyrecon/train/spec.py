"""What `fit` is to do."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ptyrecon.data.source import ScanSource
from ptyrecon.design.model_keys import ObjectKind
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.corrections import KINDS
from ptyrecon.partition.lanes import Partition
from ptyrecon.partition.territories import Split


@dataclass(frozen=True, kw_only=True)
class FitSpec:
    design: DesignValues
    source: ScanSource
    partition: Partition
    start: Reconstruction | None = None  # from `model.start_from`
    room_px: int = 0  # by which the source's canvas was widened, for positions to move in
    corrections: tuple[str, ...] = ()  # the model has these, and any that the frames call for
    split: Split | None = None  # of the object over the ranks
    scratch: Path | None = None  # where rank 0 may put the result of a split object

    @property
    def object_kind(self) -> ObjectKind:
        default: ObjectKind = "potential" if self.source.optics.radiation == "electron" else "complex"
        return self.design.model.object.kind or default

    @property
    def given_probe(self) -> np.ndarray | None:
        """(modes, y, x); or (colours, modes, y, x), if it was fitted with this scan's colours."""
        if self.start is None:
            return self.source.probe
        optics = self.source.optics
        by_colour = self.start.probes_for(np.multiply(optics.colours.ratios, optics.known_wavelength_m or 1))
        return self.start.probe if by_colour is None else by_colour

    @property
    def modes(self) -> int:
        return self.design.model.probe.modes or (
            1 if self.given_probe is None else self.given_probe.shape[-3]
        )


def corrections_for(
    design: DesignValues, source: ScanSource, start: Reconstruction | None
) -> tuple[str, ...]:
    """The names of those that the design or the scan calls for, or that the earlier result holds."""
    stored = start.corrections if start else {}
    return tuple(
        name
        for name, kind in KINDS.items()
        if design.refines(name)
        or kind.is_required(design)
        or (
            kind.is_in_scan(source) if kind.is_in_scan else kind.saved_as in stored and kind.has_place(design)
        )
    )

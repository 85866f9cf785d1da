"""The files that a design names, opened and checked."""

from dataclasses import dataclass, replace
from pathlib import Path

from ptyrecon.data.opening import open_measured
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.data.source import ScanSource
from ptyrecon.data.tiles import with_pilot
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import RunWarning
from ptyrecon.model.corrections import KINDS
from ptyrecon.model.initial_probe import check_probe
from ptyrecon.plan.descan import check_descan
from ptyrecon.plan.earlier import read_start, with_earlier_positions
from ptyrecon.plan.microscopy import for_microscope
from ptyrecon.plan.states import check_states
from ptyrecon.simulation.experiment import open_simulated
from ptyrecon.train.spec import corrections_for


@dataclass(frozen=True)
class Inputs:
    """What is still `auto` has a placeholder."""

    loaded: LoadedDesign
    file: ScanFile | None  # None for a simulated scan
    source: ScanSource
    start: Reconstruction | None = None
    warnings: tuple[RunWarning, ...] = ()

    def under(self, design: DesignValues) -> "Inputs":
        """The same scan under a changed design. Raises InputError if it has no place for the change."""
        return open_inputs(replace(self.loaded, design=design), self.file)


def check_model(design: DesignValues, source: ScanSource) -> None:
    """Refuse a model that does not suit the scan."""
    check_probe(design.model.probe, source.optics)
    check_states(design, source)
    if design.model.object.slices > 1:
        source.optics.wavelength_m("model.object.slices")
    for name in corrections_for(design, source, start=None):
        KINDS[name].check(source, "train_conf.refine")
    check_descan(design, source)


def open_inputs(loaded: LoadedDesign, file: ScanFile | None = None) -> Inputs:
    """`file` is the design's, if that is open already."""
    design = loaded.design
    with loaded.origins.cited():
        if design.simulate:
            source = open_simulated(design, design.simulate)
        else:
            file = file or ScanFile.of(design)
            source = open_measured(design, file)
        if source.optics.microscope:
            loaded = for_microscope(loaded, source.frames.num_frames)
            design = loaded.design
            source = with_pilot(source, design)
        check_model(design, source)
        if not design.model.start_from:
            return Inputs(loaded, file, source, None, loaded.warnings)
        start = read_start(Path(design.model.start_from), source)
        source, moved = with_earlier_positions(source, start)
    return Inputs(
        loaded, file, source, start, (*loaded.warnings, *([] if design.finds_orientation else moved))
    )

"""Opens each scan of a series again, as its own run did, and reads a rank's angles."""

import math
from contextlib import suppress

import numpy as np

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.scan import Scan
from ptyrecon.data.screening.outliers import without_outliers
from ptyrecon.data.source import ScanSource
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.progress import report_progress, silenced_progress
from ptyrecon.io.series_folder import SeriesFolder
from ptyrecon.messages import InputError
from ptyrecon.plan.inputs import Inputs, open_inputs
from ptyrecon.plan.memory import budget_of, fits_host
from ptyrecon.run.preparation import prepare
from ptyrecon.selection.trials import CPU, with_shifts
from ptyrecon.series.assembly import result_of
from ptyrecon.series.joint.frames import Part, SeriesFrames
from ptyrecon.series.joint.layout import Layout
from ptyrecon.series.joint.need import KEY, check_memory, check_model, model_bytes
from ptyrecon.series.members import Member
from ptyrecon.series.one_scan import opened
from ptyrecon.series.settled import read_settled


class SeriesReader:
    def __init__(
        self, loaded: LoadedDesign, folder: SeriesFolder, members: list[Member], layout: Layout
    ) -> None:
        self.folder = folder
        self.layout = layout
        self._loaded = loaded
        by_name = {member.name: member for member in members}
        self._members = [by_name[name] for name in layout.names]
        self._settled = read_settled(folder.path)

    def identity(self) -> list[str]:
        """It changes with what was settled, and with the content of any scan's input."""
        assert self._settled
        notes = (self.folder.note_of(name) for name in self.layout.names)
        return [self._settled.identity, *(note.checksum for note in notes if note)]

    def _inputs_of(self, member: Member, as_settled: bool) -> Inputs:
        settled = self._settled if as_settled else None
        _, loaded, file = opened(self._loaded, member, settled, self.folder.path)
        return open_inputs(loaded, file)

    def first(self) -> Inputs:
        """With the geometry, the model and the probe that all scans share."""
        check_model(self._loaded.design)
        return self._inputs_of(self._members[0], as_settled=True)

    def _part(self, index: int, design: DesignValues, stop: StopRequest) -> Part:
        """The cures that this scan alone has taken count for its frames, but not for the model."""
        member = self._members[index]
        run = self.folder.run_of(member.name)
        note = self.folder.note_of(member.name)
        inputs = self._inputs_of(member, as_settled=not (note and note.is_settling))
        with silenced_progress():
            prepared = prepare(inputs, run, resume=True, ranks=Ranks(CPU), stop=stop, failed=FailedWrites())
        source = prepared.plan.source
        scan = without_outliers(prepared.screened, source, prepared.plan.design.data)
        used = np.setdiff1d(scan.frames, scan.left_out)
        if len(used) != self.layout.frames[index]:
            raise InputError(f"{member.path} has changed since it was reconstructed. Add --resume.", KEY)
        positions_m = result_of(run).positions_m if design.refines("positions") else source.input_positions_m
        places_px = self.layout.on_canvas_px(index, positions_m[source.input_indices(used)])
        return Part(with_shifts(scan, design, source), used, places_px)

    def read(
        self, design: DesignValues, first: ScanSource, ranks: Ranks, stop: StopRequest
    ) -> tuple[Scan, np.ndarray]:
        """On all ranks together: the scan, and its (all frames, 2) places. May raise Stopped."""
        views = self.layout.views
        own = self.layout.scans_by_rank(ranks.world_size)[ranks.rank]
        rows = range(views.frames[: own.start].sum(), views.frames[: own.stop].sum())
        with ranks.refusing_together():
            needed_bytes = model_bytes(design, len(views.frames), views.band, views.side, ranks.world_size)
            check_memory(needed_bytes, budget_of(design, ranks), views.band[0], views.side)
            sources = (self._inputs_of(self._members[index], as_settled=True).source for index in own)
            dtype = np.result_type(*{each.cleaning.dtype(each.frames.dtype) for each in sources})
            frames_bytes = len(rows) * math.prod(first.optics.frame_shape) * dtype.itemsize
            is_resident = needed_bytes + frames_bytes <= budget_of(design, ranks)
            scratch = None if fits_host(frames_bytes, is_resident, ranks) else self.folder.path
            frames = SeriesFrames(rows, first.optics.frame_shape, dtype, scratch)
            with suppress(Stopped):
                for done, index in enumerate(own, 1):
                    frames.add(self._part(index, design, stop))
                    report_progress("reading scans", done, len(own))
        if ranks.those_where(bool(stop)):
            raise Stopped
        return frames.joined(int(views.frames.sum()), ranks, is_resident)

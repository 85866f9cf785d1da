"""The end of a series, once every scan has been tried: its stack, its volume, and its last summary.

Rank 0 does it alone, unless there is a joint fit for all ranks to share.
"""

import logging
import time
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.garbage import release_memory
from ptyrecon.io.series_folder import SeriesFolder, locked
from ptyrecon.io.series_summary import SeriesSummary
from ptyrecon.messages import InputError
from ptyrecon.partition.sectors import sectors_for
from ptyrecon.series.assembly import usable
from ptyrecon.series.joint.fitting import fit_jointly
from ptyrecon.series.joint.layout import Layout
from ptyrecon.series.joint.need import why_joint
from ptyrecon.series.joint.reading import SeriesReader
from ptyrecon.series.overview import Overview
from ptyrecon.series.tomogram import Tomogram
from ptyrecon.train.guard import Diverged

log = logging.getLogger(__name__)

POLL_S = 0.2


@dataclass(frozen=True)
class _Next:
    layout: Layout | None = None  # of the joint fit, if there is to be one


class Conclusion:
    # Rank 0 alone has these.
    _summary: SeriesSummary
    _tomogram: Tomogram

    def __init__(
        self, loaded: LoadedDesign, folder: SeriesFolder, overview: Overview, stop: StopRequest
    ) -> None:
        self._loaded = loaded
        self._folder = folder
        self._overview = overview
        self._stop = stop
        entries = usable(overview.entries())
        self._joint_reason = why_joint(loaded.design, folder, entries)
        self.most_ranks = sectors_for(len(entries)) if self._joint_reason else 1
        self.has_begun = False

    def _take_lock(self, held: ExitStack) -> None:
        while not held.enter_context(locked(self._folder.path)):
            held.close()
            if self._stop:
                raise Stopped
            time.sleep(POLL_S)

    def _two_steps(self, held: ExitStack, device: torch.device) -> _Next:
        self._take_lock(held)
        self._summary, alignment = self._overview.stacked(device)
        if alignment is None or self._summary.purpose != "tomography":
            return _Next()
        self._tomogram = Tomogram(self._folder, self._summary, alignment)
        if not (self._tomogram.back_project(self._stop) and self._joint_reason):
            return _Next()
        self._overview.show(self._summary)
        return _Next(self._tomogram.prepare_joint(self.most_ranks, self._stop))

    def _fit_jointly(self, layout: Layout, reason: str, ranks: Ranks) -> None:
        series = self._loaded.design.series
        assert series
        log.info("Fitting the volume to the frames of all angles, since %s.", reason)
        release_memory()
        reader = SeriesReader(self._loaded, self._folder, self._overview.roster.members, layout)
        try:
            outcome = fit_jointly(reader, ranks, self._stop)
        except (InputError, Diverged) as cause:
            if ranks.is_first:
                self._tomogram.do_without_joint(reason, str(cause))
            return
        if ranks.is_first and (
            alignment := self._tomogram.take(outcome, layout, reason, series.joint is True)
        ):
            self._overview.restack(self._summary, alignment)

    def execute(self, ranks: Ranks) -> None:
        """On all of these ranks together. May raise Stopped, and InputError if no scan has a result."""
        self.has_begun = True
        with ExitStack() as held:
            layout = ranks.decided_by_first(partial(self._two_steps, held, ranks.device), _Next).layout
            if layout and self._joint_reason:
                self._fit_jointly(layout, self._joint_reason, ranks)
            if ranks.is_first and (error := self._overview.conclude(self._summary).error):
                raise InputError(error)

"""`search: true`: adds what wins, drops what has become needless, and then settles how to train."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ptyrecon.analysis.judge import SIGNIFICANCE, gain_of, least_gain
from ptyrecon.design.changes import ENGINE, EPOCHS, REFINE, REGULARIZE, Change, advice_for, changed, joined
from ptyrecon.design.pins import is_pinned
from ptyrecon.workflows.plan import Inputs
from ptyrecon.workflows.search.bench import Outcome
from ptyrecon.workflows.search.contest import (
    DECISIVE_GAIN,
    PLAIN_TO_SEE,
    Entry,
    Trials,
    contest,
    enter,
    is_as_good,
    least_gain_of,
)
from ptyrecon.workflows.search.evidence import Evidence
from ptyrecon.workflows.search.remedies import Remedy, remedies_for

log = logging.getLogger(__name__)

MAX_ROUNDS = 8
NEARLY_UNEXPLAINED = 0.05
# A run that models a fault has at least the first of these. The next is tried after a gain of so much.
EPOCHS_LADDER = (40, 80, 160)
UNSETTLED_GAIN = 0.1
LONG_TRIAL: Change = {EPOCHS: EPOCHS_LADDER[0]}
# Where a fit explains less than this, the rest is noise that a prior may keep out of the image.
NOISY_EXPLAINED = 0.8
OTHER_PIXEL = Remedy("pixel_size", {REFINE: ["pixel_size"]}, is_hidden=True)


@dataclass(frozen=True)
class Searched:
    change: Change = field(default_factory=dict)  # all that was kept
    tried: list[dict[str, Any]] = field(default_factory=list)  # as the summary lists them


class Chooser:
    """It runs alike on all ranks."""

    def __init__(self, inputs: Inputs, trials: Trials) -> None:
        self._design = inputs.loaded.design
        self._source = inputs.source
        self._trials = trials
        self._entries: dict[str, Entry] = {}  # in the order tried
        self._kept: list[Entry] = []

    def _standing(self, without: Entry | None = None) -> Change:
        return joined(*(entry.remedy.change for entry in self._kept if entry is not without))

    def _outcome(self, change: Change) -> Outcome:
        return self._trials([change])[0]

    def _is_free(self, name: str) -> bool:
        return not is_pinned(name, self._design.pin)

    def _allows(self, remedy: Remedy) -> bool:
        return all(map(self._is_free, (remedy.name, *remedy.change.get(REFINE, ()))))

    def _enter(self, remedies: Sequence[Remedy], standing: Change) -> list[Entry]:
        """What is entered twice is listed once."""
        entries = []
        for entry in enter(list(filter(self._allows, remedies)), standing, self._trials):
            key = json.dumps([standing, entry.remedy.change], sort_keys=True)
            if key not in self._entries:
                log.info("Trial: %s. It gains %s.", advice_for(entry.remedy.change), entry.gain)
            entries.append(self._entries.setdefault(key, entry))
        return entries

    def _evidence(self) -> Evidence:
        """A trial that nearly fits may only lack epochs, and then points to faults that are not there."""
        evidence = self._outcome(self._standing()).evidence
        if evidence.is_loose and evidence.unexplained < NEARLY_UNEXPLAINED and not evidence.leans:
            return self._outcome(joined(self._standing(), LONG_TRIAL)).evidence
        return evidence

    def _open_remedies(self) -> list[Remedy]:
        standing = self._standing()
        kept = {entry.remedy.name for entry in self._kept}
        direct = [remedy for remedy in self._outcome({}).direct if remedy.name not in kept]
        remedies = remedies_for(changed(self._design, standing), self._source, self._evidence(), direct)
        return list(filter(self._allows, remedies))

    def _late_winner(self, losers: Sequence[Entry]) -> Entry | None:
        """Gives a long trial to the best of those that gained much, but not surely. Some settle slowly."""
        before = self._outcome(self._standing())
        hopeful = [
            entry
            for entry in losers
            if entry.gain.value > max(entry.gain.error, least_gain(before.explained))
        ]
        if not hopeful:
            return None
        best = max(hopeful, key=lambda entry: entry.gain.value)
        entries = self._enter([best.remedy], joined(self._standing(), LONG_TRIAL))
        return next((entry for entry in entries if entry.wins), None)

    def _pays(self, remedy: Remedy, others: Change, length: Change) -> bool:
        with_it, without = self._trials([joined(others, remedy.change, length), joined(others, length)])
        if remedy.name == "tilt":
            return without.evidence.leans
        return gain_of(with_it.losses, without.losses).exceeds(least_gain_of(remedy, without))

    def _holds_up(self, entry: Entry, others: Change) -> bool:
        # A small gain may only come from converging sooner, which a long trial shows.
        is_decisive = entry.gain.value - SIGNIFICANCE * entry.gain.error >= DECISIVE_GAIN
        return (is_decisive and self._pays(entry.remedy, others, {})) or self._pays(
            entry.remedy, others, LONG_TRIAL
        )

    def _next_winner(self) -> Entry | None:
        standing = self._standing()
        remedies = self._open_remedies()
        is_loose = self._evidence().is_loose
        earlier = len(self._entries)
        while winner := contest(remedies, is_loose, partial(self._enter, standing=standing)):
            if winner.remedy.name in PLAIN_TO_SEE or self._holds_up(winner, standing):
                return winner
            remedies = [remedy for remedy in remedies if remedy.change != winner.remedy.change]
        losers = [entry for entry in list(self._entries.values())[earlier:] if not entry.wins]
        return self._late_winner(losers) if is_loose else None

    def _drop_needless(self) -> None:
        """An early remedy may only have made up for a fault that a later one models."""
        for entry in sorted(self._kept, key=lambda entry: -entry.remedy.complexity):
            if not self._holds_up(entry, self._standing(without=entry)):
                log.info("No longer needed: %s.", advice_for(entry.remedy.change))
                self._kept = [kept for kept in self._kept if kept is not entry]

    def _settle_scale(self) -> None:
        """An evenly stretched scan fits as well with another pixel, and motors are the better known."""
        moved = next((entry for entry in self._kept if entry.remedy.name == "positions"), None)
        if not moved or changed(self._design, self._standing()).refines("pixel_size"):
            return
        with_positions = self._outcome(self._standing())
        remedies = [OTHER_PIXEL]
        strain = self._evidence().strain
        if strain and strain.is_doubtful and strain.is_even:
            remedies.append(Remedy("positions", {REFINE: ["pixel_size", "positions"]}))
        for entry in self._enter(remedies, self._standing(without=moved)):
            if entry.wins and is_as_good(entry.outcome, with_positions):
                self._kept[self._kept.index(moved)] = entry
                return

    def _scale_is_free(self) -> bool:
        design = changed(self._design, self._standing())
        return design.refines("pixel_size") or design.refines("positions")

    def _look_behind_blur(self) -> None:
        """A blurred frame hardly feels the pixel's size, which then takes a long trial to settle."""
        standing = self._standing()
        design = changed(self._design, standing)
        is_blurred = (
            design.refines("blur") or design.model.detector.blur_px or design.model.detector.point_spread
        )
        if is_blurred and not self._scale_is_free():
            entries = self._enter([OTHER_PIXEL], joined(standing, LONG_TRIAL))
            self._kept += [entry for entry in entries if entry.wins]

    def _keep_if_it_wins(self, name: str, change: Change) -> float:
        """Returns its gain, or 0."""
        winners = [entry for entry in self._enter([Remedy(name, change)], self._standing()) if entry.wins]
        self._kept += winners
        return sum(entry.gain.value for entry in winners)

    def _settle_training(self) -> Change:
        """Returns the epochs, if they are raised without a trial."""
        last = self._design.train_conf.stages[-1]
        # A penalty biases a scale that is free to change, at no cost to the fit.
        may_regularize = not (last.regularize.is_used or self._scale_is_free())
        if self._outcome(self._standing()).explained < NOISY_EXPLAINED and may_regularize:
            is_plain = not self._kept  # the network hardly corrects an instrument's faults
            is_noisy = self._keep_if_it_wins("regularize", {REGULARIZE: {"tv": True}})
            if is_noisy and is_plain and last.engine == "gradient":
                self._keep_if_it_wins("engine", {ENGINE: "neural"})
        if not self._is_free("epochs"):
            return {}
        has_faults = any(entry.remedy.name not in ("regularize", "engine") for entry in self._kept)
        for epochs in EPOCHS_LADDER:
            if epochs > last.epochs and self._keep_if_it_wins("epochs", {EPOCHS: epochs}) < UNSETTLED_GAIN:
                break
        needs_more = has_faults and EPOCHS not in self._standing() and last.epochs < EPOCHS_LADDER[0]
        return {EPOCHS: EPOCHS_LADDER[0]} if needs_more else {}

    def choose(self) -> Searched:
        while len(self._kept) < MAX_ROUNDS and (winner := self._next_winner()):
            self._kept.append(winner)
        self._drop_needless()
        self._settle_scale()
        self._look_behind_blur()
        untried = self._settle_training()
        tried = [
            {
                "change": entry.remedy.change,
                "gain": round(entry.gain.value, 6),
                "gain_error": round(entry.gain.error, 6),
                "kept": any(entry is kept for kept in self._kept),
            }
            for entry in self._entries.values()
        ]
        return Searched(joined(self._standing(), untried), tried)

"""Remedies against a model as it stands: which of them wins, if any."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ptyrecon.analysis.judge import Gain, gain_of, least_gain
from ptyrecon.design.changes import Change, joined
from ptyrecon.workflows.search.bench import Outcome
from ptyrecon.workflows.search.remedies import DIRECT, HINT, Remedy

# Besides what shows directly, so many of the remedies that the residuals point to are tried at once,
MOST_POINTED = 3
# and only those with this share of the strongest evidence.
RIVAL_SHARE = 0.15
PLAIN_TO_SEE = ("saturation", "tilt")  # other remedies can only disguise these
DECISIVE_GAIN = 0.1  # a remedy that gains less may be standing in for one that has not been tried
LEAST_RESCALING = 0.005
HIDDEN_SHARE = 0.4  # of the least gain that counts, for a fault that shows little in the loss

# Gives the outcome of each change to the design.
Trials = Callable[[Sequence[Change]], list[Outcome]]


@dataclass(frozen=True)
class Entry:
    remedy: Remedy
    outcome: Outcome
    gain: Gain  # over the model without it
    wins: bool


def _pointed_to(remedies: Sequence[Remedy]) -> list[Remedy]:
    """`remedies` have the likeliest first."""
    direct = [remedy for remedy in remedies if remedy.strength == DIRECT]
    others = [remedy for remedy in remedies if 1 <= remedy.strength < DIRECT][:MOST_POINTED]
    return direct + [remedy for remedy in others if remedy.strength > RIVAL_SHARE * others[0].strength]


def _straightening(outcome: Outcome, before: Outcome) -> Gain:
    """The share of the slices' lean that is gone. Leaning slices fit as well, so no loss can judge a tilt."""
    first, second = before.evidence, outcome.evidence
    if not (first.leans and outcome.losses):
        return Gain(0.0, 0.0)
    error_px = math.hypot(first.lean_error_px, second.lean_error_px)
    return Gain(1 - second.lean_px / first.lean_px, error_px / first.lean_px)


def least_gain_of(remedy: Remedy, before: Outcome) -> float:
    return least_gain(before.explained) * (HIDDEN_SHARE if remedy.is_hidden else 1)


def enter(remedies: Sequence[Remedy], standing: Change, trials: Trials) -> list[Entry]:
    """Try each on top of the standing change. Those that the scan has no place for drop out."""
    if not remedies:
        return []
    before, *outcomes = trials([standing, *(joined(standing, remedy.change) for remedy in remedies)])
    entries = []
    for remedy, outcome in zip(remedies, outcomes, strict=True):
        gain = (
            _straightening(outcome, before)
            if remedy.name == "tilt"
            else gain_of(outcome.losses, before.losses)
        )
        # The steps that find the pixel also speed up the probe, so they can gain with no fault to find.
        is_idle = remedy.name == "pixel_size" and abs(outcome.evidence.pixel_scale - 1) < LEAST_RESCALING
        wins = gain.exceeds(least_gain_of(remedy, before)) and not is_idle
        if outcome.is_possible:
            entries.append(Entry(remedy, outcome, gain, wins))
    return entries


def is_as_good(outcome: Outcome, best: Outcome) -> bool:
    return not gain_of(best.losses, outcome.losses).exceeds(least_gain(outcome.explained))


def _winner_of(entries: Sequence[Entry]) -> Entry | None:
    """The simplest of those that no other clearly beats."""
    winners = [entry for entry in entries if entry.wins]
    if not winners:
        return None
    best = max(winners, key=lambda entry: (entry.remedy.name in PLAIN_TO_SEE, entry.gain.value))
    if best.remedy.name in PLAIN_TO_SEE:
        return best
    as_good = [entry for entry in winners if is_as_good(entry.outcome, best.outcome)]
    return min(as_good, key=lambda entry: entry.remedy.complexity)


def contest(
    remedies: Sequence[Remedy], is_loose: bool, entered: Callable[[Sequence[Remedy]], list[Entry]]
) -> Entry | None:
    """Try what the evidence points to. Unless that is decisive, also what it hints at or would miss."""
    pointed = _pointed_to(remedies)
    entries = entered(pointed)
    if not any(entry.wins and entry.gain.value > DECISIVE_GAIN for entry in entries):
        hinted = [each for each in remedies if each.is_hidden or (is_loose and each.strength >= HINT)]
        entries += entered([each for each in hinted if each not in pointed])
        if any(entry.wins for entry in entries):  # a lack of coherence passes for other faults, when faint
            tried = [*pointed, *hinted]
            entries += entered([each for each in remedies if each.name == "modes" and each not in tried])
    return _winner_of(entries)

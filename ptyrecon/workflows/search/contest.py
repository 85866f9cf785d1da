"""Remedies against a model as it stands: which of them wins, if any."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ptyrecon.analysis.judge import Gain, gain_of, least_gain
from ptyrecon.design.changes import Change, joined
from ptyrecon.workflows.search.bench import Outcome
from ptyrecon.workflows.search.remedies import DIRECT, Remedy

# Besides what shows directly, so many of the remedies that the residuals point to are tried at once,
MOST_POINTED = 3
# and only those with this share of the strongest evidence.
RIVAL_SHARE = 0.15

# Gives the outcome of each change to the design.
Trials = Callable[[Sequence[Change]], list[Outcome]]


@dataclass(frozen=True)
class Entry:
    remedy: Remedy
    outcome: Outcome
    gain: Gain  # over the model without it
    wins: bool


def pointed_to(remedies: Sequence[Remedy]) -> list[Remedy]:
    """`remedies` have the likeliest first."""
    direct = [remedy for remedy in remedies if remedy.strength == DIRECT]
    others = [remedy for remedy in remedies if 1 <= remedy.strength < DIRECT][:MOST_POINTED]
    return direct + [remedy for remedy in others if remedy.strength > RIVAL_SHARE * others[0].strength]


def enter(remedies: Sequence[Remedy], standing: Change, trials: Trials) -> list[Entry]:
    """Try each on top of the standing change. Those that the scan has no place for drop out."""
    before, *outcomes = trials([standing, *(joined(standing, remedy.change) for remedy in remedies)])
    entries = []
    for remedy, outcome in zip(remedies, outcomes, strict=True):
        gain = gain_of(outcome.losses, before.losses)
        if outcome.is_possible:
            entries.append(Entry(remedy, outcome, gain, wins=gain.exceeds(least_gain(before.explained))))
    return entries


def is_as_good(outcome: Outcome, best: Outcome) -> bool:
    return not gain_of(best.losses, outcome.losses).exceeds(least_gain(outcome.explained))


def winner_of(entries: Sequence[Entry]) -> Entry | None:
    """The simplest of those that no other clearly beats."""
    winners = [entry for entry in entries if entry.wins]
    if not winners:
        return None
    best = max(winners, key=lambda entry: entry.gain.value)
    as_good = [entry for entry in winners if is_as_good(entry.outcome, best.outcome)]
    return min(as_good, key=lambda entry: entry.remedy.complexity)

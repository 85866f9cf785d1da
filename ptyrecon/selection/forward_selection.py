"""Forward selection: which cures a fit should go on with. One rank does this alone.

The residuals rank the cures by a score test. In that order they go on from the present fit, on a patch of the
scan, beside a control that has none. The first that explains the misfit on held-out pixels is kept, unless an
alternative does as well more simply. The next must improve on it.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ptyrecon.analysis.gain import Gain, gain_of, least_gain
from ptyrecon.design.changes import REFINE, Change, changed, joined
from ptyrecon.design.stages import STRETCHES
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import InputError
from ptyrecon.report.wording import gain_in_words
from ptyrecon.selection.candidates import FAULTS, HINT, POINTED, PRIORS, Cure, cures_for
from ptyrecon.selection.evidence import Evidence, beyond_noise
from ptyrecon.selection.trial_runner import Outcome, TrialRunner

log = logging.getLogger(__name__)

LEAST_EXPLAINED = 0.1  # of the misfit beyond noise. A cure that takes less only stands in for another
LEAST_TO_BLAME = 0.5  # likewise, for naming a fault that the run may not cure
LEAST_FOR_COLOURS = 0.4  # likewise, as their many probes soak up a third of most faults
LEAST_THOROUGH_GAIN = 0.01  # of the whole loss
LEAST_RESCALING = 0.005
LEAST_RISE = 0.03  # of the gain, from one rung of a ladder to the next
UNTRIED = Gain(0.0, 0.0)
FAILED = Gain(-1.0, 0.0)  # it diverged, or the scan has no room for it


@dataclass(frozen=True)
class Weighed:
    cure: Cure
    gain: Gain = UNTRIED  # over the control
    outcome: Outcome | None = None  # if it pays
    is_chosen: bool = False
    is_to_blame: bool = True


def _is_beaten(outcome: Outcome, by: Outcome, least: float = 0.0) -> bool:
    return gain_of(by.trial.losses, outcome.trial.losses).exceeds(max(least, least_gain(outcome.explained)))


def _winner_of(weighed: Sequence[Weighed]) -> Weighed | None:
    """The simplest of those that pay, and that no other clearly beats."""
    paying = [(each, each.outcome) for each in weighed if each.outcome]
    unbeaten = [each for each, own in paying if not any(_is_beaten(own, other) for _, other in paying)]
    return min(unbeaten, key=lambda each: (each.cure.complexity, -each.gain.value), default=None)


class Selection:
    def __init__(
        self,
        runner: TrialRunner,
        start: Reconstruction | None,
        is_open: Callable[[Cure], bool],
        numbers: Iterator[int],
    ) -> None:
        """With no `start`, all starts anew. `is_open` says whether a cure is worth weighing at all."""
        self._numbers = numbers  # of the trials, for the log
        self._runner = runner
        self._is_thorough = runner.design.search is True
        self._is_open = is_open
        self._start = start
        self._standing: Change = {}
        self._last_winner: Outcome | None = None
        self._controls: dict[bool, Outcome | None] = {}  # by whether they start anew

    def _run(self, change: Change, starts_anew: bool) -> Outcome | None:
        return self._runner.run(joined(self._standing, change), None if starts_anew else self._start)

    def _control(self, starts_anew: bool = False) -> Outcome | None:
        starts_anew = starts_anew or self._start is None
        if starts_anew not in self._controls:
            self._controls[starts_anew] = self._run({}, starts_anew)
        return self._controls[starts_anew]

    def _suits(self, cure: Cure) -> bool:
        try:
            self._runner.opened(joined(self._standing, cure.change))
        except InputError:
            return False
        return self._is_open(cure)

    def _ranked(self, evidence: Evidence, direct: Sequence[Cure] = ()) -> list[Cure]:
        log.debug("%s", evidence)
        standing = changed(self._runner.design, self._standing)
        cures = [*direct, *cures_for(standing, self._runner.inputs.source, evidence)]
        return sorted(filter(self._suits, cures), key=lambda cure: -cure.strength)

    def _pays(self, cure: Cure, outcome: Outcome, control: Outcome) -> bool:
        # The steps that find the pixel also speed up the probe, so they can gain with no fault to find.
        stretch = (
            np.divide(outcome.result.pixel_m, control.result.pixel_m) - 1 if cure.name in STRETCHES else 1
        )
        if np.abs(stretch).max() < LEAST_RESCALING:
            return False
        least = LEAST_EXPLAINED * beyond_noise(control.residuals.over_noise)
        if self._is_thorough:
            least = 0 if cure.name in PRIORS else LEAST_THOROUGH_GAIN
        if self._last_winner:  # what mere patience still gains, a cure may only hasten
            least = max(least, gain_of(control.trial.losses, self._last_winner.trial.losses).value)
        return _is_beaten(control, outcome, least)

    def _weigh(self, cure: Cure) -> Weighed:
        control = self._control(starts_anew=cure.name in PRIORS)
        outcome = control and self._run(cure.change, cure.starts_anew)
        gain = gain_of(outcome.trial.losses, control.trial.losses) if outcome and control else FAILED
        pays = outcome is not None and control is not None and self._pays(cure, outcome, control)
        too_little = "" if pays or gain.value <= gain.error else ", which is too little"
        log.info(
            "Trial %d, in case %s: %s%s.",
            next(self._numbers),
            FAULTS[cure.name],
            gain_in_words(gain.value, gain.error),
            too_little,
        )
        if not (outcome and control):
            return Weighed(cure, gain)
        is_to_blame = gain.value > LEAST_TO_BLAME * beyond_noise(control.residuals.over_noise)
        return Weighed(cure, gain, outcome if pays else None, is_to_blame=is_to_blame)

    def _tuned(self, cure: Cure) -> Weighed:
        """If it pays, it goes up its ladder, or else down, for as long as each rung does clearly better."""
        first = best = self._weigh(cure)
        for ladder in cure.ladders if first.outcome else ():
            for change in ladder:
                rung = self._weigh(replace(cure, change=change))
                rise = rung.gain.value - best.gain.value if rung.outcome else -1
                best = rung if rise > 0 else best
                if rise < LEAST_RISE * best.gain.value:
                    break
            if best is not first:
                break
        control = self._control() if cure.name == "bandwidth" else None
        if control and best.gain.value < LEAST_FOR_COLOURS * beyond_noise(control.residuals.over_noise):
            return replace(best, outcome=None)
        return best

    def alone(self, cure: Cure) -> Weighed:
        """Of a cure that comes before all others."""
        weighed = self._weigh(cure)
        is_chosen = weighed.outcome is not None and not self._only_mimics_positions(cure, weighed.outcome)
        return replace(weighed, outcome=None, is_chosen=is_chosen)

    def _only_mimics_positions(self, cure: Cure, outcome: Outcome) -> bool:
        """A line that is a step off looks like a slip. Free positions then do better, and need no help."""
        freed: Change = {REFINE: ["positions"]}
        alternative = self._run(freed, starts_anew=True) if cure.name == "frame_order" else None
        if not (alternative and _is_beaten(outcome, by=alternative)):
            return False
        both = self._run(joined(cure.change, freed), starts_anew=True)
        return not (both and _is_beaten(alternative, by=both))

    def _try_in_order(self, cures: Sequence[Cure], least_strength: float) -> list[Weighed]:
        """Those that are pointed to are tried until one pays. Hints have no order, so all are tried."""
        weighed: list[Weighed] = []
        for cure in cures:
            paying = [each.cure for each in weighed if each.outcome]
            is_settled = any(each.strength >= POINTED for each in paying)
            is_alternative = any(cure.is_confused_with(each) for each in paying)
            if not cure.reason and (is_alternative or (cure.strength >= least_strength and not is_settled)):
                weighed.append(self._tuned(cure))
        return weighed

    def select(self, evidence: Evidence, direct: Sequence[Cure], follows_hints: bool) -> list[Weighed]:
        """All that was weighed, in order. `direct` are the cures that were worked out from the frames."""
        cures = self._ranked(evidence, direct)
        by_prior = [Weighed(cure, is_chosen=True) for cure in cures if cure.reason]
        least_strength = 0 if self._is_thorough else HINT if follows_hints else POINTED
        everything: list[Weighed] = []
        while True:
            weighed = self._try_in_order(cures, least_strength)
            winner = _winner_of(weighed)
            for each in weighed:
                cure = replace(each.cure, starts_anew=True) if self._start is None else each.cure
                everything.append(replace(each, cure=cure, outcome=None, is_chosen=each is winner))
            if not (winner and winner.outcome):
                break
            if winner.cure.starts_anew:  # so the present image is no ground for anything
                return everything
            self._last_winner = winner.outcome
            self._standing = joined(self._standing, winner.cure.change)
            self._start = winner.outcome.result
            self._controls = {}
            # A trial is short of convergence, so it takes clear evidence that lasts through the control.
            least_strength = POINTED
            cures = self._ranked(winner.outcome.evidence)
            if any(cure.strength >= POINTED for cure in cures) and (control := self._control()):
                cures = self._ranked(control.evidence)
        return everything + by_prior

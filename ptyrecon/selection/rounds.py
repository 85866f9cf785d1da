"""After a fit: how the run is to go on, or else what it concludes. One rank does this alone."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

from ptyrecon.analysis.diagnostics.outliers import Outliers
from ptyrecon.design.changes import advice_for, joined
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import InputError, RunWarning
from ptyrecon.selection.arrangement import arrangement_cures
from ptyrecon.selection.candidates import (
    ARRANGEMENTS,
    DIRECT,
    FAULTS,
    PRIORS,
    WIDER_WINDOW,
    Cure,
    needs_wider_window,
    outlier_cure,
)
from ptyrecon.selection.evidence import Evidence, beyond_noise
from ptyrecon.selection.forward_selection import Selection, Weighed
from ptyrecon.selection.geometry.alternatives import alternative_geometry, defocus_with, twin_geometry
from ptyrecon.selection.history import Entry, Searched
from ptyrecon.selection.trial_runner import TrialRunner

log = logging.getLogger(__name__)

MOST_ROUNDS = 6
NOT_RICHER = (*ARRANGEMENTS, "geometry", "twin", "epochs", *PRIORS)  # these cures add no unknowns
# The geometry is checked where so much of the signal is unexplained, or where the scan is too faint to say.
SUSPECT_UNEXPLAINED = 0.05
# A cure can hide most of a second fault, so after one even this little misfit beyond noise is looked into.
SUSPECT_EXCESS = 0.05


@dataclass(frozen=True)
class Findings:
    """What a finished fit shows."""

    result: Reconstruction
    evidence: Evidence
    symptoms: Sequence[RunWarning]
    outliers: Outliers
    is_early: bool  # whether it still improves so fast that nothing else can be blamed
    is_short: bool  # whether it had too few epochs to converge
    misfits: Sequence[float]  # after each epoch

    @property
    def epochs(self) -> int:
        return len(self.misfits)

    def symptom(self, code: str) -> RunWarning | None:
        return next((each for each in self.symptoms if each.code == code), None)


def _entry(weighed: Weighed, is_free: bool, epochs: int) -> Entry:
    cure = weighed.cure
    reason = cure.reason or f"In a trial, that lowered the loss on held-out pixels by {weighed.gain}"
    return Entry(
        change=cure.change,
        gain=round(weighed.gain.value, 6),
        gain_error=round(weighed.gain.error, 6),
        kept=weighed.is_chosen and is_free,
        name=cure.name,
        after_epoch=epochs,
        held=weighed.is_chosen and weighed.is_to_blame and not is_free,
        reason=reason if weighed.is_chosen else "",
    )


def _tell(entries: Sequence[Entry]) -> None:
    for entry in entries:
        if entry.kept:
            cure = advice_for(entry.change) or "train on"
            log.info("As %s, the run will %s. %s.", FAULTS[entry.name], cure, entry.reason)
        elif entry.reason:
            log.info(
                "It would help to %s, but the run is not free to.", advice_for(entry.change) or "train on"
            )


def _is_richer(searched: Searched) -> bool:
    return any(each.kept and each.name not in NOT_RICHER for each in searched.tried)


def _stages_of(design: DesignValues) -> list[dict[str, Any]]:
    return [stage.model_dump(mode="json") for stage in design.train_conf.stages]


class Round:
    def __init__(
        self,
        runner: TrialRunner,
        stated: DesignValues,
        found: frozenset[str],
        searched: Searched,
        findings: Findings,
    ) -> None:
        """`stated` is the design before any cure. `found` names its values that were `auto`."""
        self._stated = stated
        self._runner = runner
        self._found = found
        self._searched = searched
        self._findings = findings
        self._loaded = runner.inputs.loaded
        self._numbers = count(1 + sum(bool(entry.gain) for entry in searched.tried))

    def _is_open(self, name: str) -> bool:
        return name not in self._searched.rejected

    def _direct_cures(self) -> Iterator[Cure]:
        """Those that are worked out from the frames."""
        inputs = self._runner.inputs
        evidence = self._findings.evidence
        stop = self._runner.stop
        is_suspect = evidence.is_faint or evidence.unexplained > SUSPECT_UNEXPLAINED
        if (
            is_suspect
            and self._is_open("geometry")
            and (change := alternative_geometry(inputs, self._found, stop))
        ):
            yield Cure("geometry", change, DIRECT, starts_anew=True)
        if needs_wider_window(self._loaded.design, evidence) and self._is_open("oversample"):
            with suppress(InputError):  # the scan may have no place for it
                change = WIDER_WINDOW | defocus_with(WIDER_WINDOW, inputs, self._found, stop)
                yield Cure("oversample", change, DIRECT, starts_anew=True)

    def _more_epochs(self) -> Cure | None:
        findings = self._findings
        if unsettled := findings.symptom("not_converged"):
            return Cure("epochs", {}, reason=f"The misfit was falling by {unsettled.evidence:.0%} an epoch")
        round_epochs = sum(stage.epochs for stage in self._stated.train_conf.stages)
        if self._is_cured and findings.evidence.is_loose and findings.epochs > round_epochs:
            fall = 1 - findings.misfits[-1] / findings.misfits[-1 - round_epochs]
            if fall > beyond_noise(findings.evidence.chi2) > 0:
                return Cure("epochs", {}, reason=f"The last round lowered the misfit by {fall:.0%}")
        return None

    def _last_cure(self) -> Cure | None:
        """For a fit that no trial can improve. Until then its symptoms may only come from another fault."""
        findings = self._findings
        has_turned = any(each.name == "twin" for each in self._searched.tried)
        if (
            findings.symptom("like_twin")
            and not has_turned
            and (change := twin_geometry(self._runner.inputs))
        ):
            reason = "Both fit the frames alike, but matter is known to give the phase the other sign"
            return Cure("twin", change, starts_anew=True, reason=reason)
        source = self._runner.inputs.source
        return self._more_epochs() or outlier_cure(self._loaded.design, source, findings.outliers)

    @property
    def _is_cured(self) -> bool:
        return any(each.kept and each.change for each in self._searched.tried)

    def _is_free(self, cure: Cure) -> bool:
        """Stated epochs hold for the design as it was stated. A cure gets as many rounds as it needs."""
        return self._loaded.may_change(cure.name) or (cure.name == "epochs" and self._is_cured)

    def _is_worth_a_trial(self, cure: Cure) -> bool:
        """One that the design rules out is still tried on evidence, so that the verdict can name it."""
        return self._is_open(cure.name) and (cure.strength > 0 or self._is_free(cure))

    def _arrangements(self) -> list[Weighed]:
        """Until one pays. They are looked into before any richer model, and so not after one."""
        findings = self._findings
        is_suspect = findings.evidence.is_loose or findings.evidence.is_faint or findings.outliers.frames
        if not is_suspect or _is_richer(self._searched):
            return []
        weighed = []
        for cure, runner in arrangement_cures(self._runner):
            if self._is_open(cure.name):
                weighed.append(Selection(runner, None, self._is_worth_a_trial, self._numbers).alone(cure))
                if weighed[-1].is_chosen:
                    break
        return weighed

    def _weighed(self) -> list[Weighed]:
        findings = self._findings
        weighed = [] if findings.is_early else self._arrangements()
        is_healing = self._is_cured and self._more_epochs()
        if not (findings.is_early or is_healing or any(each.is_chosen for each in weighed)):
            # What a poor fit has made of the fault takes longer to undo than to start anew.
            start = None if findings.evidence.is_poor else findings.result
            selection = Selection(self._runner, start, self._is_worth_a_trial, self._numbers)
            is_suspect = self._is_cured and findings.evidence.excess > SUSPECT_EXCESS
            follows_hints = findings.evidence.is_loose or is_suspect
            weighed += selection.select(findings.evidence, list(self._direct_cures()), follows_hints)
        is_curing = any(each.is_chosen and self._is_free(each.cure) for each in weighed)
        if not is_curing and (cure := self._last_cure()) and self._is_free(cure):
            weighed.append(Weighed(cure, is_chosen=True))
        return weighed

    def decide(self) -> Searched:
        """May raise Stopped."""
        searched = self._searched
        findings = self._findings
        weighed = self._weighed()
        if findings.is_early and not weighed:
            return searched
        may_go_on = searched.rounds < MOST_ROUNDS
        entries = [_entry(each, may_go_on and self._is_free(each.cure), findings.epochs) for each in weighed]
        _tell(entries)
        kept = [each.cure for each, entry in zip(weighed, entries, strict=True) if entry.kept]
        rejected = [each.name for each in entries if not each.kept]
        held = [each for each in entries if each.held]
        searched = replace(
            searched,
            change=joined(searched.change, *(cure.change for cure in kept)),
            tried=[*searched.tried, *entries],
            rejected=[*searched.rejected, *rejected],
            held=searched.held or next(iter(held), None),
            concluded_at_epoch=None if kept else findings.epochs,
        )
        if not kept:
            return searched
        is_richer = _is_richer(searched)
        at_first = searched.unexplained_at_first or is_richer * findings.evidence.unexplained
        searched = replace(searched, rounds=searched.rounds + 1, unexplained_at_first=at_first)
        if not any(cure.starts_anew for cure in kept):
            return replace(searched, earlier_stages=_stages_of(self._loaded.design), starts_anew=False)
        # A richer model takes longer to settle, so it runs the stages twice, as it would have by going on.
        stages = _stages_of(self._stated) if is_richer else []
        return replace(searched, earlier_stages=stages, starts_anew=True, rejected=[], held=None)

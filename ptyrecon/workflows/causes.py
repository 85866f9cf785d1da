"""Names the likeliest cause of a fit's residuals, by trials on one rank of what they point to."""

import logging
from collections.abc import Sequence
from functools import cache

from ptyrecon.analysis.fit_diagnoses import describe_fit
from ptyrecon.analysis.residuals import Residuals
from ptyrecon.design.changes import Change, advice_for
from ptyrecon.messages import RunWarning
from ptyrecon.workflows.search.bench import Bench, Outcome
from ptyrecon.workflows.search.contest import Entry, contest, enter
from ptyrecon.workflows.search.evidence import Evidence
from ptyrecon.workflows.search.remedies import DIRECT, FAULTS, Remedy, remedies_for

log = logging.getLogger(__name__)


def _explains_the_run(entry: Entry, evidence: Evidence) -> bool:
    """A short trial that still fits worse than the run did may only have gained by converging sooner."""
    shows_directly = entry.remedy.strength == DIRECT and not entry.remedy.is_hidden
    return shows_directly or entry.outcome.evidence.chi2 < evidence.chi2


def find_cause(bench: Bench, evidence: Evidence) -> Entry | None:
    """`evidence` is from the run itself."""
    design = bench.inputs.loaded.design
    remedies = remedies_for(design, bench.inputs.source, evidence, bench.direct_remedies(evidence))
    if not evidence.is_loose:  # so that a sound run costs no trial
        remedies = [remedy for remedy in remedies if remedy.strength >= 1]

    unchanged = cache(lambda: bench.run({}))

    def trials(changes: Sequence[Change]) -> list[Outcome]:
        return [bench.run(change) if change else unchanged() for change in changes]

    def entered(some: Sequence[Remedy]) -> list[Entry]:
        if some:
            log.info("Trying whether %s.", "; or ".join(dict.fromkeys(FAULTS[each.name] for each in some)))
        entries = enter(some, {}, trials)
        log.debug("Gains: %s", "; ".join(f"{entry.remedy.name} {entry.gain}" for entry in entries))
        return [entry for entry in entries if _explains_the_run(entry, evidence)]

    return contest(remedies, evidence.is_loose, entered)


def cause_warning(cause: Entry, residuals: Residuals, is_searched: bool) -> RunWarning:
    name = cause.remedy.name
    advice = advice_for(cause.remedy.change)
    measure = "the lean of the slices" if name == "tilt" else "the loss on unfitted pixels"
    message = (
        f"Most likely, {FAULTS[name]}: in a short trial, modelling that lowered {measure} by {cause.gain}. "
        f"To do so, {advice}."
    )
    if name == "pixel_size":
        scale = cause.outcome.evidence.pixel_scale - 1
        message += f" The pixel is {scale:+.1%} off, and so are all lengths, unless both motors err alike."
    if cause.outcome.evidence.is_loose and not is_searched:
        message += " That may not be all; --search looks further."
    message += f" {describe_fit(residuals)}"
    if name == "modes":
        return RunWarning("too_few_modes", message, cause.gain.value)
    return RunWarning("poor_fit", message, residuals.over_noise)

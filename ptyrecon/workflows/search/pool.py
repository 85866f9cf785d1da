"""Shares trials among the ranks, and keeps their outcomes, so that a stopped search loses none.

A trial starts from nothing and runs on one rank, so its outcome does not depend on which, or on how many
there are. The search itself is a function of the outcomes: to resume is to replay it.
"""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError
from pydantic.config import ConfigDict

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.design.changes import Change
from ptyrecon.io.files import replace_text
from ptyrecon.workflows.search.bench import Bench, Outcome

log = logging.getLogger(__name__)

_OUTCOMES = TypeAdapter(dict[str, Outcome], config=ConfigDict(ser_json_inf_nan="constants"))


def _key(change: Change) -> str:
    return json.dumps(change, sort_keys=True)


class Pool:
    """Its methods run on all ranks together."""

    def __init__(self, bench: Bench, ranks: Ranks, stop: StopRequest, journal: Path) -> None:
        """`journal` is a file for this scan and this design alone."""
        self._bench = bench
        self._ranks = ranks
        self._stop = stop
        self._journal = journal
        self._outcomes: dict[str, Outcome] = {}
        text = ""
        if ranks.is_first:
            with suppress(OSError, UnicodeError):  # the trials are then run again
                text = journal.read_text()
        text = ranks.text_from(0, text)
        with suppress(ValidationError):
            self._outcomes = _OUTCOMES.validate_json(text)
            log.info("Going on with the search, after %d trials.", len(self._outcomes))

    def _run(self, change: Change) -> Outcome:
        outcome = self._bench.run(change)
        return outcome if change else replace(outcome, direct=self._bench.direct_remedies(outcome.evidence))

    def _run_together(self, changes: Sequence[Change]) -> None:
        """One for each of the first ranks."""
        ranks = self._ranks
        text = ""
        with ranks.refusing_together(), suppress(Stopped):
            if ranks.rank < len(changes):
                change = changes[ranks.rank]
                text = _OUTCOMES.dump_json({_key(change): self._run(change)}).decode()
        texts = [ranks.text_from(rank, text) for rank in range(len(changes))]
        for each in filter(None, texts):
            self._outcomes |= _OUTCOMES.validate_json(each)
        if ranks.is_first and any(texts):
            with suppress(OSError):  # the run says so when it has to write for good
                replace_text(self._journal, _OUTCOMES.dump_json(self._outcomes).decode())
        if ranks.those_where(bool(self._stop)) or not all(texts):
            raise Stopped

    def outcomes(self, changes: Sequence[Change]) -> list[Outcome]:
        new = list({_key(each): each for each in changes if _key(each) not in self._outcomes}.values())
        for start in range(0, len(new), self._ranks.world_size):
            self._run_together(new[start : start + self._ranks.world_size])
        return [self._outcomes[_key(change)] for change in changes]

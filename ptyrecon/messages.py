"""What the program has to tell its user: refusals and warnings."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from enum import IntEnum
from pathlib import Path
from typing import Any

# The codes of two warnings.
GPUS_UNUSED = "gpus_unused"
GPU_FALLBACK = "gpu_fallback"


class ExitStatus(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    DIVERGED = 3
    INTERRUPTED = 75


class InputError(Exception):
    """Bad input. The message names the cause and the cure; `key` is the dotted design key at fault."""

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class WriteError(OSError):
    """A file could not be written. Whatever was there before is still whole."""

    def __init__(self, path: object, cause: str) -> None:
        super().__init__(f"cannot write {path}: {cause}. Make room, or choose another place.")
        self.path = path
        self.cause = cause


@dataclass(frozen=True)
class RunWarning:
    """An entry of the summary's `warnings`. Scripts match on `code`, so codes never change."""

    code: str
    message: str
    evidence: float | None = None  # the number that a diagnosis rests on

    def as_written(self) -> dict[str, str | float]:
        return {"code": self.code, "message": self.message} | (
            {} if self.evidence is None else {"evidence": float(self.evidence)}
        )


def gpu_fallback(what: str, cause: object) -> RunWarning:
    first_line = (str(cause).strip() or type(cause).__name__).splitlines()[0]
    return RunWarning(
        GPU_FALLBACK, f"{what} failed its check, so the run goes on more slowly without: {first_line:.200}"
    )


def listed(items: Any, most: int = 8) -> str:
    """The first few, and of paths only their names."""
    shown = [item.name if isinstance(item, Path) else str(item) for item in items[:most]]
    return ", ".join(shown) + (", ..." if len(items) > most else "")


def suggest(given: object, valid: Iterable[str], most_listed: int = 30) -> str:
    """The end of a refusal: the nearest valid name, then all of them."""
    names = list(valid)
    by_lower_case = {name.lower(): name for name in names}
    nearest = get_close_matches(str(given).lower(), by_lower_case, n=1)
    guess = f"Did you mean '{by_lower_case[nearest[0]]}'? " if nearest else ""
    more = f" and {len(names) - most_listed} more" if len(names) > most_listed else ""
    return f"{guess}Choose from: {', '.join(names[:most_listed]) or '(none)'}{more}."

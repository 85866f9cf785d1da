"""The `sum_train.yaml` of a whole series."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from ptyrecon.io.files import replace_text
from ptyrecon.io.folder import SUMMARY_NAME
from ptyrecon.io.summary import FORMAT_VERSION, Grade, Status, read_summary
from ptyrecon.messages import InputError, RunWarning

_START = f"format_version: {FORMAT_VERSION}\npurpose: ".encode()


@dataclass
class ScanEntry:
    """None stands for what is not known, or does not apply."""

    name: str
    status: str = "waiting"  # or that of its run
    verdict: str | None = None
    cause: str | None = None
    angle_deg: float | None = None
    energy_ev: float | None = None
    chi2: float | None = None
    misfit: float | None = None
    counts_per_frame: float | None = None
    total_phase: float | None = None  # in rad·m²: the integral of the projected phase, where it has a zero
    reference: str | None = None
    in_stack: bool = False
    shift_px: list[float] | None = None
    optical_density: float | None = None
    outlier: str | None = None  # why it stands out
    error: str | None = None


@dataclass
class SeriesSummary:
    purpose: str
    status: Status
    design: str
    facility: str
    exp_name: str
    launcher: str
    world_size: int
    verdict: Grade | None = None
    error: str | None = None
    provenance: dict[str, str] = field(default_factory=dict)
    settled_on: str | None = None  # the scan that gave geometry, model and probe
    calibration: dict[str, Any] = field(default_factory=dict)
    searched: dict[str, Any] = field(default_factory=dict)
    alignment: dict[str, Any] = field(default_factory=dict)
    volume: dict[str, Any] | None = None
    timing: dict[str, float] = field(default_factory=dict)
    warnings: list[RunWarning] = field(default_factory=list)
    scans: list[ScanEntry] = field(default_factory=list)
    # Scans whose files have gone, and the place of each in the list of angles or energies, from 0.
    absent_scans: dict[str, int] | None = None
    fsc: dict[str, list[float]] | None = None  # the Fourier shell correlation of the two-step volume

    @property
    def tally(self) -> str:
        statuses = [entry.status for entry in self.scans]
        counts = ", ".join(f"{statuses.count(status)} {status}" for status in sorted(set(statuses)))
        stacked = sum(entry.in_stack for entry in self.scans)
        return f"{len(statuses)} scans: {counts}" + (f"; {stacked} in the stack" if stacked else "")


def _known(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def write_series_summary(summary: SeriesSummary, folder: Path) -> None:
    tree: dict[str, Any] = {"format_version": FORMAT_VERSION} | _known(asdict(summary))
    tree["warnings"] = [warning.as_written() for warning in summary.warnings]
    tree["scans"] = list(map(_known, tree["scans"]))
    replace_text(folder / SUMMARY_NAME, yaml.safe_dump(tree, sort_keys=False, allow_unicode=True))


def mark_failed(folder: Path) -> None:
    """In place, which needs no room on a full disk."""
    with (folder / SUMMARY_NAME).open("rb+") as file:
        head = file.read(len(_START) + 100)
        file.seek(0)
        file.write(head.replace(b"\nstatus: running\n", b"\nstatus: failed \n"))


def is_series(folder: Path) -> bool:
    try:
        with (folder / SUMMARY_NAME).open("rb") as file:
            return file.read(len(_START)) == _START
    except OSError:
        return False


def read_series_summary(folder: Path) -> SeriesSummary:
    try:
        return TypeAdapter(SeriesSummary).validate_python(read_summary(folder))
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"the summary of {folder} is damaged or was edited, at {key}.") from None

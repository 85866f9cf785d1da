"""Many runs side by side."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from ptyrecon.design.document import MAX_BYTES, parse_yaml
from ptyrecon.design.overrides import flattened
from ptyrecon.design.units import LENGTH, format_length
from ptyrecon.io.folder import DESIGN_NAME, LOG_NAME, RESULT_NAME, SCANS_NAME, SUMMARY_NAME
from ptyrecon.io.series_summary import is_series
from ptyrecon.io.summary import read_summary
from ptyrecon.messages import InputError
from ptyrecon.report.wording import printable

MAX_DEPTH = 3
MAX_SETTINGS_SHOWN = 8
UNREAD = ("damaged", "not begun")  # the statuses of runs that have no summary to read
FIGURES = ("val_loss", "misfit", "nrmse", "resolution_m")
Row = dict[str, Any]


def find_runs(path: Path, depth: int = MAX_DEPTH) -> list[Path]:
    """The run that a path is, or else those inside it."""
    if is_series(path):
        return find_runs(path / SCANS_NAME, 1)
    if any((path / name).is_file() for name in (SUMMARY_NAME, DESIGN_NAME, RESULT_NAME, LOG_NAME)):
        return [path]
    folders = sorted(inner for inner in path.glob("*") if inner.is_dir()) if depth else []
    return [run for folder in folders for run in find_runs(folder, depth - 1)]


def _settings(run: Path) -> dict[str, Any]:
    try:
        with ((run.parent if run.is_file() else run) / DESIGN_NAME).open("rb") as file:
            return dict(flattened(parse_yaml(file.read(MAX_BYTES + 1), DESIGN_NAME).tree or {}))
    except (OSError, InputError):
        return {}


def _number(value: Any) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def row_of(run: Path) -> Row:
    row: Row = {
        "run": str(run),
        "status": "damaged",
        **dict.fromkeys((*FIGURES, "train_s", "world_size", "epochs_done")),
    }
    row |= {"warnings": [], "verdict": None, "data_id": None, "error": None, "settings": {}}
    if (run / LOG_NAME).is_file() and not any((run / name).exists() for name in (SUMMARY_NAME, RESULT_NAME)):
        return row | {"status": "not begun", "error": "it has not come to its first epoch. Its log says why."}
    try:
        summary = read_summary(run)
        # A run that has not ended has only its last epoch to show.
        latest = (summary["history"] or [{}])[-1] | summary["final"]
        found: Row = {key: _number(latest.get(key)) for key in FIGURES}
        found |= {key: int(summary[key]) for key in ("world_size", "epochs_done")}
        found |= {
            key: None if summary.get(key) is None else str(summary[key])
            for key in ("verdict", "data_id", "error")
        }
        found |= {"status": str(summary["status"]), "train_s": _number(summary["timing"].get("train_s"))}
        found["warnings"] = list(dict.fromkeys(str(warning["code"]) for warning in summary["warnings"]))
    except InputError as error:
        return row | {"error": str(error)}
    except (KeyError, TypeError, AttributeError, ValueError, OverflowError) as error:
        return row | {"error": f"the summary of {run} is damaged or was edited: {error!r}."}
    return row | found | {"settings": _settings(run)}


def compare(runs: Sequence[Path]) -> list[Row]:
    """Best first. Each row keeps the settings that differ, and says whether it compares with the first."""
    rows = [row_of(run) for run in runs]
    rows.sort(
        key=lambda row: (
            row["status"] in UNREAD,
            *(math.inf if row[key] is None else row[key] for key in FIGURES[:2]),
        )
    )
    settings = [row["settings"] for row in rows if row["settings"]]
    keys = dict.fromkeys(
        key for each in settings for key in each if key != "base_path" and not key.endswith(".decay_epochs")
    )
    differing = [key for key in keys if len({str(each.get(key)) for each in settings}) > 1]
    for row in rows:
        row["settings"] = {key: row["settings"].get(key) for key in differing}
        row["comparable"] = row["data_id"] == rows[0]["data_id"] and row["status"] not in UNREAD
    return rows


def _cell(value: Any) -> Any:
    """Text that a spreadsheet will not take for a formula."""
    if value is None or isinstance(value, int | float):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") else text


def csv_of(rows: Sequence[Row]) -> str:
    """All rows have the same keys."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_cell, rows[0]))
    writer.writerows(map(_cell, row.values()) for row in rows)
    return text.getvalue()


def as_csv(rows: Sequence[Row]) -> str:
    return csv_of(
        [
            {key: value for key, value in row.items() if key != "settings"}
            | row["settings"]
            | {"warnings": " ".join(row["warnings"])}
            for row in rows
        ]
    )


def _notes(rows: Sequence[Row]) -> Iterator[str]:
    whole = [row for row in rows if row["status"] not in UNREAD]
    if not all(row["comparable"] for row in whole):
        yield (
            "* Not comparable with the first: it has other frames, another mask or crop, "
            "or other held-out frames."
        )
    if any(row["val_loss"] is None for row in whole):
        yield (
            "Runs with no val_loss are ranked by misfit, which is not comparable between models, "
            "as it favours the larger. Set data.validation_fraction."
        )
    yield from (f"{row['run']}: {row['error']}" for row in rows if row["error"])


def _rounded(value: Any) -> Any:
    """A resolved design states lengths with all their digits."""
    if isinstance(value, list):
        return list(map(_rounded, value))
    number, _, unit = str(value).partition(" ")
    with suppress(ValueError, KeyError):
        return format_length(float(number) * LENGTH.sizes[unit])
    return value


def _setting(key: str, value: Any) -> str:
    for prefix in ("train_conf.stages.0.", "train_conf.", "model.", "geometry."):
        key = key.removeprefix(prefix)
    return f"{printable(key)}: {printable(_rounded(value))}"


def _details(row: Row) -> str:
    """What sets a run apart, for the lines below its figures."""
    settings = [_setting(key, value) for key, value in row["settings"].items() if value is not None]
    more = [f"and {len(settings) - MAX_SETTINGS_SHOWN} more"] if len(settings) > MAX_SETTINGS_SHOWN else []
    warnings = [f"warnings: {printable(', '.join(row['warnings']))}"] if row["warnings"] else []
    return "; ".join([*settings[:MAX_SETTINGS_SHOWN], *more, *warnings])


def as_table(rows: Sequence[Row]) -> Group:
    """It fits any terminal, since the last column wraps."""
    columns: dict[str, list[Any]] = {
        "verdict": [row["verdict"] or row["status"] for row in rows],
        "held-out\nloss": [row["val_loss"] for row in rows],
        "misfit": [row["misfit"] for row in rows],
        "error": [row["nrmse"] for row in rows],
        "resolution": [row["resolution_m"] and format_length(row["resolution_m"], 3) for row in rows],
        "time": [row["train_s"] and f"{row['train_s']:.0f} s" for row in rows],
    }
    columns = {name: values for name, values in columns.items() if any(value is not None for value in values)}
    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(name, no_wrap=True)
    table.add_column("run, and what differs", overflow="fold")
    for row, values in zip(rows, zip(*columns.values(), strict=True), strict=True):
        is_apart = not row["comparable"] and row["status"] not in UNREAD
        run = Text(printable(row["run"]) + " *" * is_apart, "bold")
        run = Text.assemble(run, "\n", details) if (details := _details(row)) else run
        table.add_row(*(Text("" if value is None else printable(value)) for value in values), run)
    return Group(table, *(Text("\n" + printable(note), "yellow") for note in _notes(rows)))

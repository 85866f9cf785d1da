"""Many runs side by side."""

import csv
import io
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from ptyrecon.design.document import MAX_BYTES, parse_yaml
from ptyrecon.design.overrides import flattened
from ptyrecon.design.units import format_length
from ptyrecon.io.folder import DESIGN_NAME, LOG_NAME, RESULT_NAME, SCANS_NAME, SUMMARY_NAME
from ptyrecon.io.series_summary import is_series
from ptyrecon.io.summary import read_summary
from ptyrecon.messages import InputError
from ptyrecon.report.text import printable

MAX_DEPTH = 3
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
            row["status"] == "damaged",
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
        row["comparable"] = row["data_id"] == rows[0]["data_id"] and row["status"] != "damaged"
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
    whole = [row for row in rows if row["status"] != "damaged"]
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


def as_table(rows: Sequence[Row]) -> Group:
    columns: dict[str, list[Any]] = {
        "run": [row["run"] + " *" * (not row["comparable"] and row["status"] != "damaged") for row in rows]
    }
    for key in rows[0]["settings"]:
        columns[key.removeprefix("train_conf.").removeprefix("model.")] = [
            row["settings"][key] for row in rows
        ]
    columns |= {key: [row[key] for row in rows] for key in FIGURES[:3]}
    columns["resolution"] = [row["resolution_m"] and format_length(row["resolution_m"], 3) for row in rows]
    columns |= {
        name: [row[key] for row in rows]
        for name, key in (("time (s)", "train_s"), ("ranks", "world_size"), ("status", "status"))
    }
    columns["verdict"] = [row["verdict"] for row in rows]
    columns["warnings"] = [" ".join(row["warnings"]) or None for row in rows]
    columns = {name: values for name, values in columns.items() if any(value is not None for value in values)}
    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(Text(printable(name)), overflow="fold")
    for values in zip(*columns.values(), strict=True):
        table.add_row(*(Text("" if value is None else printable(value, 5)) for value in values))
    return Group(table, *(Text("\n" + printable(note), "yellow") for note in _notes(rows)))

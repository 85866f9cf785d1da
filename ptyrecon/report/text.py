"""A summary for the terminal."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from ptyrecon.design.changes import advice_for
from ptyrecon.io.provenance import provenance_text
from ptyrecon.report.wording import LABELS, outcome_of, printable, sentence, timing_in_words, verdict_text

MAX_EPOCHS_SHOWN = 12
PIPE_COLUMNS = 100


def pairs(values: Mapping[str, Any]) -> str:
    """By their keys in the summary, for lines that repeat."""
    return "  ".join(f"{key} {printable(value)}" for key, value in values.items())


def terminal() -> Console:
    """A pipe gets lines of a usual width, unless COLUMNS says otherwise."""
    console = Console()
    if not (console.is_terminal or "COLUMNS" in os.environ):
        console.width = PIPE_COLUMNS
    return console


def _history_table(history: list[dict[str, Any]]) -> Table:
    keys = [
        key
        for key in ("epoch", "engine", "misfit", "loss", "val_loss", "nrmse")
        if any(key in each for each in history)
    ]
    table = Table(box=None, pad_edge=False)
    for key in keys:
        table.add_column(LABELS.get(key, key), justify="right", overflow="fold")
    stride = -(-len(history) // MAX_EPOCHS_SHOWN)
    for entry in [*history[:-1:stride], history[-1]]:
        table.add_row(*(Text(printable(entry.get(key, ""))) for key in keys))
    return table


def add_rows(table: Table, rows: Mapping[str, Any]) -> None:
    """Without those that are empty."""
    for label, text in rows.items():
        if text:
            table.add_row(label, Text(printable(text)))


def labelled(rows: Mapping[str, Any]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    add_rows(table, rows)
    return table


def warning_rows(table: Table, warnings: Iterable[Mapping[str, Any]]) -> None:
    for warning in warnings:
        table.add_row("warning", Text(printable(f"{warning['message']} [{warning['code']}]"), "yellow"))


def _joined(words: Mapping[str, str]) -> str:
    return "; ".join(f"{label} {text}" for label, text in words.items())


def describe_run(summary: Mapping[str, Any]) -> Group:
    """The verdict comes first, and then what casts doubt on it."""
    grade = summary.get("verdict")
    status = f"{summary['status']}, {summary['epochs_done']} of {summary['epochs_planned']} epochs"
    verdict = verdict_text(grade, summary.get("cause")).removeprefix("Verdict: ") if grade else "none yet"
    table = labelled(
        {"verdict": verdict, "run": summary["exp_name"], "status": status, "error": summary.get("error")}
    )
    warning_rows(table, summary["warnings"])
    for entry in summary.get("search") or ():
        table.add_row(
            "tried", Text(printable(f"{advice_for(entry['change']) or 'train on'}. {outcome_of(entry)}"))
        )
    rows = {
        "fit": sentence(summary.get("final", {})),
        "found": sentence(summary.get("calibration", {})),
        "refined": sentence(summary.get("refinement", {})),
        "reference": sentence(
            {key: value for key, value in summary.get("reference", {}).items() if key != "note"}
        ),
        "frames": f"{summary['num_frames']}, in batches of {summary['global_batch_size']}",
        "cleaning": sentence(summary.get("cleaning", {})),
        "machine": f"{summary['world_size']} x {summary['device']} at {summary['facility']}",
        "time": _joined(timing_in_words(summary.get("timing", {}), summary["world_size"])),
        "origin": provenance_text(summary.get("provenance")),
    }
    add_rows(table, rows)
    return Group(table, "", _history_table(summary["history"])) if summary["history"] else Group(table)

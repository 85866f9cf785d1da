"""A series for the terminal, and as rows for its report and for spreadsheets."""

from dataclasses import asdict
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from ptyrecon.design.changes import advice_for
from ptyrecon.io.provenance import provenance_text
from ptyrecon.io.series_summary import ScanEntry, SeriesSummary
from ptyrecon.report.text import labelled, warning_rows
from ptyrecon.report.wording import printable, sentence

HEADINGS = {
    "angle_deg": "angle (°)",
    "energy_ev": "energy (eV)",
    "chi2": "χ²",
    "counts_per_frame": "counts",
    "shift_px": "shift (px)",
    "optical_density": "optical density",
}


def rows_of(summary: SeriesSummary) -> list[dict[str, Any]]:
    return [asdict(entry) for entry in summary.scans]


def remark_on(entry: ScanEntry) -> str:
    """Empty if nothing is amiss."""
    doubt = f"{entry.verdict}: {entry.cause}" if entry.cause else None
    return "; ".join(
        filter(None, (entry.error, doubt, entry.outlier, "diverged" * (entry.status == "diverged")))
    )


def columns_of(summary: SeriesSummary) -> dict[str, list[str]]:
    """Those that say something, as text."""
    keys = ["name", "status", "verdict", "chi2", "counts_per_frame", "shift_px", "optical_density"]
    keys[1:1] = {"tomography": ["angle_deg"], "spectroscopy": ["energy_ev"]}.get(summary.purpose, [])
    columns = {key: [getattr(entry, key) for entry in summary.scans] for key in keys}
    columns["remark"] = [remark_on(entry) or None for entry in summary.scans]
    return {
        HEADINGS.get(key, key): [
            "" if value is None else printable(value, 7 if key == "energy_ev" else 4) for value in values
        ]
        for key, values in columns.items()
        if any(value is not None for value in values)
    }


def describe_series(summary: SeriesSummary) -> Group:
    facts = labelled(
        {
            "verdict": summary.verdict or "none yet",
            "series": f"{summary.exp_name}, for {summary.purpose}",
            "status": f"{summary.status}; {summary.tally}",
            "error": summary.error,
            "settled on": summary.settled_on,
            "found": sentence(summary.calibration),
            "cures": advice_for(summary.searched),
            "alignment": sentence(summary.alignment),
            "volume": sentence(summary.volume or {}),
            "origin": provenance_text(summary.provenance),
        }
    )
    warning_rows(facts, [warning.as_written() for warning in summary.warnings])
    columns = columns_of(summary)
    table = Table(box=None, pad_edge=False)
    for name in columns:
        table.add_column(Text(name), overflow="fold")
    for entry, cells in zip(summary.scans, zip(*columns.values(), strict=True), strict=True):
        table.add_row(*map(Text, cells), style="yellow" if remark_on(entry) else None)
    return Group(facts, "", table)

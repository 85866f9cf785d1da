"""Which row of a table of angles or energies is whose, by the files' names or the scans' numbers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

from ptyrecon.io.tables.scans import Labels, is_whole
from ptyrecon.messages import InputError, listed

_FILE_NAME = re.compile(r".*[^\W\d].*\.[^\W\d]\w*")
Rows = list[list[int]]  # for each scan, the rows that have its label


@dataclass(frozen=True)
class Named:
    name: str  # of its folder in scans/
    path: Path


def stem_of(path: Path | PureWindowsPath) -> str:
    """A dot before a number is part of the name, as in the folder scan_2.5."""
    return path.name if path.suffix[1:2].isdigit() else path.stem


def _spellings(path: Path | PureWindowsPath) -> list[str]:
    """From the most particular. The table may be from another machine, and older than a conversion."""
    in_folder = f"{path.parent.name}_{stem_of(path)}"
    return [each.casefold() for each in (in_folder, path.name, stem_of(path))]


def _by_name(scans: Sequence[Named], labels: Labels) -> Rows:
    rows: dict[str, list[int]] = {}
    for row, cell in enumerate(labels.cells):
        for spelling in set(_spellings(PureWindowsPath(cell.rstrip(":= ")))):
            rows.setdefault(spelling, []).append(row)
    spellings = ([scan.name.casefold(), *_spellings(scan.path)] for scan in scans)
    return [next((rows[each] for each in own if each in rows), []) for own in spellings]


def _by_number(scans: Sequence[Named], labels: Labels) -> Rows:
    """The last number in the names that tells the scans apart."""
    rows: dict[int, list[int]] = {}
    for row, cell in enumerate(labels.cells):
        if is_whole(cell):
            rows.setdefault(int(cell), []).append(row)
    from_last = ([int(each) for each in reversed(re.findall("[0-9]+", scan.name))] for scan in scans)
    numbers = next((each for each in zip(*from_last, strict=False) if len(set(each)) == len(scans)), ())
    return [rows.get(number, []) for number in numbers]


def _is_varied(labels: Labels) -> bool:
    """As names are, and notes and settings are not."""
    return all(labels.cells) and 2 * len(set(labels.cells)) > len(labels.cells)


def _seems_to_name_scans(labels: Labels) -> bool:
    if labels.counts_rows:
        return False
    if labels.is_headed_as_scans or all(map(_FILE_NAME.fullmatch, labels.cells)):
        return _is_varied(labels)
    is_numbered = all(is_whole(cell) or re.fullmatch(r"[^\W\d].*\d.*", cell) for cell in labels.cells)
    return not labels.name and is_numbered and _is_varied(labels)


def _one_each(scans: Sequence[Named], found: Rows, key: str) -> list[int]:
    unclear = [scan.name for scan, rows in zip(scans, found, strict=True) if len(rows) != 1]
    if unclear or len({rows[0] for rows in found}) < len(scans):
        names = listed(unclear or [scan.name for scan in scans])
        raise InputError(f"the table has no row, or several, for {names}. Give each one of its own.", key)
    return [rows[0] for rows in found]


def rows_by_label(scans: Sequence[Named], columns: list[Labels], key: str) -> list[int] | None:
    """None if no column says whose the rows are. One that seems to, and fits no scan, is refused."""
    columns = sorted(columns, key=lambda labels: (not labels.is_headed_as_scans, labels.counts_rows))
    by_name = [_by_name(scans, labels) for labels in columns if not all(map(is_whole, labels.cells))]
    found = max(by_name, key=lambda rows: sum(map(bool, rows)), default=[])
    if any(found):
        return _one_each(scans, found, key)
    for labels in filter(_is_varied, columns):
        found = _by_number(scans, labels)
        if labels.counts_rows and not labels.is_headed_as_scans:
            # It may count from 0 where the files count from 1, so only their order can be trusted.
            if all(found) and found and found[0] != [0]:
                raise InputError(
                    "a column could count the rows or give the scans' numbers, and the two differ. "
                    "Head it 'scan' if it gives the numbers, or else remove it.",
                    key,
                )
        elif any(found):
            return _one_each(scans, found, key)
    for labels in filter(_seems_to_name_scans, columns):
        raise InputError(
            f"the table's labels, such as '{labels.cells[0]:.60}', fit none of the scans, such as "
            f"{scans[0].name}. Give the files' names, or remove that column to go by the rows' order.",
            key,
        )
    return None

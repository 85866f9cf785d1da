"""Which columns of a table are the positions, along which axes, and in which unit."""

import re
from array import array
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np

from ptyrecon.io.growing import remembered
from ptyrecon.io.tables.headers import (
    MAX_NAME_WORDS,
    axes_of,
    lists_x_then_y,
    unit_named,
    unit_of,
    unknown_unit,
    words,
)
from ptyrecon.io.tables.parser import Subject, Table
from ptyrecon.io.tables.text import NUMBER
from ptyrecon.messages import InputError, suggest

KEY = "data.positions"
MAX_BYTES = 2**30
SHORT_NAME_CHARS = 3
# A column that varies less than this share of the other is not scanned.
MIN_EXTENT_SHARE = 0.01
_COUNTER = re.compile(r"index|idx|frame|point|number|no\.?|id|time", re.IGNORECASE)
_FRAME = re.compile(r"(frame|trigger|image)( ?(no|nr|num|number|index|idx|id))?")
_POSITIONS = Subject(KEY, "two numbers", 2, lambda names: {"x", "y"} <= set(axes_of(names)), unit_named)


@dataclass(frozen=True)
class PositionTable:
    values: np.ndarray  # (rows, 2), the chosen columns
    axes: tuple[str, str] | None  # what the header calls them
    unit: str | None  # as the header states it
    frame_numbers: np.ndarray | None = None  # (rows,), if it has more rows than there are frames, and says


def _names_columns(table: Table, names: list[str]) -> bool:
    """Whether the header is one, and not a title or a remark that happens to have as many words."""
    if table.header is None or any(map(NUMBER.fullmatch, table.names)):
        return False
    is_sentence = any(len(words(name)) > MAX_NAME_WORDS for name in table.names)
    if any(axes_of(table.names)) or not (table.separator == " " or table.header.is_comment or is_sentence):
        return True
    first, second = names
    is_short = max(len(first), len(second)) <= SHORT_NAME_CHARS
    return is_short or SequenceMatcher(None, first, second).ratio() > 0.6


def _has_unit(name: str) -> bool:
    return bool(unit_of(name) or unknown_unit(name))


def _column_called(table: Table, name: str | int) -> int:
    if isinstance(name, int):
        if name > table.width:
            table.refuse(table.line, f"there is no column {name}, only {table.width}.")
        return name - 1
    wanted = words(name)
    found = [index for index, cell in enumerate(table.names) if words(cell) == wanted]
    found = found or [
        index for index, cell in enumerate(table.names) if _has_unit(cell) and words(cell)[:-1] == wanted
    ]
    if len(found) != 1:
        table.refuse(table.line, f"no single column is named '{name}'. {suggest(name, table.names)}")
    return found[0]


def _obvious_columns(table: Table, other_column: str | int | None) -> list[int]:
    axes = axes_of(table.names)
    if axes.count("x") == axes.count("y") == 1:
        return sorted([axes.index("x"), axes.index("y")])
    columns = [each for each in table.value_columns if other_column not in (each + 1, table.name_of(each))]
    if len(columns) != 2:
        names = (
            f"Its names are: {', '.join(table.names)}." if table.names else "With no header, count from 1."
        )
        table.refuse(
            table.line,
            f"it is unclear which two of {table.width} columns are the positions. "
            f"Write {KEY}: {{file: ..., columns: [first, second]}}. {names}",
        )
    for name in filter(_COUNTER.fullmatch, map(table.name_of, columns)):
        table.refuse(table.line, f"the column '{name}' is no position, which leaves only one. Add the other.")
    return columns


def _refuse_remarks_on_axes(table: Table) -> None:
    for row in table.remarks:
        if lists_x_then_y(" ".join(row.cells)):
            table.refuse(
                row.line,
                "this line mentions x before y, but is no header. State data.position_axes, such as [x, y].",
            )


def _refuse_unscanned(table: Table, values: np.ndarray, names: list[str]) -> None:
    """Some beamlines call the beam's direction y, and scan x and z."""
    extents = np.ptp(values, axis=0)
    has_z = any(re.search("z", name, re.IGNORECASE) for name in set(table.names) - set(names))
    if has_z and extents.min() < MIN_EXTENT_SHARE * extents.max():
        table.refuse(
            table.line,
            f"'{names[extents.argmin()]}' hardly changes. "
            f"Choose the scanned columns with {KEY}: {{file: ..., columns: [first, second]}}.",
        )


def _frame_numbers(table: Table, wanted: str | int | None) -> np.ndarray | None:
    named = [index for index, name in enumerate(table.names) if _FRAME.fullmatch(" ".join(words(name)))]
    columns = [_column_called(table, wanted)] if wanted else named[:1]
    return np.array([number for _, number, _ in table.values(columns, None)]) if columns else None


@remembered(most_files=2)
def _opened(path: Path, subject: Subject) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is above the limit of {MAX_BYTES // 2**30} GiB for a table. Save it as .npy.",
            subject.key,
        )
    return Table(path, subject)


def read_column(path: Path, wanted: str | int | None, key: str) -> np.ndarray:
    """A further column of a table of positions; or, if none is wanted, a table's only one."""
    alone = Subject(key, "a number", 1, lambda names: not any(map(NUMBER.fullmatch, names)), lambda _: None)
    table = _opened(path, replace(_POSITIONS, key=key) if wanted else alone)
    if not wanted and len(table.value_columns) > 1:
        table.refuse(
            table.line, f"it has several columns. Write {key}: {{file: ..., column: name or number}}."
        )
    columns = [_column_called(table, wanted)] if wanted else table.value_columns
    return np.array([number for _, number, _ in table.values(columns, None)])


@remembered(most_files=2)
def _pairs_in(path: Path, subject: Subject, columns: tuple[int, ...]) -> np.ndarray:
    """(rows, 2)."""
    numbers = array("d", (number for _, number, _ in _opened(path, subject).values(columns, None)))
    return np.frombuffer(numbers).reshape(-1, 2)


def read_position_table(
    path: Path,
    wanted: tuple[str | int, str | int] | None = None,
    has_axes: bool = False,
    has_unit: bool = False,
    num_frames: int | None = None,
    frame_column: str | int | None = None,
    other_column: str | int | None = None,
    may_be_cut: bool = False,
) -> PositionTable:
    """`has_axes` and `has_unit` say whether the design settles what the header leaves unclear.

    `other_column` is known to hold something else.
    """
    subject = replace(_POSITIONS, may_be_cut=may_be_cut)
    table = _opened(path, subject)
    line = table.line
    columns = (
        [_column_called(table, name) for name in wanted] if wanted else _obvious_columns(table, other_column)
    )
    names = list(map(table.name_of, columns))
    titles = list(map(table.title_of, columns))
    if any("\ufffd" in title for title in titles):
        table.refuse(line, "the header is not UTF-8 text, so its units cannot be read. Save it as that.")
    units = set(map(unit_of, titles)) - {None}
    if len(units) > 1 or columns[0] == columns[1]:
        table.refuse(line, "the positions need two different columns in one unit.")
    first, second = axes_of(names)
    axes = (first, second) if first and second and first != second else None
    if _names_columns(table, names):
        # Columns that the design lists are y and x, unless a name says otherwise.
        if not (axes or has_axes or (wanted and first != "x" and second != "y")):
            table.refuse(
                line,
                f"it is unclear which of '{names[0]}' and '{names[1]}' is x and which y. "
                "Say so in data.position_axes, such as [x, y], or set that to auto.",
            )
        if not has_unit and (unit := next(filter(None, map(unknown_unit, titles)), None)):
            table.refuse(line, f"'{unit}' is no unit of length that is known. State data.position_unit.")
    if not (axes or has_axes or wanted):
        _refuse_remarks_on_axes(table)
    values = _pairs_in(path, subject, tuple(columns))
    if axes and not wanted:
        _refuse_unscanned(table, values, names)
    frame_numbers = _frame_numbers(table, frame_column) if num_frames and len(values) > num_frames else None
    return PositionTable(values, axes, units.pop() if units else None, frame_numbers)

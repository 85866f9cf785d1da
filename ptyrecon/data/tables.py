"""Tables of positions in text files, as people and spreadsheets save them."""

import re
from array import array
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import NoReturn

import numpy as np

from ptyrecon.data.table_headers import (
    axes_of,
    lists_x_then_y,
    unit_named,
    unit_of,
    unknown_unit,
    without_label,
    words,
)
from ptyrecon.data.table_text import NUMBER, THOUSANDS, Line, Row, as_number, cells_of, lines_of, rows_of
from ptyrecon.io.formats import reading
from ptyrecon.messages import InputError, suggest

KEY = "data.positions"
MAX_BYTES = 2**30
SAMPLED_LINES = 20
HEADER_LINES = 4
SHORT_NAME_CHARS = 3
MAX_NAME_WORDS = 3
# A column that varies less than this share of the other is not scanned.
MIN_EXTENT_SHARE = 0.01
_GROUPED = re.compile(r"[-+]?\d{1,3}([.,'\s]\d{3})+[.,]\d+")  # such as 1.234,5
_COUNTER = re.compile(r"index|idx|frame|point|number|no\.?|id|time", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    values: np.ndarray  # (rows, 2), the chosen columns
    axes: tuple[str, str] | None  # what the header calls them
    unit: str | None  # as the header states it


def _usual_form(rows: list[Row]) -> tuple[int, int]:
    """The numbers and the cells that most of the last rows of numbers have."""
    forms = Counter(
        (row.numbers, len(row.cells)) for row in reversed(rows[-SAMPLED_LINES:]) if row.numbers >= 2
    )
    return forms.most_common(1)[0][0] if forms else (0, 0)


def _separator(last_lines: Iterable[Line]) -> str:
    """The one that makes them most nearly all numbers; the first, if several do."""

    def merit(separator: str) -> tuple[bool, float]:
        sample = list(rows_of(last_lines, separator))
        numbers, cells = _usual_form(sample)
        share = numbers / (cells or 1) if separator in " ," else bool(cells)
        return any(row.numbers >= 2 for row in sample[-2:]), share

    return max(";\t| ,", key=merit)


def _is_broken_data(row: Row) -> bool:
    """A row with a hole or a slip in it, which must be refused and not skipped as a title or a count."""
    has_words = any(re.match(r"[^\W\d]", cell) for cell in row.cells)
    has_numbers = row.numbers or (not row.is_comment and any(map(_GROUPED.fullmatch, row.cells)))
    return bool(has_numbers) and not has_words and not (len(row.cells) == 1 and row.cells[0].isdecimal())


def _start_of_data(rows: Iterable[Row], form: tuple[int, int]) -> tuple[int, list[Row]]:
    """Its line, and the last few rows above it.

    A title may hold numbers too, so the data start with the first row that looks like the last ones.
    """
    above: deque[Row] = deque(maxlen=HEADER_LINES)
    before_broken: tuple[int, list[Row]] | None = None
    for row in rows:
        if (row.numbers, len(row.cells)) == form:
            break
        before_broken = (before_broken or (row.line, list(above))) if _is_broken_data(row) else None
        above.append(row)
    return before_broken or (row.line, list(above))


class _Parser:
    def __init__(self, path: Path) -> None:
        self._path = path
        last_lines = deque((line for line in lines_of(path, KEY) if not line[2]), maxlen=10 * SAMPLED_LINES)
        self._separator = _separator(last_lines)
        form = _, self.width = _usual_form(list(rows_of(last_lines, self._separator)))
        if not self.width:
            self.refuse(
                last_lines[-1][0] if last_lines else 1,
                "no row has two numbers. Separate them by commas, semicolons, tabs or spaces.",
            )
        self._first_line, above = _start_of_data(rows_of(lines_of(path, KEY), self._separator), form)
        cells = above[-1].cells if above else []
        is_units = len(cells) > 1 and all(unit_named(cell.strip("()[]")) for cell in cells if cell)
        units = above.pop().cells if is_units else []
        self.header = self._header(above)
        self.remarks = above
        self.line = self.header.line if self.header else self._first_line
        # A first row with a word in it is no title.
        self._early = [
            row for row in above if row.line > self.line and row.numbers and len(row.cells) == self.width
        ]
        self.names = [] if self.header is None else self.header.cells
        self.axes = axes_of(self.names)
        has_row_of_units = len(units) == self.width
        self.units = (
            [unit_named(cell.strip("()[]")) for cell in units]
            if has_row_of_units
            else list(map(unit_of, self.names))
        )

    def _data(self) -> Iterator[Row]:
        yield from self._early
        yield from rows_of(
            (line for line in lines_of(self._path, KEY) if line[0] >= self._first_line and not line[2]),
            self._separator,
        )

    def _header(self, above: list[Row]) -> Row | None:
        """Comments may come between the header and the data, or be the header."""
        for row in reversed(above):
            # A commented header often has another separator than its rows.
            unlabelled = cells_of(without_label(self._separator.join(row.cells)), self._separator)
            respelt = (cells_of(" ".join(cells), each) for cells in (unlabelled, row.cells) for each in " ,;")
            spellings = [unlabelled, row.cells, *respelt]
            for cells in (cells for cells in spellings if {"x", "y"} <= set(axes_of(cells))):
                if len(cells) == self.width:
                    return Row(row.line, cells, row.is_comment)
                if not row.is_comment and row is above[-1]:
                    self.refuse(
                        row.line,
                        f"the header has {len(cells)} columns, but the rows have {self.width}. "
                        "Fill any empty column; with decimal commas, separate by semicolons.",
                    )
        return next((row for row in reversed(above) if len(row.cells) == self.width), None)

    def names_columns(self) -> bool:
        """Whether the header is one, and not a title or a remark that happens to have as many words."""
        if self.header is None or any(map(NUMBER.fullmatch, self.names)):
            return False
        is_sentence = any(len(words(name)) > MAX_NAME_WORDS for name in self.names)
        if any(self.axes) or not (self._separator == " " or self.header.is_comment or is_sentence):
            return True
        first, second, *_ = self.names
        return (
            max(len(first), len(second)) <= SHORT_NAME_CHARS
            or SequenceMatcher(None, first, second).ratio() > 0.6
        )

    def refuse(self, line: int, cause: str) -> NoReturn:
        raise InputError(f"{self._path}, line {line}: {cause}", KEY)

    def refuse_remarks_on_axes(self) -> None:
        for row in self.remarks:
            if lists_x_then_y(" ".join(row.cells)):
                self.refuse(
                    row.line,
                    "this line mentions x before y, but is no header. "
                    "State data.position_axes, such as [x, y].",
                )

    def refuse_unscanned(self, values: np.ndarray, names: list[str]) -> None:
        """Some beamlines call the beam's direction y, and scan x and z."""
        extents = np.ptp(values, axis=0)
        has_z = any(re.search("z", name, re.IGNORECASE) for name in set(self.names) - set(names))
        if has_z and extents.min() < MIN_EXTENT_SHARE * extents.max():
            self.refuse(
                self.line,
                f"'{names[extents.argmin()]}' hardly changes. "
                f"Choose the scanned columns with {KEY}: {{file: ..., columns: [first, second]}}.",
            )

    def columns(self, wanted: tuple[str | int, str | int] | None) -> list[int]:
        line = self.line
        if wanted:
            return [self._column(name, line) for name in wanted]
        axes = self.axes
        if axes.count("x") == axes.count("y") == 1:
            return sorted([axes.index("x"), axes.index("y")])
        if self.width != 2:
            names = (
                f"Its names are: {', '.join(self.names)}."
                if self.names
                else "It has no header, so count from 1."
            )
            self.refuse(
                line,
                f"it is unclear which two of {self.width} columns are the positions. "
                f"Write {KEY}: {{file: ..., columns: [first, second]}}. {names}",
            )
        if counter := next((name for name in self.names if _COUNTER.fullmatch(name)), None):
            self.refuse(line, f"the column '{counter}' is no position, which leaves only one. Add the other.")
        return [0, 1]

    def _column(self, name: str | int, line: int) -> int:
        if isinstance(name, int):
            if name > self.width:
                self.refuse(line, f"there is no column {name}, only {self.width}.")
            return name - 1
        wanted = words(name)
        found = [index for index, cell in enumerate(self.names) if words(cell) == wanted]
        found = found or [
            index for index, cell in enumerate(self.names) if unit_of(cell) and words(cell)[:-1] == wanted
        ]
        if len(found) != 1:
            self.refuse(line, f"no single column is named '{name}'. {suggest(name, self.names)}")
        return found[0]

    def values(self, columns: list[int]) -> np.ndarray:
        values = array("d")
        first_comma: tuple[int, str] | None = None
        has_point = False
        could_be_thousands = True
        for row in self._data():
            cells = [row.cells[index] if index < len(row.cells) else "" for index in columns]
            if (len(row.cells) > self.width and not self.names) or not all(map(NUMBER.fullmatch, cells)):
                self.refuse(
                    row.line,
                    f"expected {self.width} columns with numbers for the position, "
                    f"but found {row.cells!r:.80}. Correct the row, or start it with #.",
                )
            for cell in cells:
                has_point |= "." in cell
                if "," in cell:
                    first_comma = first_comma or (row.line, cell)
                    could_be_thousands &= bool(THOUSANDS.fullmatch(cell))
                values.append(as_number(cell))
        if first_comma and (could_be_thousands or has_point):
            line, cell = first_comma
            self.refuse(
                line,
                f"the comma in '{cell}' could be decimal or separate thousands. "
                "Write all decimals with a point.",
            )
        return np.frombuffer(values).reshape(-1, 2)


def is_text(path: Path) -> bool:
    with reading(path, KEY), path.open("rb") as file:
        start = file.read(1024)
    return start[:2] in (b"\xff\xfe", b"\xfe\xff") or not (
        b"\0" in start or start.startswith((b"PK", b"\x93NUMPY"))
    )


def read_table(
    path: Path,
    wanted: tuple[str | int, str | int] | None = None,
    has_axes: bool = False,
    has_unit: bool = False,
) -> Table:
    """`has_axes` and `has_unit` say whether the design settles what the header leaves unclear."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is above the limit of {MAX_BYTES // 2**30} GiB for a table. Save it as .npy.", KEY
        )
    parser = _Parser(path)
    columns = parser.columns(wanted)
    line = parser.line
    names = [parser.names[index] for index in columns if parser.names]
    if any("\ufffd" in name for name in names):
        parser.refuse(line, "the header is not UTF-8 text, so its units cannot be read. Save it as that.")
    units = {parser.units[index] for index in columns if parser.units} - {None}
    if len(units) > 1 or columns[0] == columns[1]:
        parser.refuse(line, "the positions need two different columns in one unit.")
    first, second = axes_of(names) or (None, None)
    axes = (first, second) if first and second and first != second else None
    if parser.names_columns():
        # Columns that the design lists are y and x, unless a name says otherwise.
        if not (axes or has_axes or (wanted and first != "x" and second != "y")):
            parser.refuse(
                line,
                f"it is unclear which of '{names[0]}' and '{names[1]}' is x and which y. "
                "Say so in data.position_axes, such as [x, y], or set that to auto.",
            )
        if not (units or has_unit) and (unit := next(filter(None, map(unknown_unit, names)), None)):
            parser.refuse(line, f"'{unit}' is no unit of length that is known. State data.position_unit.")
    if not (axes or has_axes or wanted):
        parser.refuse_remarks_on_axes()
    values = parser.values(columns)
    if axes and not wanted:
        parser.refuse_unscanned(values, names)
    return Table(values, axes, units.pop() if units else None)

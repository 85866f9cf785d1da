"""A table with a row for each scan of a series: its angle or its energy, and perhaps its file's name."""

import math
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NoReturn

from ptyrecon.data.table_headers import words
from ptyrecon.data.table_text import NUMBER, THOUSANDS, Line, Row, as_number, lines_of, rows_of
from ptyrecon.design.series_keys import MAX_SCANS
from ptyrecon.design.units import ANGLE, Dimension, Quantity
from ptyrecon.messages import InputError

MAX_LINES = 2 * MAX_SCANS
_WITH_UNIT = re.compile(rf"(?P<number>{NUMBER.pattern})\s*(?P<unit>[a-zµμ°]*)", re.IGNORECASE)
_BRACKETED = re.compile(r"[(\[]\s*([^()\[\]]+?)\s*[)\]]")
_COLUMN_NAMES = {
    "angle": re.compile(r"angle|theta|phi|omega|tilt|rot|deg|°|θ", re.IGNORECASE),
    "energy": re.compile(r"energ|\be\b|ev\b", re.IGNORECASE),
}
# Without a unit, smaller angles could be radians, and smaller energies keV.
MIN_PLAIN_DEG = 2 * math.pi + 0.01
MIN_PLAIN_EV = 100


@dataclass(frozen=True)
class ScanTable:
    values: list[Quantity]
    labels: list[set[str]]  # each row's other cells, among which may be a file's name


class _Parser:
    def __init__(self, path: Path, dimension: Dimension, key: str) -> None:
        self._path = path
        self._dimension = dimension
        self._key = key
        lines = list(islice(lines_of(path, key), MAX_LINES + 1))
        if len(lines) > MAX_LINES:
            self._refuse(lines[-1][0], f"this is beyond the limit of {MAX_LINES} lines.")
        rows = self._rows(lines)
        starts = [index for index, row in enumerate(rows) if self._is_data(row)]
        if not starts:
            self._refuse(1, f"no row holds an {dimension.name}. Write one on each line.")
        # A title may hold a number too, so the data start with the first row that looks like the last.
        start = next(index for index in starts if self._form(rows[index]) == self._form(rows[starts[-1]]))
        self._above = rows[:start]
        self._data = [row for row in rows[start:] if not row.is_comment]
        self._width = len(self._data[0].cells)
        for row in self._above:
            if not row.is_comment and all(map(self._split, row.cells)):
                self._refuse(row.line, "this row has other columns than the last. Correct it, or add a #.")

    def _refuse(self, line: int, cause: str) -> NoReturn:
        raise InputError(f"{self._path}, line {line}: {cause}", self._key)

    def _unit(self, text: str) -> str | None:
        try:
            return self._dimension.unit(text)
        except ValueError:
            return None

    def _split(self, cell: str) -> tuple[str, str | None] | None:
        """A cell's number and unit, if it is a value."""
        match = _WITH_UNIT.fullmatch(cell)
        if match is None or (match["unit"] and not self._unit(match["unit"])):
            return None
        return match["number"], self._unit(match["unit"])

    def _form(self, row: Row) -> list[bool]:
        return [bool(self._split(cell)) for cell in row.cells]

    def _is_data(self, row: Row) -> bool:
        return not row.is_comment and any(self._form(row))

    def _rows(self, lines: list[Line]) -> list[Row]:
        """Under the first separator that makes a value of some cell in the last row, and splits it most."""
        lines = [(number, self._units_attached(text), is_comment) for number, text, is_comment in lines]
        last = [line for line in lines if not line[2] and re.search(r"\d", line[1])][-1:]
        has_header_with_commas = any(
            re.search(r"[^\W\d][)\]]?,\s*[^\W\d]+\W*\w*\W*$", line[1]) for line in lines
        )
        self._has_lone_commas = False

        def merit(separator: str) -> int:
            return sum(sum(self._form(row)) for row in rows_of(last, separator))

        separator = max(";\t| ", key=merit)
        is_pair = merit(",") > merit(separator) and len(next(rows_of(last, separator)).cells) == 1
        if merit(separator) == 0 or (is_pair and has_header_with_commas and self._heads_pairs(lines)):
            separator = ","
        else:
            self._has_lone_commas = is_pair
        return list(rows_of(lines, separator))

    def _heads_pairs(self, lines: list[Line]) -> bool:
        """Whether the line above the numbers names two columns, and is no name with its unit."""
        header = [row for row in rows_of(lines, ",") if not self._is_data(row)][-1]
        return len(header.cells) == 2 and not self._unit(header.cells[1])

    def _units_attached(self, text: str) -> str:
        """So that a space before a unit does not separate two columns."""
        return re.sub(r"(?<=\d) +([a-zA-Zµμ°]+)", lambda m: m[1] if self._unit(m[1]) else m[0], text)

    def _header(self) -> list[str]:
        """Each column's name, with the unit below it if there is a row of those."""
        rows = [row.cells for row in self._above[-2:] if len(row.cells) == self._width or self._width == 1]
        if self._width == 1:
            return [" ".join(cell for cells in rows for cell in cells)]
        return [" ".join(cells) for cells in zip(*rows, strict=True)] or [""] * self._width

    def _is_counter(self, column: int) -> bool:
        cells = [row.cells[column] if column < len(row.cells) else "" for row in self._data]
        return all(map(str.isdecimal, cells)) and all(
            int(cell) == int(cells[0]) + index for index, cell in enumerate(cells)
        )

    def _column(self, header: list[str]) -> int:
        columns = [index for index, is_value in enumerate(self._form(self._data[0])) if is_value]
        named = [index for index in columns if _COLUMN_NAMES[self._dimension.name].search(header[index])]
        columns = named or columns
        if len(columns) > 1:
            columns = [index for index in columns if not self._is_counter(index)]
        if len(columns) != 1:
            self._refuse(
                self._data[0].line,
                f"it is unclear which column is the {self._dimension.name}. "
                f"Head one of them '{self._dimension.name}', or put one value on each line.",
            )
        return columns[0]

    def _header_unit(self, name: str) -> str | None:
        units = {
            self._unit(word)
            for word in [*words(name), *re.findall("°", name)]
            if len(word) > 1 or word == "°"
        }
        units.discard(None)
        unknown = _BRACKETED.search(name) if not units else None
        if len(units) > 1 or unknown or "\ufffd" in name:
            known = ", ".join(self._dimension.sizes)
            self._refuse(self._above[-1].line, f"the unit in '{name:.60}' is unclear. Write one of: {known}.")
        return units.pop() if units else None

    def _plain_unit(self, numbers: list[float]) -> str:
        if self._dimension is ANGLE:
            usual, other = "deg", "rad"
            is_clear = max(map(abs, numbers)) > MIN_PLAIN_DEG or not any(numbers)
        else:
            usual, other = "eV", "keV"
            is_clear = min(numbers) >= MIN_PLAIN_EV
        if not is_clear:
            cure = f"Add a first line such as '{self._dimension.name} ({usual})'."
            self._refuse(self._data[0].line, f"these could be {usual} or {other}. {cure}")
        return usual

    def _check_commas(self, numbers: list[str], unit: str | None) -> None:
        with_comma = [number for number in numbers if "," in number]
        wholes = [number.partition(",")[0].lstrip("-+") for number in numbers]
        counts_rows = self._has_lone_commas and wholes in (
            [str(first + index) for index in range(len(numbers))] for first in (0, 1)
        )
        could_be_thousands = all(map(THOUSANDS.fullmatch, with_comma)) and unit in (
            None,
            "eV",
            "V",
            "mrad",
            "urad",
        )
        if with_comma and (counts_rows or could_be_thousands or any("." in number for number in numbers)):
            self._refuse(
                self._data[numbers.index(with_comma[0])].line,
                f"the comma in '{with_comma[0]}' could be decimal or not. "
                "Write decimals with a point, and give several columns a header.",
            )

    def table(self) -> ScanTable:
        header = self._header()
        column = self._column(header)
        cells = []
        for row in self._data:
            cell = self._split(row.cells[column]) if len(row.cells) == self._width else None
            if cell is None or not math.isfinite(as_number(cell[0])):
                self._refuse(
                    row.line,
                    f"expected a row like the first, with an {self._dimension.name}, but found "
                    f"{row.cells!r:.80}. Correct it, or start it with #.",
                )
            cells.append(cell)
        unit = self._header_unit(header[column])
        self._check_commas([number for number, _ in cells], unit or cells[0][1])
        if plain := [as_number(number) for number, own in cells if not own]:
            unit = unit or self._plain_unit(plain)
        values = [self._dimension.parse(f"{as_number(number)!r} {own or unit}") for number, own in cells]
        return ScanTable(values, [{*row.cells[:column], *row.cells[column + 1 :]} for row in self._data])


def read_scan_table(path: Path, dimension: Dimension, key: str) -> ScanTable:
    return _Parser(path, dimension, key).table()

"""A table with a row for each scan of a series: its angle or its energy, and perhaps its file's name."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NoReturn

from ptyrecon.data.table_headers import words
from ptyrecon.data.table_text import NUMBER, THOUSANDS, Line, Row, as_number, cells_of, lines_of, rows_of
from ptyrecon.design.series_keys import MAX_SCANS
from ptyrecon.design.units import ANGLE, Dimension, Quantity
from ptyrecon.messages import InputError

MAX_LINES = 2 * MAX_SCANS
_WITH_UNIT = re.compile(rf"(?P<number>{NUMBER.pattern})\s*(?P<unit>[a-zµμ°]*)", re.IGNORECASE)
_BRACKETED = re.compile(r"[(\[]\s*([^()\[\]]+?)\s*[)\]]")
_DIGITS = re.compile(r"\d+")
_BROKEN_VALUE = re.compile(r"\W*\d+\W\d+\W*|n/?a|null|none|\?|#.*", re.IGNORECASE)
_COLUMN_NAMES = {
    "angle": re.compile(r"angle|theta|phi|omega|tilt|rot|deg|°|θ", re.IGNORECASE),
    "energy": re.compile(r"energ|\be\b|ev\b", re.IGNORECASE),
}
# Without a unit, smaller angles could be radians, and smaller energies keV.
MIN_PLAIN_DEG = 2 * math.pi + 0.01
MIN_PLAIN_EV = 100
LARGE_UNITS = ("deg", "rad", "keV", "MeV", "kV", "MV")  # of which nobody has thousands
MAX_COUNTER_DIGITS = 18


@dataclass(frozen=True)
class ScanTable:
    values: list[Quantity]
    labels: list[set[str]]  # each row's other cells, among which may be a file's name


def _could_be_two_columns(numbers: list[str]) -> bool:
    """Whether "12,5" and its like could each be a scan's number and its value."""
    if not all("," in number for number in numbers):
        return False
    wholes, fractions = zip(*(number.split(",") for number in numbers), strict=True)
    if not all(map(str.isdecimal, wholes)):
        return False
    # Decimals come with a fixed number of digits, or else with no zero at their end.
    is_ragged = len(set(map(len, fractions))) > 1
    has_needless_zero = any(len(each) > 1 and each.endswith("0") for each in fractions)
    return _counts_up(wholes) or (is_ragged and has_needless_zero)


def _counts_up(cells: Sequence[str]) -> bool:
    if not all(cell.isdecimal() and len(cell) <= MAX_COUNTER_DIGITS for cell in cells):
        return False
    return all(int(cell) == int(cells[0]) + index for index, cell in enumerate(cells))


class _Parser:
    def __init__(self, path: Path, dimension: Dimension, key: str) -> None:
        self._path = path
        self._dimension = dimension
        self._key = key
        lines = list(islice(lines_of(path, key), MAX_LINES + 1))
        if len(lines) > MAX_LINES:
            self._refuse(lines[-1][0], f"this is beyond the limit of {MAX_LINES} lines.")
        lines = [(number, self._units_attached(text), is_comment) for number, text, is_comment in lines]
        self._separator = self._separator_of(lines)
        rows = list(rows_of(lines, self._separator))
        forms = [self._form(row) for row in rows]
        if not any(map(any, forms)):
            self._refuse(1, f"no row holds an {dimension.name}. Write one on each line.")
        # A title may hold a number too, so the data start with the first row that looks like the last.
        start = forms.index(next(filter(any, reversed(forms))))
        self._above = rows[:start]
        self._data = [row for row in rows[start:] if not row.is_comment]
        self._width = len(self._data[0].cells)
        for row in filter(self._is_broken_data, self._above):
            self._refuse_row(row)

    def _refuse(self, line: int, cause: str) -> NoReturn:
        raise InputError(f"{self._path}, line {line}: {cause}", self._key)

    def _refuse_row(self, row: Row) -> NoReturn:
        self._refuse(
            row.line,
            f"expected a row like the others, with an {self._dimension.name}, but found {row.cells!r:.80}. "
            "Correct it, or start it with #.",
        )

    def _is_broken_data(self, row: Row) -> bool:
        """Taken for a title, it would give each scan the value of the next."""
        if row.is_comment or not row.cells:
            return False
        starts_alike = _DIGITS.sub("0", row.cells[0]) == _DIGITS.sub("0", self._data[0].cells[0])
        has_few_words = len(" ".join(row.cells).split()) <= self._width + 1
        is_last = row is self._above[-1]
        has_value = is_last and has_few_words and any(map(_BROKEN_VALUE.fullmatch, row.cells))
        return all(self._form(row)) or starts_alike or has_value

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
        """Which of its cells are values."""
        return [] if row.is_comment else [bool(self._split(cell)) for cell in row.cells]

    def _separator_of(self, lines: list[Line]) -> str:
        """By the last row of numbers."""
        texts = [text for _, text, is_comment in lines if not is_comment]
        last = next((text for text in reversed(texts) if re.search(r"\d", text)), "")
        for separator in ";\t|":
            if separator in last:
                return separator
        with_commas = [cell for cell in cells_of(last, " ") if "," in cell]
        if not all(self._split(cell) and re.search(r",\d", cell) for cell in with_commas):
            return ","
        return "," if with_commas and self._names_two_columns(lines) else " "

    def _names_two_columns(self, lines: list[Line]) -> bool:
        """As "scan,angle" does, and "angle, deg" or a title does not."""
        headers = (row.cells for row in rows_of(lines, ",") if not any(self._form(row)))
        header = next(reversed(list(headers)), [])
        is_named = any(map(_COLUMN_NAMES[self._dimension.name].search, header))
        return len(header) == 2 and is_named and not self._unit(header[1])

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
        return _counts_up([row.cells[column] if column < len(row.cells) else "" for row in self._data])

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
        long_words = [word for word in words(name) if len(word) > 1]
        units = {self._unit(word) for word in long_words + re.findall("°", name)}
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
        if not with_comma:
            return
        could_be_columns = self._separator == " " and self._width == 1 and _could_be_two_columns(numbers)
        could_be_thousands = unit not in LARGE_UNITS and all(map(THOUSANDS.fullmatch, with_comma))
        if could_be_columns or could_be_thousands or any("." in number for number in numbers):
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
                self._refuse_row(row)
            cells.append(cell)
        unit = self._header_unit(header[column])
        self._check_commas([number for number, _ in cells], unit or cells[0][1])
        if plain := [as_number(number) for number, own in cells if not own]:
            unit = unit or self._plain_unit(plain)
        values = [self._dimension.parse(f"{as_number(number)!r} {own or unit}") for number, own in cells]
        return ScanTable(values, [{*row.cells[:column], *row.cells[column + 1 :]} for row in self._data])


def read_scan_table(path: Path, dimension: Dimension, key: str) -> ScanTable:
    return _Parser(path, dimension, key).table()

"""The one parser of tables, of positions as of angles and energies.

It finds the separator, the first row, the header and the row of units. A `Subject` says what is looked for,
and its reader chooses among the columns. What cannot be told for sure is refused, with its line.
"""

import re
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NoReturn

from ptyrecon.io.tables.text import NUMBER, Line, Row, as_number, cells_of, lines_of, rows_of
from ptyrecon.messages import InputError

MAX_HEAD_LINES = 10_000
SAMPLED_LINES = 20
_WITH_UNIT = re.compile(rf"(?P<number>{NUMBER.pattern})\s*(?P<unit>[a-zµμ°]+)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
# What stands where a value is missing or mistyped: no letters, or a placeholder.
_SLIP = re.compile(r"[\W\d_]*|n/?a|null|none|#.*", re.IGNORECASE)
# What stands before the names: SPEC's L, or a word and a colon.
_LABEL = re.compile(r"^\s*(L\s|[^\W\d][\w ]*[:=])\s*")
_NOTES = re.compile(r"(note|comment|remark)s?", re.IGNORECASE)
_LARGE_UNITS = ("deg", "rad", "keV", "MeV", "kV", "MV")  # of which nobody has thousands

Value = tuple[str, str | None]  # a number as it is written, and its own unit


@dataclass(frozen=True)
class Subject:
    """What a table is read for."""

    key: str
    values: str  # as a message calls those of one row
    count: int  # of those
    is_named_by: Callable[[Sequence[str]], bool]  # whether a header's names tell their columns
    unit_named: Callable[[str], str | None]
    has_units_in_cells: bool = False
    may_be_cut: bool = False  # in its last line, which is still being written


def _is_dashes(row: Row) -> bool:
    """A row of units, for columns that have none."""
    return len(row.cells) > 1 and not "".join(row.cells).strip("-")


class Table:
    """Holds the lines above the data, and reads the rows as they are asked for."""

    def __init__(self, path: Path, subject: Subject) -> None:
        self._path = path
        self._subject = subject
        last_lines = list(deque((line for line in self._lines() if not line[2]), maxlen=SAMPLED_LINES))
        self.separator = self._separator_of(last_lines)
        self._take_form_from(list(self._rows_of(last_lines)))
        self.remarks = self._above_data()
        self._units = self._take_units()
        self.header = self._take_header()
        self.names = self.header.cells if self.header else []
        self.line = self.header.line if self.header else self.first_row.line
        self._refuse_unclear_start()

    def refuse(self, line: int, cause: str) -> NoReturn:
        raise InputError(f"{self._path}, line {line}: {cause}", self._subject.key)

    def refuse_row(self, row: Row) -> NoReturn:
        self.refuse(
            row.line,
            f"expected a row like the others, with {self._subject.values}, but found {row.cells!r:.80}. "
            "Correct it, or start it with #.",
        )

    def _lines(self) -> Iterator[Line]:
        return lines_of(self._path, self._subject.key, self._subject.may_be_cut)

    def _rows_of(self, lines: Sequence[Line] | Iterator[Line], separator: str = "") -> Iterator[Row]:
        separator = separator or self.separator
        if separator == " " and self._subject.has_units_in_cells:
            lines = ((number, self._units_attached(text), is_comment) for number, text, is_comment in lines)
        return rows_of(lines, separator)

    def _units_attached(self, text: str) -> str:
        """So that a space before a unit does not separate two columns."""
        is_unit = self._subject.unit_named
        return re.sub(
            r"(?<=\d) +([a-zA-Zµμ°]+)", lambda found: found[1] if is_unit(found[1]) else found[0], text
        )

    def _value(self, cell: str) -> Value | None:
        if NUMBER.fullmatch(cell):
            return cell, None
        match = _WITH_UNIT.fullmatch(cell) if self._subject.has_units_in_cells else None
        unit = match and self._subject.unit_named(match["unit"])
        return (match["number"], unit) if match and unit else None

    def _valued(self, row: Row) -> list[int]:
        """The columns in which it has a value."""
        return [] if row.is_comment else [index for index, cell in enumerate(row.cells) if self._value(cell)]

    def _separator_of(self, last_lines: list[Line]) -> str:
        """The first that gives the last row its values, or else the row before."""
        for line in reversed(last_lines[-2:]):
            present = [separator for separator in ";\t|" if separator in line[1]]
            for separator in (*present, *(" ," if self._has_decimal_comma(line) else ", ")):
                if len(self._valued(next(self._rows_of([line], separator)))) >= self._subject.count:
                    return separator
        cause = f"expected rows with {self._subject.values}, between commas, semicolons, tabs or spaces."
        return self.refuse(last_lines[-1][0] if last_lines else 1, cause)

    def _has_decimal_comma(self, line: Line) -> bool:
        """Or no comma at all. In "7,5" it is decimal, unless a header such as "scan,angle" has it too."""
        cells = next(self._rows_of([line], " ")).cells
        with_comma = next((cell for cell in cells if "," in cell), None)
        if with_comma is None or len(cells) > 1:
            return with_comma is None or bool(self._value(with_comma))
        head = (row.cells for row in rows_of(islice(self._lines(), MAX_HEAD_LINES), ","))
        names = next(filter(self._subject.is_named_by, head), [])
        return bool(self._value(with_comma)) and (len(names) != 2 or bool(self._subject.unit_named(names[1])))

    def _take_form_from(self, last_rows: list[Row]) -> None:
        """A column of notes may be partly filled, and a short table's title is among its last rows."""
        forms = [form for form in map(self._valued, last_rows) if len(form) >= self._subject.count]
        needed = forms[-1][: self._subject.count]
        alike = [row for row in last_rows if set(needed) <= set(self._valued(row))]
        filled = Counter(column for row in alike for column in self._valued(row))
        self.value_columns = sorted(column for column, count in filled.items() if 2 * count > len(alike))
        widths = [len(row.cells) for row in alike if len(row.cells) > self.value_columns[-1]]
        self.width = min(widths)
        self._widest = max(widths)
        self._last_row = alike[-1]

    def _is_data(self, row: Row) -> bool:
        """Also if it has a hole or a slip. Taken for a title, it would move every other row up."""
        cells = [row.cell(column) for column in self.value_columns]
        values = sum(bool(self._value(cell)) for cell in cells)
        if 2 * values > len(cells):
            return True
        is_count = len(row.cells) == 1 and row.cells[0].isdecimal()
        starts_alike = re.sub(r"\d+", "0", row.cell(0)) == re.sub(r"\d+", "0", self._last_row.cell(0))
        has_no_words = all(self._value(cell) or _SLIP.fullmatch(cell) for cell in cells)
        return not is_count and has_no_words and (starts_alike or any(cells))

    def _above_data(self) -> list[Row]:
        """A title may hold numbers too, so the first row is found from the first that is like the last."""
        above: list[Row] = []
        for row in self._rows_of(self._lines()):
            is_whole = set(self.value_columns) <= set(self._valued(row))
            if (is_whole and len(row.cells) == self.width) or row.line == self._last_row.line:
                break
            if len(above) == MAX_HEAD_LINES:
                self.refuse(row.line, f"no data start within the limit of {MAX_HEAD_LINES} lines.")
            above.append(row)
        self.first_row = row
        for row in (row for row in reversed(above) if not row.is_comment):
            if not self._is_data(row) or self._known_units(row) or _is_dashes(row):
                break
            self.first_row = row
        return [row for row in above if row.line < self.first_row.line]

    def _known_units(self, row: Row) -> list[str]:
        return [cell for cell in row.cells if self._subject.unit_named(cell.strip("()[]"))]

    def _is_plain_header(self, row: Row) -> bool:
        return self._fits(row.cells) and self._subject.is_named_by(row.cells)

    def _is_units(self, row: Row, before: Row | None) -> bool:
        """Even units that are not known, if the row before has the names."""
        known = len(self._known_units(row))
        if row.is_comment:
            return known == len(row.cells) >= self._subject.count
        if self._subject.is_named_by(row.cells) or self._valued(row) or len(row.cells) > self._widest + 1:
            return False
        follows_names = bool(before and self._is_plain_header(before))
        is_wordy = self._fits(row.cells) and not re.search(r"\d", "".join(row.cells))
        return known >= self._subject.count or (follows_names and is_wordy)

    def _take_units(self) -> list[str]:
        """The row of units, with a cell for each column."""
        for index, row in reversed(list(enumerate(self.remarks))):
            if self._is_units(row, self.remarks[index - 1] if index else None):
                del self.remarks[index]
                units = [cell.strip("()[]") for cell in row.cells]
                if self.separator != " " or self._fits(units):
                    return units
                if len(set(units)) > 1:
                    self.refuse(row.line, "it is unclear whose units these are. Give each column one, or -.")
                return units[:1] * self._widest
            if not row.is_comment:
                break
        return []

    def _fits(self, names: list[str]) -> bool:
        """Between spaces an empty cell cannot be seen, so only the last column may be empty."""
        has_notes = bool(names and _NOTES.fullmatch(names[-1]))
        is_too_long = self.separator == " " and len(names) > self._widest + has_notes
        return len(names) > self.value_columns[-1] and not is_too_long

    def _spellings(self, row: Row) -> list[list[str]]:
        """A commented header may follow a label, and often has another separator than its rows."""
        if self._widest == 1 and self.separator == " ":
            return [[" ".join(row.cells)]]
        unlabelled = cells_of(_LABEL.sub("", self.separator.join(row.cells)), self.separator)
        respelt = [cells_of(" ".join(cells), each) for cells in (unlabelled, row.cells) for each in " ,;"]
        own = [cells for cells in (unlabelled, row.cells) if len(cells) > 1]
        return own + [cells for cells in respelt if len(cells) <= self._widest + 1]

    def _names_in(self, row: Row) -> list[str]:
        """If it is a header that tells the subject's columns."""
        spellings = filter(self._fits, self._spellings(row))
        return next(filter(self._subject.is_named_by, spellings), [])

    def _take_header(self) -> Row | None:
        """Any number of comments may come between the header and the data, or be the header."""
        for row in reversed(self.remarks):
            if names := self._names_in(row):
                self.remarks.remove(row)
                return Row(row.line, names, row.is_comment)
            if row.is_comment or len(row.cells) == 1:
                continue
            if self._subject.is_named_by(row.cells):
                self._refuse_misfit(row)
            if self._fits(row.cells) and not self._valued(row):
                # Below a header that tells, it is a broken row.
                plain = (each for each in self.remarks if not each.is_comment and each.line < row.line)
                return next(filter(self._is_plain_header, plain), row)
        return next((row for row in reversed(self.remarks) if len(row.cells) == self.width), None)

    def _refuse_misfit(self, header: Row) -> None:
        """More words than columns may be a title."""
        if len(header.cells) <= self.value_columns[-1]:
            self.refuse(
                header.line,
                f"the header has {len(header.cells)} columns, but the rows have {self.width}. "
                "Name each column; with decimal commas, separate by semicolons.",
            )

    def _refuse_unclear_start(self) -> None:
        for row in self.remarks:
            if row.line > self.line and not row.is_comment and len(row.cells) == self.width:
                self.refuse_row(row)
        if not self.header and self.separator == " " and len(self.first_row.cells) > self.width:
            self.refuse(
                self.first_row.line,
                "this could be a title or the first row. Start a title with #, or put a header above a row.",
            )

    def name_of(self, column: int) -> str:
        return self.names[column] if column < len(self.names) else ""

    def title_of(self, column: int) -> str:
        """Its name, with what the row of units says."""
        unit = self._units[column].strip("-") if column < len(self._units) else ""
        return f"{self.name_of(column)} ({unit})".strip() if unit else self.name_of(column)

    def rows(self) -> Iterator[Row]:
        first_line = self.first_row.line
        return self._rows_of(line for line in self._lines() if line[0] >= first_line and not line[2])

    def _is_shifted(self, row: Row) -> bool:
        """By a decimal comma among commas, or by an empty cell among spaces."""
        if len(row.cells) == self.width:
            return False
        if self.separator == " " and not set(self.value_columns) <= set(self._valued(row)):
            return True
        return bool(self._value(row.cell(max(len(self.names), self.width))))

    def values(self, columns: Sequence[int], unit: str | None) -> Iterator[tuple[Row, float, str | None]]:
        """Row by row, each with its row and its own unit. `unit` is that of the others, if it is known."""
        first_comma: tuple[int, str] | None = None
        has_point = False
        could_be_thousands = True
        for row in self.rows():
            for column in columns:
                value = self._value(row.cell(column))
                if value is None or self._is_shifted(row):
                    self.refuse_row(row)
                number, own_unit = value
                has_point |= "." in number
                if "," in number:
                    first_comma = first_comma or (row.line, number)
                    is_small = (own_unit or unit) not in _LARGE_UNITS
                    could_be_thousands &= is_small and bool(_THOUSANDS.fullmatch(number))
                yield row, as_number(number), own_unit
        if first_comma and (could_be_thousands or has_point):
            line, number = first_comma
            self.refuse(
                line,
                f"the comma in '{number}' could be decimal or separate thousands. "
                "Write all decimals with a point.",
            )

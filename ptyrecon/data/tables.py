"""Tables of positions in text files, as people and spreadsheets save them."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import numpy as np

from ptyrecon.design.units import LENGTH
from ptyrecon.io.formats import reading
from ptyrecon.messages import InputError, suggest

KEY = "data.positions"
MAX_BYTES = 2**30
MAX_LINE_CHARS = 10_000
SAMPLED_LINES = 20
_COMMENT = re.compile(r"""[\s"']*(#|%|!|//)+""")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([ed][-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_COUNTER = re.compile(r"index|idx|frame|point|number|no\.?|id|time", re.IGNORECASE)
_PREFIXES = "pos|position|pp|p|sam|samp|sample|scan|motor|mot|stage|piezo|enc|encoder"
_AXIS_WORDS = {
    "x": re.compile(rf"({_PREFIXES})?x({_PREFIXES}|coord)?|col|column|horizontal"),
    "y": re.compile(rf"({_PREFIXES})?y({_PREFIXES}|coord)?|row|vertical"),
}


@dataclass(frozen=True)
class Table:
    values: np.ndarray  # (rows, 2), the chosen columns
    axes: tuple[str, str] | None  # what the header calls them
    unit: str | None  # as the header states it


@dataclass(frozen=True)
class _Row:
    line: int
    cells: list[str]
    is_comment: bool

    @property
    def numbers(self) -> int:
        return 0 if self.is_comment else sum(bool(_NUMBER.fullmatch(cell)) for cell in self.cells)


def _cells(text: str, separator: str) -> list[str]:
    if separator == " ":  # a unit in brackets stays with its column's name
        text = re.sub(r"\s+(?=[(\[])", "", " ".join(text.split()))
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip().strip("'").replace("−", "-") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _usual_form(rows: list[_Row]) -> tuple[int, int]:
    """The numbers and the cells that most of the last rows of numbers have."""
    forms = Counter(
        (row.numbers, len(row.cells)) for row in reversed(rows[-SAMPLED_LINES:]) if row.numbers >= 2
    )
    return forms.most_common(1)[0][0] if forms else (0, 0)


def _rows(text: str) -> list[_Row]:
    """Split by the separator that makes the last lines most nearly all numbers; the first, if several do."""
    lines = []
    for number, line in enumerate(text.splitlines(), 1):
        comment = _COMMENT.match(line)
        content = line[comment.end() :] if comment else re.split(r"\s#", line)[0]
        if content.strip(" \t;,|\"'"):
            lines.append((number, content[:MAX_LINE_CHARS], bool(comment)))

    def split(part: list[tuple[int, str, bool]], separator: str) -> list[_Row]:
        return [_Row(number, _cells(content, separator), is_comment) for number, content, is_comment in part]

    def merit(separator: str) -> tuple[bool, float]:
        sample = split([line for line in lines[-10 * SAMPLED_LINES :] if not line[2]], separator)
        numbers, cells = _usual_form(sample)
        return sum(row.numbers >= 2 for row in sample[-2:]) > 0, numbers / (
            cells or 1
        ) if separator in " ," else bool(cells)

    return split(lines, max(";\t| ,", key=merit))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", name.lower())


def _axis(name: str) -> str | None:
    found = [axis for axis, pattern in _AXIS_WORDS.items() if any(map(pattern.fullmatch, _words(name)))]
    return found[0] if len(found) == 1 else None


def _unit(name: str) -> str | None:
    last = (_words(name) or [""])[-1]
    if last in ("px", "pix", "pixel", "pixels"):
        return "px"
    try:
        # A bare "a" is more often a label than ångström.
        return LENGTH.unit(last) if last != "a" or re.search(r"[(\[/]\s*A\W*$", name) else None
    except ValueError:
        return None


def _is_broken_data(row: _Row) -> bool:
    """A row with a hole or a slip in it, which must be refused and not skipped as a title or a count."""
    has_words = any(re.match(r"[^\W\d]", cell) for cell in row.cells)
    return bool(row.numbers) and not has_words and not (len(row.cells) == 1 and row.cells[0].isdecimal())


class _Parser:
    def __init__(self, path: Path, text: str) -> None:
        self._path = path
        rows = _rows(text)
        form = _, self.width = _usual_form([row for row in rows if not row.is_comment])
        if not self.width:
            self.refuse(
                rows[-1].line if rows else 1,
                "no row has two numbers. Separate them by commas, semicolons, tabs or spaces.",
            )
        # A title may hold numbers too, so the data start with the first row that looks like the last ones.
        start = next(index for index, row in enumerate(rows) if (row.numbers, len(row.cells)) == form)
        while start and _is_broken_data(rows[start - 1]):
            start -= 1
        self.data = [row for row in rows[start:] if not row.is_comment]
        above = rows[:start][-4:]
        is_units = (
            above
            and len(above[-1].cells) > 1
            and all(_unit(f"({cell})") and not _axis(cell) for cell in above[-1].cells if cell)
        )
        units = above.pop().cells if is_units else []
        self.header = self._header(above)
        if self.header:  # a first row with a word in it is no title
            below = (row for row in above if row.line > self.header.line)
            self.data[:0] = (row for row in below if row.numbers and len(row.cells) == self.width)
        self.names = [] if self.header is None else self.header.cells
        self.units = (
            [_unit(f"({cell})") for cell in units]
            if len(units) == self.width
            else list(map(_unit, self.names))
        )

    def _header(self, above: list[_Row]) -> _Row | None:
        """Comments may come between the header and the data, or be the header."""
        for row in reversed(above):
            # A commented header often has another separator than its rows.
            spellings = [row.cells, *(_cells(" ".join(row.cells), each) for each in " ,;")]
            for cells in (cells for cells in spellings if {"x", "y"} <= set(map(_axis, cells))):
                if len(cells) == self.width:
                    return _Row(row.line, cells, row.is_comment)
                if not row.is_comment and row is above[-1]:
                    self.refuse(
                        row.line,
                        f"the header has {len(cells)} columns, but the rows have {self.width}. "
                        "Fill any empty column; with decimal commas, separate by semicolons.",
                    )
        return next((row for row in reversed(above) if len(row.cells) == self.width), None)

    def refuse(self, line: int, cause: str) -> NoReturn:
        raise InputError(f"{self._path}, line {line}: {cause}", KEY)

    def columns(self, wanted: tuple[str | int, str | int] | None) -> list[int]:
        line = self.header.line if self.header else self.data[0].line
        if wanted:
            return [self._column(name, line) for name in wanted]
        axes = list(map(_axis, self.names))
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
        wanted = _words(name)
        found = [index for index, cell in enumerate(self.names) if _words(cell) == wanted]
        found = found or [
            index for index, cell in enumerate(self.names) if _unit(cell) and _words(cell)[:-1] == wanted
        ]
        if len(found) != 1:
            self.refuse(line, f"no single column is named '{name}'. {suggest(name, self.names)}")
        return found[0]

    def values(self, columns: list[int]) -> np.ndarray:
        for row in self.data:
            if (len(row.cells) > self.width and self.names == []) or not all(
                index < len(row.cells) and _NUMBER.fullmatch(row.cells[index]) for index in columns
            ):
                self.refuse(
                    row.line,
                    f"expected {self.width} columns with numbers for the position, "
                    f"but found {row.cells!r:.80}. Correct the row, or start it with #.",
                )
        cells = [(row.line, row.cells[index]) for row in self.data for index in columns]
        commas = [(line, cell) for line, cell in cells if "," in cell]
        if commas and (
            all(_THOUSANDS.fullmatch(cell) for _, cell in commas) or any("." in cell for _, cell in cells)
        ):
            self.refuse(
                commas[0][0],
                f"the comma in '{commas[0][1]}' could be decimal or separate thousands. "
                "Write all decimals with a point.",
            )
        return np.array(
            [float(cell.lower().replace(",", ".").replace("d", "e")) for _, cell in cells]
        ).reshape(-1, 2)


def is_text(path: Path) -> bool:
    with reading(path, KEY), path.open("rb") as file:
        start = file.read(1024)
    return start[:2] in (b"\xff\xfe", b"\xfe\xff") or not (
        b"\0" in start or start.startswith((b"PK", b"\x93NUMPY"))
    )


def read_table(path: Path, wanted: tuple[str | int, str | int] | None = None) -> Table:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(
            f"{path} is above the limit of {MAX_BYTES // 2**30} GiB for a table. Save it as .npy.", KEY
        )
    with reading(path, KEY):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as that.", KEY)
    parser = _Parser(path, text)
    columns = parser.columns(wanted)
    line = parser.header.line if parser.header else 1
    if any("\ufffd" in parser.names[index] for index in columns if parser.names):
        parser.refuse(line, "the header is not UTF-8 text, so its units cannot be read. Save it as that.")
    first, second = (_axis(parser.names[index]) if parser.names else None for index in columns)
    units = {parser.units[index] for index in columns if parser.units} - {None}
    if len(units) > 1 or columns[0] == columns[1]:
        parser.refuse(line, "the positions need two different columns in one unit.")
    axes = (first, second) if first and second and first != second else None
    return Table(parser.values(columns), axes, units.pop() if units else None)

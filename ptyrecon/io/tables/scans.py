"""A table with a row for each scan of a series: its angle or its energy, and perhaps what names the scan."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from ptyrecon.design.series_keys import MAX_SCANS
from ptyrecon.design.units import ANGLE, Dimension, Quantity
from ptyrecon.io.tables.headers import MAX_NAME_WORDS, known_unit, words
from ptyrecon.io.tables.parser import Subject, Table
from ptyrecon.io.tables.text import lines_of
from ptyrecon.messages import InputError

MAX_LINES = 2 * MAX_SCANS
# Without a unit, smaller angles could be radians, and smaller energies keV.
MIN_PLAIN_DEG = 2 * math.pi + 0.01
MIN_PLAIN_EV = 100
_BRACKETED = re.compile(r"[(\[]\s*([^()\[\]]+?)\s*[)\]]")
_WHOLE = re.compile(r"\d{1,18}", re.ASCII)
_NAMES = {
    "angle": re.compile(r"\w*(angles?|theta|omega|tilts?)|(sam|sample)?(phi|rot|rotation)[xyz]?|θ"),
    "energy": re.compile(r"\w*energ\w*|e"),
}
_TITLE_WORDS = re.compile(r"list|series|scan|table")
# These may end a column's name. Any other last word could be a unit, as in angle_steps.
_NO_UNITS = re.compile(
    r"value|readback|rbv|set|setpoint|actual|measured|nominal|pos|position|motor|stage|sample|beam|photon"
    rf"|{_TITLE_WORDS.pattern}|[xyz]|\d+"
)
_SCAN_NAMES = re.compile(r"(file|scan|proj|projection|run|dataset|path|name)s?(name|id|no|nr|num|number)?")


@dataclass(frozen=True)
class Labels:
    """Another column, which may say whose row each is."""

    name: str  # empty without a header
    cells: list[str]

    @property
    def is_headed_as_scans(self) -> bool:
        return _heads_scans(self.name)

    @property
    def counts_rows(self) -> bool:
        return counts_up(self.cells) and int(self.cells[0]) <= 1


@dataclass(frozen=True)
class ScanTable:
    values: list[Quantity]
    labels: list[Labels] = field(default_factory=list)
    may_start_with_count: bool = False  # whether the first value is also the number of the others


def is_whole(cell: str) -> bool:
    return bool(_WHOLE.fullmatch(cell))


def counts_up(cells: Sequence[str]) -> bool:
    return all(map(is_whole, cells)) and all(int(cell) == int(cells[0]) + n for n, cell in enumerate(cells))


def _heads_scans(name: str) -> bool:
    return bool(_SCAN_NAMES.fullmatch("".join(words(name))))


def _units_in(dimension: Dimension, text: str) -> set[str]:
    """One letter, such as the V of a sample's name, is no unit, and nor is the ° of °C."""
    long_words = [word for word in words(text) if len(word) > 1]
    candidates = long_words + re.findall(r"°(?![CF])", text)
    return {unit for word in candidates if (unit := known_unit(dimension, word))}


def _names_it(dimension: Dimension, name: str) -> bool:
    return any(map(_NAMES[dimension.name].fullmatch, words(name)))


def _could_be_two_columns(numbers: list[str]) -> bool:
    """Whether "12,5" and its like could each be a scan's number and its value."""
    if not all(re.fullmatch(r"\d+,\d+", number) for number in numbers):
        return False
    wholes, fractions = zip(*(number.split(",") for number in numbers), strict=True)
    # Decimals come with a fixed number of digits, or else with no zero at their end.
    is_ragged = len(set(map(len, fractions))) > 1
    has_needless_zero = any(len(each) > 1 and each.endswith("0") for each in fractions)
    return counts_up(wholes) or (is_ragged and has_needless_zero)


def _chosen_column(table: Table, dimension: Dimension) -> int:
    """By its name, or else by its unit, or else as the only one that is not the scans' numbers."""
    columns = table.value_columns
    named = [each for each in columns if _names_it(dimension, table.title_of(each))]
    with_unit = [each for each in columns if _units_in(dimension, table.title_of(each))]
    # "Tilt series" is a title, although it has a word for each of two columns.
    is_title = bool(named and _TITLE_WORDS.fullmatch(table.name_of(named[0] + 1).lower()))
    columns = columns if is_title else named or with_unit or columns
    if len(columns) > 1 and not is_title:
        first_cells = [row.cell(columns[0]) for row in table.rows()]
        is_label = _heads_scans(table.name_of(columns[0])) or (columns[0] == 0 and counts_up(first_cells))
        columns = columns[1:] if is_label else columns
    if len(columns) > 1:
        table.refuse(
            table.line,
            f"it is unclear which column is the {dimension.name}. "
            f"Head just one of them '{dimension.name}', or put one value on each line.",
        )
    return columns[0]


def _stated_unit(table: Table, column: int, dimension: Dimension) -> str | None:
    title = table.title_of(column)
    units = _units_in(dimension, title)
    below_name = title.removeprefix(table.name_of(column))
    if below_name and not _units_in(dimension, below_name):
        units = set()
    *first_words, last_word = words(title) or [""]
    is_name = len(first_words) < MAX_NAME_WORDS or "in" in first_words[-2:]
    is_understood = _names_it(dimension, last_word) or _NO_UNITS.fullmatch(last_word)
    ends_oddly = is_name and _names_it(dimension, title) and not is_understood
    if len(units) > 1 or "\ufffd" in title or (not units and (_BRACKETED.search(title) or ends_oddly)):
        known = ", ".join(dimension.sizes)
        table.refuse(table.line, f"the unit in '{title:.60}' is unclear. End the name with one of: {known}.")
    return units.pop() if units else None


def _usual_unit(table: Table, numbers: list[float], dimension: Dimension) -> str:
    """Where the header states none."""
    if dimension is ANGLE:
        usual, other = "deg", "rad"
        is_clear = max(map(abs, numbers)) > MIN_PLAIN_DEG or not any(numbers)
    else:
        usual, other = "eV", "keV"
        is_clear = min(numbers) >= MIN_PLAIN_EV
    cure = f"Head the column with its unit, such as '{dimension.name} ({usual})'."
    for row in table.remarks:
        without_quantities = re.sub(r"\d\s*\w+", "", " ".join(row.cells))
        for unit in _units_in(dimension, without_quantities) - {usual}:
            table.refuse(row.line, f"this line mentions {unit}, but is no header. {cure}")
    if not is_clear:
        table.refuse(table.first_row.line, f"these could be {usual} or {other}. {cure}")
    return usual


def _labels(table: Table, column: int) -> list[Labels]:
    rows = list(table.rows())
    others = [each for each in range(max(table.width, len(table.names))) if each != column]
    labels = [Labels(table.name_of(each), [row.cell(each) for row in rows]) for each in others]
    if table.separator == " " and column > 1:  # a file's name may have spaces in it
        labels.append(Labels("", [" ".join(row.cells[:column]) for row in rows]))
    return labels


def read_scan_table(path: Path, dimension: Dimension, key: str) -> ScanTable:
    for number, *_ in islice(lines_of(path, key), MAX_LINES, None):
        raise InputError(f"{path}, line {number}: this is beyond the limit of {MAX_LINES} lines.", key)

    def is_named_by(names: Sequence[str]) -> bool:
        return any(_names_it(dimension, name) for name in names)

    subject = Subject(
        key, f"an {dimension.name}", 1, is_named_by, partial(known_unit, dimension), has_units_in_cells=True
    )
    table = Table(path, subject)
    column = _chosen_column(table, dimension)
    unit = _stated_unit(table, column, dimension)
    found = list(table.values([column], unit))
    cells = [row.cell(column) for row, _, _ in found]
    for row in (row for row, number, _ in found if not math.isfinite(number)):
        table.refuse_row(row)
    if table.separator == " " and table.width == 1 and _could_be_two_columns(cells):
        table.refuse(
            table.first_row.line,
            f"the comma in '{cells[0]}' could be decimal or not. "
            "Write decimals with a point, and give several columns a header.",
        )
    if plain := [number for _, number, own_unit in found if not own_unit]:
        unit = unit or _usual_unit(table, plain, dimension)
    values = [dimension.parse(f"{number!r} {own_unit or unit}") for _, number, own_unit in found]
    may_start_with_count = table.first_row.cells == [str(len(values) - 1)] and len(values) > 1
    return ScanTable(values, _labels(table, column), may_start_with_count)

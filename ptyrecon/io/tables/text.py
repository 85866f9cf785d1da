"""The lines and cells of a table in a text file, as people and spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ptyrecon.io.formats import reading
from ptyrecon.messages import InputError

MAX_LINE_CHARS = 10_000
# The # of a name such as "scan #2.h5" starts none.
_TRAILING_COMMENT = re.compile(r"""\s#(?!\w[\w -]*\.[^\W\d]|\d+["']?[,;\t|])""")
# A cell that a spreadsheet could not compute, such as #DIV/0! or #N/A, starts a broken row and no comment.
_CELL_ERROR = r"#(N/A|NV|[A-Z/0]+[!?])"
_COMMENT = re.compile(rf"""[\s"']*(?!{_CELL_ERROR}\W*([,;\t|\d]|$))(#|%|!|//)+""")
NUMBER = re.compile(
    r"[-+]?(\d+(\.\d*|,\d+)?|[.,]\d+)([ed][-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE | re.ASCII
)
_RULE = re.compile(r"[\s|+:]*[-=_]{3}[-=_\s|+:,;]*")  # drawn under a header
# A line's number, its text without the sign of a comment, and whether it had one.
Line = tuple[int, str, bool]


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]
    is_comment: bool

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def cells_of(text: str, separator: str) -> list[str]:
    if separator == " ":  # a unit in brackets stays with its column's name
        text = re.sub(r"\s+(?=[(\[])", "", " ".join(text.split()))
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    cells = [cell.strip().strip("'").replace("−", "-") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def is_text(path: Path, key: str) -> bool:
    with reading(path, key), path.open("rb") as file:
        start = file.read(1024)
    return start[:2] in (b"\xff\xfe", b"\xfe\xff") or not (
        b"\0" in start or start.startswith((b"PK", b"\x93NUMPY"))
    )


def lines_of(path: Path, key: str, may_be_cut: bool = False) -> Iterator[Line]:
    """Those that are not empty, one at a time, so that memory does not grow with the text.

    If the file `may_be_cut` in the middle of its last line, a line counts only once it is ended.
    """
    with reading(path, key), path.open(encoding="utf-8-sig", errors="replace") as file:
        number = 0
        is_continued = False
        while part := file.readline(MAX_LINE_CHARS):
            if "\0" in part:
                raise InputError(f"{path} is not UTF-8 text. Save it as that.", key)
            line = "" if is_continued else part.rstrip("\n")
            number += not is_continued
            is_continued = not part.endswith("\n")
            if may_be_cut and is_continued:
                continue
            comment = _COMMENT.match(line)
            content = line[comment.end() :] if comment else _TRAILING_COMMENT.split(line)[0]
            if content.strip(" \t;,|\"'") and not _RULE.fullmatch(content):
                yield number, content, bool(comment)


def rows_of(lines: Iterable[Line], separator: str) -> Iterator[Row]:
    return (Row(number, cells_of(content, separator), is_comment) for number, content, is_comment in lines)


def as_number(cell: str) -> float:
    """A comma is decimal, and Fortran's d an exponent."""
    return float(cell.lower().replace(",", ".").replace("d", "e"))

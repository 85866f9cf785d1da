"""Which scans a series has, and the angle or the energy of each."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ptyrecon.design.paths import is_wildcard, matching_files
from ptyrecon.design.series_keys import MAX_SCANS, SeriesKeys
from ptyrecon.design.units import ANGLE, ENERGY, Quantity
from ptyrecon.io.series_summary import SeriesSummary
from ptyrecon.io.tables.scans import ScanTable, read_scan_table
from ptyrecon.messages import InputError, listed
from ptyrecon.series.labels import Named, rows_by_label, stem_of

KEY = "series.files"
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)", re.ASCII)
_SIGNED = re.compile(r"(?<![a-zA-Z\d])-\d")
_BY_NAME = "Give a table that has each file's name beside its value, or list the files."


@dataclass(frozen=True)
class Member(Named):
    # None where the design gives none.
    angle_rad: Quantity | None = None
    energy_ev: Quantity | None = None
    frames: int | None = None  # that came, if a live series has seen it break off


@dataclass(frozen=True)
class Roster:
    members: list[Member]
    awaited: int  # how many more scans the design has angles or energies for
    absent: dict[str, int] = field(default_factory=dict)  # scans that have gone, and the row of each

    @property
    def expected(self) -> int:
        return len(self.members) + self.awaited


def _natural(path: Path) -> list[str | float]:
    return [float(part) if index % 2 else part.lower() for index, part in enumerate(_NUMBER.split(str(path)))]


def _matches(wildcard: Path) -> list[Member]:
    """A file that adds a word to another's name, as scan_1.truth.h5 does to scan_1.h5, goes with that one."""
    paths = sorted((path for path in matching_files(wildcard) if path.name[0] != "."), key=_natural)
    if not paths:
        raise InputError(f"no file matches {wildcard}. Check the path.", KEY)
    stems = {path.with_name(stem_of(path)) for path in paths}
    paths = [
        path
        for path in paths
        if not (
            Path(stem_of(path)).suffix[1:2].isalpha() and path.with_name(Path(stem_of(path)).stem) in stems
        )
    ]
    # Names must not change as more files arrive, so they come from the wildcard and not from what differs.
    fixed = next(parent for parent in wildcard.parents if parent.is_dir())
    return [Member("_".join([*path.relative_to(fixed).parts[:-1], stem_of(path)]), path) for path in paths]


def _named_files(files: Sequence[str]) -> list[Member]:
    members: list[Member] = []
    for path in map(Path, files):
        members += _matches(path) if is_wildcard(path) else [Member(stem_of(path), path)]
    if len(members) > MAX_SCANS:
        raise InputError(f"these are {len(members)} scans, above the limit of {MAX_SCANS}. Divide them.", KEY)
    names = Counter(each.name for each in members)
    members = [
        replace(each, name=f"{each.path.parent.name}_{each.name}") if names[each.name] > 1 else each
        for each in members
    ]
    name, count = Counter(each.name.casefold() for each in members).most_common(1)[0]
    if count > 1:
        alike = listed([str(each.path) for each in members if each.name.casefold() == name])
        raise InputError(f"these would have the same name as scans: {alike}. List each scan once.", KEY)
    return members


def _check_order(names: list[str], table: ScanTable, files: Sequence[str], key: str) -> None:
    """Refuses what could give a scan the value of another."""
    count = len(table.values)
    if count > len(names) and table.may_start_with_count:
        raise InputError(
            f"the table's first value, {count - 1}, could count the others. If so, start its line with #. "
            f"If not, write it as {count - 1}.0.",
            key,
        )
    if count < len(names):
        raise InputError(f"there are {count} values, but {len(names)} scans. Give one for each.", key)
    if not any(is_wildcard(Path(each)) for each in files):
        if count > len(names):
            raise InputError(f"there are {count} values, but {KEY} lists {len(names)}. Match them.", key)
        return
    if len({bool(_SIGNED.search(name)) for name in names}) > 1:
        raise InputError(f"some names have a minus sign, so their order is unclear. {_BY_NAME}", key)
    numbers = [list(map(float, _NUMBER.findall(name))) for name in names]
    is_regular = len(set(map(len, numbers))) == 1
    steps = np.diff(numbers, axis=0).T if is_regular else np.zeros((0, 0))
    # Two numbers always have an even step, which shows nothing unless it is 1.
    even_steps = [step[0] for step in steps if len(step) and (step == step[0]).all()]
    is_unbroken = len(names) == 1 or 1 in even_steps or (len(names) > 2 and any(even_steps))
    if count > len(names) and not is_unbroken:
        raise InputError(
            f"there are {count} values for {len(names)} scans, whose numbers have gaps, so it is unclear "
            f"which is whose. {_BY_NAME}",
            key,
        )


def _absent_rows(
    members: list[Member], values: list[Quantity], earlier: SeriesSummary, key: str
) -> dict[str, int] | None:
    """The rows of the scans that have gone since, unless those went too. None if neither fits."""
    absent = earlier.absent_scans or {}
    taken = set(absent.values())
    free_rows = (row for row in itertools.count() if row not in taken)
    rows = absent | {entry.name: next(free_rows) for entry in earlier.scans}
    present = {member.name for member in members}
    gone = {name: row for name, row in rows.items() if name not in present}
    had = {
        entry.name: math.radians(entry.angle_deg or 0) if key == "series.angles" else entry.energy_ev or 0
        for entry in earlier.scans
    }

    def keeps_all(without: dict[str, int]) -> bool:
        left = [values[row] for row in _rows_but(without, len(values))]
        pairs = zip(members, left, strict=False)
        are_kept = (math.isclose(had.get(member.name, value), value) for member, value in pairs)
        return len(left) >= len(members) and all(are_kept)

    if not gone or present.isdisjoint(had):
        return {}
    return next(filter(keeps_all, (gone, {})), None)


def _rows_but(absent: dict[str, int], count: int) -> list[int]:
    return sorted(set(range(count)) - set(absent.values()))


def _simulated(angles_rad: list[Quantity]) -> list[Member]:
    """Each is named by its angle, since another angle is another scan. None has a file."""
    names = [f"{index:03d}_at_{math.degrees(angle):g}" for index, angle in enumerate(angles_rad)]
    return [Member(name, Path(name), angle) for name, angle in zip(names, angles_rad, strict=True)]


def roster_of(series: SeriesKeys, earlier: SeriesSummary | None = None, is_resumed: bool = False) -> Roster:
    """`earlier` is the summary that stands in the series' folder."""
    members = _named_files(series.files) if series.files else []
    given = series.angles or series.energies
    if given is None:
        return Roster(members, awaited=0)
    key, dimension = ("series.angles", ANGLE) if series.angles else ("series.energies", ENERGY)
    table = read_scan_table(Path(given), dimension, key) if isinstance(given, str) else ScanTable([*given])
    if not series.files:
        return Roster(_simulated(table.values), awaited=0)
    rows = rows_by_label(members, table.labels, key)
    may_have_gone = rows is None and any(is_wildcard(Path(each)) for each in series.files)
    absent = _absent_rows(members, table.values, earlier, key) if earlier and may_have_gone else {}
    if absent is None and is_resumed:
        raise InputError(
            f"some scans have gone and the others would not keep their values, so it is unclear which is "
            f"whose. {_BY_NAME}",
            key,
        )
    absent = absent or {}
    if rows is None:
        names = [member.name for member in members]
        for name, row in sorted(absent.items(), key=lambda item: item[1]):
            names.insert(row, name)
        _check_order(names, table, series.files, key)
        rows = _rows_but(absent, len(table.values))[: len(members)]
    values = [table.values[row] for row in rows]
    if series.energies and min(values) <= 0:
        raise InputError(f"{min(values).text} is no energy. Correct it.", key)
    valued = [
        replace(member, angle_rad=value) if series.angles else replace(member, energy_ev=value)
        for member, value in zip(members, values, strict=True)
    ]
    return Roster(valued, max(0, len(table.values) - len(members) - len(absent)), absent)

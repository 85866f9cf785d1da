"""Which scans a series has, and the angle or the energy of each."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ptyrecon.data.scan_tables import ScanTable, read_scan_table
from ptyrecon.design.paths import is_wildcard, matching_files
from ptyrecon.design.series_keys import MAX_SCANS, SeriesKeys
from ptyrecon.design.units import ANGLE, ENERGY, Quantity
from ptyrecon.messages import InputError, listed
from ptyrecon.workflows.series.labels import Named, rows_by_label, stem_of

KEY = "series.files"
_NUMBER = re.compile(r"(\d+(?:\.\d+)?)", re.ASCII)
_SIGNED = re.compile(r"(?<![a-zA-Z\d])-\d")
_BY_NAME = "Give a table that has each file's name beside its value, or list the files."


@dataclass(frozen=True)
class Member(Named):
    # None where the design gives none.
    angle_rad: Quantity | None = None
    energy_ev: Quantity | None = None


@dataclass(frozen=True)
class Roster:
    members: list[Member]
    awaited: int  # how many more scans the design has angles or energies for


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


def _check_order(members: list[Member], table: ScanTable, files: Sequence[str], key: str) -> None:
    """Refuses what could give a scan the value of another."""
    count = len(table.values)
    if count > len(members) and table.may_start_with_count:
        raise InputError(
            f"the table's first value, {count - 1}, could count the others. If so, start its line with #. "
            f"If not, write it as {count - 1}.0.",
            key,
        )
    if count < len(members):
        raise InputError(f"there are {count} values, but {len(members)} scans. Give one for each.", key)
    if not any(is_wildcard(Path(each)) for each in files):
        if count > len(members):
            raise InputError(f"there are {count} values, but {KEY} lists {len(members)}. Match them.", key)
        return
    if len({bool(_SIGNED.search(each.name)) for each in members}) > 1:
        raise InputError(f"some names have a minus sign, so their order is unclear. {_BY_NAME}", key)
    numbers = [list(map(float, _NUMBER.findall(each.name))) for each in members]
    is_regular = len(set(map(len, numbers))) == 1
    steps = np.diff(numbers, axis=0).T if is_regular else np.zeros((0, 0))
    # Two numbers always have an even step, which shows nothing unless it is 1.
    even_steps = [step[0] for step in steps if len(step) and (step == step[0]).all()]
    is_unbroken = len(members) == 1 or 1 in even_steps or (len(members) > 2 and any(even_steps))
    if count > len(members) and not is_unbroken:
        raise InputError(
            f"there are {count} values for {len(members)} scans, whose numbers have gaps, so it is unclear "
            f"which is whose. {_BY_NAME}",
            key,
        )


def roster_of(series: SeriesKeys) -> Roster:
    members = _named_files(series.files)
    given = series.angles or series.energies
    if given is None:
        return Roster(members, awaited=0)
    key, dimension = ("series.angles", ANGLE) if series.angles else ("series.energies", ENERGY)
    table = read_scan_table(Path(given), dimension, key) if isinstance(given, str) else ScanTable([*given])
    rows = rows_by_label(members, table.labels, key)
    if rows is None:
        _check_order(members, table, series.files, key)
    values = [table.values[row] for row in rows or range(len(members))]
    if series.energies and min(values) <= 0:
        raise InputError(f"{min(values).text} is no energy. Correct it.", key)
    valued = [
        replace(member, angle_rad=value) if series.angles else replace(member, energy_ev=value)
        for member, value in zip(members, values, strict=True)
    ]
    return Roster(valued, awaited=max(0, len(table.values) - len(members)))

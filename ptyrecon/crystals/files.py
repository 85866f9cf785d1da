"""Reads a crystal: muSTEM's .xtl, VESTA's .xtl or CIF, told apart by their content."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, NoReturn

import gemmi
import numpy as np

from ptyrecon.crystals.potential import Crystal
from ptyrecon.io.formats import reading
from ptyrecon.messages import InputError

MAX_BYTES = 2**22
MAX_ATOMS = 20_000
CELL_SIDES_A = (0.5, 200.0)
HEAVIEST_TABULATED = 98
# For files that state none: about that of a solid at room temperature.
DEFAULT_DISPLACEMENT_A2 = 0.005
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([ed][-+]?\d+)?", re.IGNORECASE)
_FRACTION = re.compile(r"([-+]?\d+)/([1-9]\d*)")


class Atom(NamedTuple):
    number: int
    fractions: list[float]
    occupancy: float = 1.0
    displacement_a2: float = DEFAULT_DISPLACEMENT_A2


class Lines:
    """The lines that hold anything, in order. A refusal names the last one taken."""

    def __init__(self, path: Path, text: str, key: str) -> None:
        self._path = path
        self._key = key
        self._taken = 0
        self._lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]

    def refuse(self, cause: str) -> NoReturn:
        number = self._lines[self._taken - 1][0] if self._taken else 1
        raise InputError(f"{self._path}, line {number}: {cause}", self._key)

    def ahead(self, count: int = 0) -> str:
        index = self._taken + count
        return self._lines[index][1].strip() if index < len(self._lines) else ""

    def take(self, what: str) -> str:
        if not (line := self.ahead()):
            self.refuse(f"the file ends here, before {what}.")
        self._taken += 1
        return line

    def numbers(self, what: str, counts: tuple[int, ...], line: str | None = None) -> list[float]:
        line = self.take(what) if line is None else line
        found = _leading_numbers(line, counts)
        if len(found) not in counts or not np.isfinite(found).all():
            self.refuse(f"expected {what}, but found '{line:.80}'.")
        return found

    def require(self, condition: bool, cause: str) -> None:
        if not condition:
            self.refuse(cause)


def _leading_numbers(line: str, counts: tuple[int, ...]) -> list[float]:
    """The numbers before any comment. Commas separate them, or else, if only that fits, are decimal."""
    for spelling in (line, line.replace(",", " "), line.replace(",", ".")):
        found = []
        for word in re.split(r"[\s;]+", spelling.strip()):
            if fraction := _FRACTION.fullmatch(word[:40]):
                found.append(int(fraction[1]) / int(fraction[2]))
            elif _NUMBER.fullmatch(word[:40]):
                found.append(float(word[:40].lower().replace("d", "e")))
            else:
                break
        if len(found) in counts and not re.search(r"\d,\d.*\s.*\d,\d", spelling.partition("!")[0][:400]):
            return found
    return []


def _cell(lines: Lines, line: str | None = None) -> gemmi.UnitCell:
    sides = lines.numbers("the cell as a b c alpha beta gamma", (6,), line)
    _check_cell(sides, lines.refuse)
    return gemmi.UnitCell(*sides)


def _check_cell(sides: list[float], refuse: Callable[[str], NoReturn]) -> None:
    if not all(CELL_SIDES_A[0] <= side <= CELL_SIDES_A[1] for side in sides[:3]):
        refuse(f"the sides must be from {CELL_SIDES_A[0]} to {CELL_SIDES_A[1]:.0f} Å, but are {sides[:3]}.")
    if not all(10 <= angle <= 170 for angle in sides[3:]):
        refuse(f"the cell's angles must be from 10 to 170 degrees, but are {sides[3:]}.")


def _mustem(lines: Lines) -> tuple[gemmi.UnitCell, list[Atom]]:
    if not (_leading_numbers(lines.ahead(), (6,)) and not _leading_numbers(lines.ahead(1), (6,))):
        lines.take("the title")  # unless it is blank
    cell = _cell(lines)
    atoms: list[Atom] = []
    # After the number of atom types comes a label and then four or five numbers; after the kV, that number.
    if _leading_numbers(lines.ahead(1), (1,)) and not _leading_numbers(lines.ahead(2), (4, 5)):
        lines.numbers("the voltage in kV", (1,))
    (types,) = lines.numbers("the number of atom types", (1,))
    lines.require(types >= 1 and types.is_integer(), f"the number of atom types is {types:g}.")
    for _ in range(int(types)):
        label = lines.take(f"atom type {len({atom.number for atom in atoms}) + 1} of {types:g}")
        count, number, occupancy, displacement_a2, *_ = lines.numbers(
            f"count, Z, occupancy and <u²> of {label:.20}", (4, 5)
        )
        lines.require(
            count.is_integer() and 0 <= count <= MAX_ATOMS - len(atoms),
            f"the count must be whole, and make at most {MAX_ATOMS} atoms.",
        )
        lines.require(
            number.is_integer() and 1 <= number <= HEAVIEST_TABULATED,
            f"Z must be whole, from 1 to {HEAVIEST_TABULATED}.",
        )
        lines.require(0 <= occupancy <= 1, "the occupancy must be from 0 to 1.")
        lines.require(0 <= displacement_a2 <= 1, "<u²> must be from 0 to 1 Å².")
        for index in range(int(count)):
            fractions = lines.numbers(f"x y z of {label:.20} atom {index + 1} of {count:g}", (3,))
            atoms.append(Atom(int(number), fractions, occupancy, displacement_a2))
    if _leading_numbers(lines.ahead(), (3,)) or _leading_numbers(lines.ahead(1), (4, 5)):
        lines.take("")
        lines.refuse("more atoms follow than the counts above say. Correct the counts.")
    return cell, atoms


def _expanded(structure: gemmi.SmallStructure, refuse: Callable[[str], NoReturn]) -> list[Atom]:
    if len(structure.sites) > MAX_ATOMS:
        refuse(f"it has more than the limit of {MAX_ATOMS} atoms.")
    atoms = {}
    for site in structure.get_all_unit_cell_sites():
        if not 1 <= site.element.atomic_number <= HEAVIEST_TABULATED:
            refuse(f"the atom '{site.label:.20}' is of no known element.")
        displacement_a2 = site.u_iso or site.aniso.trace() / 3 or DEFAULT_DISPLACEMENT_A2
        atom = Atom(site.element.atomic_number, site.fract.tolist(), site.occ, displacement_a2)
        if not (np.isfinite(atom.fractions).all() and 0 <= site.occ <= 1.001 and 0 < displacement_a2 <= 1):
            refuse(f"the atom '{site.label:.20}' needs x y z, an occupancy from 0 to 1, and U up to 1 Å².")
        # A file may list atoms that its symmetry also makes.
        atoms[atom.number, *(np.rint(np.multiply(atom.fractions, 997)) % 997)] = atom
    return list(atoms.values())


def _vesta(lines: Lines) -> tuple[gemmi.UnitCell, list[Atom]]:
    structure = gemmi.SmallStructure()
    has_cell = False
    group = None
    while (words := lines.take("ATOMS").split())[0].upper() != "ATOMS":
        keyword = " ".join(words[:2]).upper()
        if words[0].upper() == "CELL":
            structure.cell = _cell(lines, " ".join(words[1:]) or None)
            has_cell = True
        elif keyword == "SYMMETRY LABEL":
            group = gemmi.find_spacegroup_by_name(" ".join(words[2:])) or group
            lines.require(group is not None, "this space group is not known.")
        elif keyword == "SYMMETRY NUMBER":
            (number,) = lines.numbers("a space group's number", (1,), " ".join(words[2:]))
            lines.require(number in range(1, 231), "a space group's number is from 1 to 230.")
            group = group or gemmi.find_spacegroup_by_number(int(number))
    lines.require(has_cell, "ATOMS comes without a CELL before it.")
    while (line := lines.take("EOF")).upper() != "EOF":
        name, *rest = line.split()
        if name.upper() != "NAME":
            site = gemmi.SmallStructure.Site()
            site.label = name
            site.element = gemmi.Element(re.split("[^A-Za-z]", name)[0])
            lines.require(
                1 <= site.element.atomic_number <= HEAVIEST_TABULATED, f"'{name:.20}' is no known element."
            )
            site.fract = gemmi.Fractional(*lines.numbers("an element and its x y z", (3,), " ".join(rest)))
            structure.add_site(site)
    structure.spacegroup_hm = group.xhm() if group else "P 1"
    structure.determine_and_set_spacegroup("2")
    return structure.cell, _expanded(structure, lines.refuse)


def _cif(text: str, path: Path, key: str) -> tuple[gemmi.UnitCell, list[Atom]]:
    def refuse(cause: str, tag: str = "_atom_site_fract_x") -> NoReturn:
        line = text.count("\n", 0, max(0, text.lower().find(tag))) + 1
        raise InputError(f"{path}, line {line}: {cause}", key)

    try:
        blocks = [block for block in gemmi.cif.read_string(text) if block.find_values("_atom_site_fract_x")]
    except (ValueError, RuntimeError) as error:
        cause = re.sub(r"^\w+:(\d+)\S*( in \S+)?", r"line \1:", str(error))
        raise InputError(f"{path}, {cause}. Correct the CIF.", key) from None
    if len(blocks) != 1:
        refuse(f"it has {len(blocks)} blocks with fractional atom sites. Keep exactly one.")
    tags = [f"_cell_length_{side}" for side in "abc"] + [
        f"_cell_angle_{angle}" for angle in ("alpha", "beta", "gamma")
    ]
    sides = [gemmi.cif.as_number(blocks[0].find_value(tag) or "?") for tag in tags]
    for tag, side in zip(tags, sides, strict=True):
        if math.isnan(side):
            refuse(f"{tag} is missing, or is not a number.", tag)
    _check_cell(sides, lambda cause: refuse(cause, tags[0]))
    symbols = blocks[0].find_values("_atom_site_type_symbol")
    if symbols and not blocks[0].find_values("_atom_site_label"):  # without which gemmi finds no sites
        symbols.tag = "_atom_site_label"
    try:
        structure = gemmi.make_small_structure_from_block(blocks[0])
    except (ValueError, RuntimeError, IndexError) as error:
        refuse(f"its symmetry or its sites cannot be read ({error}). Correct the CIF.", "_symmetry")
    if (
        structure.spacegroup is None
        and not structure.symops
        and (structure.spacegroup_hm or structure.spacegroup_hall)
    ):
        refuse("its space group is not known. List the symmetry operations.", "space_group_name")
    return structure.cell, _expanded(structure, refuse)


def read_crystal(path: Path, key: str) -> Crystal:
    with reading(path, key), path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_BYTES + 1)
    lines = Lines(path, text, key)
    lines.require(
        len(text) <= MAX_BYTES, f"the file is above the limit of {MAX_BYTES // 2**20} MiB for a crystal."
    )
    lines.require("\0" not in text, "this is not UTF-8 text. Save it as that.")
    if re.search(r"^[ \t]*_(cell_|atom_site_)", text, re.MULTILINE | re.IGNORECASE):
        cell, atoms = _cif(text, path, key)
    else:
        is_vesta = re.search(
            r"^[ \t]*(ATOMS|CELL)[ \t]*$", text.partition("\n")[2], re.MULTILINE | re.IGNORECASE
        )
        cell, atoms = (_vesta if is_vesta else _mustem)(lines)
    lines.require(
        0 < len(atoms) <= MAX_ATOMS, f"the cell has {len(atoms)} atoms; it needs from 1 to {MAX_ATOMS}."
    )
    numbers, fractions, occupancies, displacements_a2 = map(np.array, zip(*atoms, strict=True))
    return Crystal(
        (cell.a, cell.b, cell.c),
        (cell.alpha, cell.beta, cell.gamma),
        numbers,
        fractions % 1,
        occupancies,
        displacements_a2,
    )

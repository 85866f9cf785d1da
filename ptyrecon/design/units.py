"""Physical quantities as a design spells them: a number and a unit."""

import math
import re
import unicodedata
from dataclasses import dataclass
from typing import Self

_NUMBER_AND_UNIT = re.compile(r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?)\s*(.*)")
_THOUSANDS_OR_DECIMALS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_OTHER_SPELLINGS = {
    "a": "å", "ang": "å", "angstrom": "å", "angstroms": "å", "ångström": "å",
    "μm": "um", "micron": "um", "microns": "um", "meter": "m", "metre": "m", "meters": "m", "metres": "m",
    "μrad": "urad", "°": "deg", "degree": "deg", "degrees": "deg", "radian": "rad", "radians": "rad",
    **{f"{e}/{side}{squared}": f"e/{unit}2" for e in ("e", "e-", "e−", "") for squared in ("2", "^2")
       for side, unit in (("a", "å"), ("å", "å"), ("nm", "nm"), ("um", "um"), ("μm", "um"))},
    "sec": "s", "seconds": "s", "minutes": "min", "hours": "h",
}  # fmt: skip


class Quantity(float):
    """A value in SI units (energies in eV) that remembers how it was written."""

    text: str
    unit: str

    def __new__(cls, value: float, text: str = "", unit: str = "") -> Self:
        quantity = super().__new__(cls, value)
        quantity.text = text
        quantity.unit = unit
        return quantity


@dataclass(frozen=True)
class Dimension:
    name: str
    example: str
    sizes: dict[str, float]

    def unit(self, text: str) -> str:
        """The table's spelling of a unit, whatever its letter case."""
        folded = unicodedata.normalize("NFKC", text).strip().lower()
        for unit in self.sizes:
            # In meV and mV the case of the prefix is the meaning.
            is_milli = unit.startswith("M") and text.startswith("m") and text.endswith("V")
            if unit.lower() == _OTHER_SPELLINGS.get(folded, folded) and not is_milli:
                return unit
        raise ValueError(f"'{text}' is not a unit of {self.name}. Choose from: {', '.join(self.sizes)}.")

    def parse(self, given: object) -> Quantity:
        is_scalar = isinstance(given, str | int | float) and not isinstance(given, bool)
        text = given.text if isinstance(given, Quantity) else str(given).strip().replace("−", "-")
        match = _NUMBER_AND_UNIT.fullmatch(text) if is_scalar and len(text) < 100 else None
        if match is None:
            raise ValueError(f"expected a number and a unit of {self.name}, such as '{self.example}'.")
        digits, unit = match.groups()
        if _THOUSANDS_OR_DECIMALS.fullmatch(digits):
            raise ValueError(
                f"'{digits}' could mean {digits.replace(',', '.')} or {digits.replace(',', '')}. "
                "Write the one that you mean."
            )
        digits = digits.replace(",", ".")
        if not unit and float(digits) != 0:
            raise ValueError(
                f"{digits} has no unit. Write it like '{self.example}', with one of: {', '.join(self.sizes)}."
            )
        unit = self.unit(unit) if unit else next(iter(self.sizes))
        value = float(digits) * self.sizes[unit]
        if not math.isfinite(value):
            raise ValueError(f"'{text}' is too large. Check the exponent.")
        return Quantity(value, f"{digits} {unit}", unit)


LENGTH = Dimension(
    "length", "75 um", {"m": 1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12}
)
ANGLE = Dimension(
    "angle",
    "21.4 mrad",
    {"deg": math.pi / 180, "mdeg": math.pi / 180e3, "rad": 1, "mrad": 1e-3, "urad": 1e-6},
)
# Microscopists state an electron's energy by the voltage that accelerated it.
ENERGY = Dimension("energy", "8.8 keV", {"eV": 1, "keV": 1e3, "MeV": 1e6, "V": 1, "kV": 1e3, "MV": 1e6})
DURATION = Dimension("time", "10 min", {"s": 1, "min": 60, "h": 3600})
DOSE = Dimension("dose", "1e5 e/Å2", {"e/Å2": 1e20, "e/nm2": 1e18, "e/um2": 1e12})
SIZE = Dimension(
    "memory",
    "8 GB",
    {"kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40},
)


def format_size(size_bytes: float) -> str:
    unit = next((unit for unit in ("TB", "GB", "MB") if size_bytes >= 0.9995 * SIZE.sizes[unit]), "kB")
    return f"{size_bytes / SIZE.sizes[unit]:.3g} {unit}"


def format_length(length_m: float, digits: int = 4) -> str:
    """A length in the unit that a microscopist would pick."""
    units = ("m", "mm", "um", "nm", "Å")
    unit = next((unit for unit in units if abs(length_m) >= 0.9999 * LENGTH.sizes[unit]), "pm")
    return f"{float(f'{length_m / LENGTH.sizes[unit]:.{digits}g}'):.12g} {unit.replace('um', 'µm')}"

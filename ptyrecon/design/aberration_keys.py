"""A lens's aberrations by Krivanek's names: Cnm is a length, and phinm the angle of one with m above 0."""

from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from ptyrecon.design.units import ANGLE, LENGTH, Quantity
from ptyrecon.messages import suggest

MAX_ORDER = 5
# (order, symmetry)
TERMS = [(n, m) for n in range(1, MAX_ORDER + 1) for m in range((n + 1) % 2, n + 2, 2)]
_NAMES = [f"C{n}{m}" for n, m in TERMS] + [f"phi{n}{m}" for n, m in TERMS if m]
_SPELLINGS = {name.lower(): name for name in _NAMES} | {"cs": "C30", "c3": "C30", "c5": "C50"}


def _aberrations(given: Any) -> dict[str, Quantity]:
    if not isinstance(given, dict):
        raise ValueError("expected names with values, such as {C12: 4 nm, phi12: 23 deg, C30: 10 um}.")
    parsed: dict[str, Quantity] = {}
    for spelling, value in given.items():
        name = _SPELLINGS.get(str(spelling).strip().lower())
        if name is None:
            raise ValueError(f"'{spelling}' is not an aberration. {suggest(str(spelling), _NAMES)}")
        if name in parsed:
            raise ValueError(f"{name} is given twice. Keep one.")
        if value is None:
            continue
        try:
            parsed[name] = (LENGTH if name.startswith("C") else ANGLE).parse(value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
    for name in parsed:
        size = name.replace("phi", "C")
        if size not in parsed:
            raise ValueError(f"{name} is the direction of {size}, which is not given. Add it.")
    return parsed


def _as_written(aberrations: dict[str, Quantity]) -> dict[str, str]:
    return {name: value.text for name, value in aberrations.items()}


Aberrations = Annotated[dict[str, Quantity], PlainValidator(_aberrations), PlainSerializer(_as_written)]

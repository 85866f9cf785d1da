"""The keys under `series`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from ptyrecon.design.fields import AnyCase, Section, SwitchOrAuto, Text, as_list
from ptyrecon.design.units import ANGLE, ENERGY, Dimension, Quantity
from ptyrecon.messages import InputError

MAX_SCANS = 100_000

Purpose = Literal["tomography", "spectroscopy", "stitch"]
# A value for each scan, or the path of a table of them.
PerScan = tuple[Quantity, ...] | str
Files = Annotated[tuple[Text, ...], Field(min_length=1, max_length=MAX_SCANS), BeforeValidator(as_list)]


def _per_scan(dimension: Dimension) -> Callable[[Any], PerScan]:
    def parse(value: Any) -> PerScan:
        if isinstance(value, str) and value:
            return value
        if not (isinstance(value, list | tuple) and value):
            raise ValueError(f"expected a list such as [{dimension.example}, ...], or the path of a table.")
        return tuple(map(dimension.parse, value))

    return parse


_AsWritten = PlainSerializer(lambda value: value if isinstance(value, str) else [each.text for each in value])


class SeriesKeys(Section):
    files: Files | None = None  # unless the scans are simulated
    purpose: Annotated[Purpose, AnyCase]
    angles: Annotated[PerScan, PlainValidator(_per_scan(ANGLE)), _AsWritten] | None = None
    energies: Annotated[PerScan, PlainValidator(_per_scan(ENERGY)), _AsWritten] | None = None
    joint: SwitchOrAuto = "auto"

    @model_validator(mode="after")
    def _suits_purpose(self) -> Self:
        if self.joint is True and self.purpose != "tomography":
            raise InputError(
                f"a joint fit is for tomography, but the purpose is {self.purpose}. Change one of the two.",
                "series.joint",
            )
        for key, purpose in (("angles", "tomography"), ("energies", "spectroscopy")):
            if getattr(self, key) and self.purpose != purpose:
                raise InputError(
                    f"these are for {purpose}, but the purpose is {self.purpose}. Change one of the two.",
                    f"series.{key}",
                )
        return self

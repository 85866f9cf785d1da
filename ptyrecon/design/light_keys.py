"""The keys under `geometry` for a beam that travels, has several colours, or is reflected."""

import math
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ptyrecon.design.fields import Angle, Energy, Number, PositiveLength, Section, as_list
from ptyrecon.design.units import Quantity
from ptyrecon.messages import InputError

MAX_LINES = 32
MAX_BANDWIDTH = 0.5
MAX_INCIDENCE_DEG = 89.9


def _duty(share: float) -> float:
    if not 0 <= share <= 1:
        raise ValueError(f"expected the share of the time that the shutter is open, 0 to 1, not {share:g}.")
    return share


def _bandwidth(share: float) -> float:
    if not 0 <= share <= MAX_BANDWIDTH:
        raise ValueError(
            f"expected the FWHM over the wavelength, from 0 to {MAX_BANDWIDTH}, not {share:g}. "
            "For 10% write 0.1."
        )
    return share


def _short_of_grazing(angle_rad: Quantity) -> Quantity:
    if abs(math.degrees(angle_rad)) > MAX_INCIDENCE_DEG:
        raise ValueError(
            f"{angle_rad.text} does not light the surface. Give the angle from its normal, "
            f"of up to {MAX_INCIDENCE_DEG} deg."
        )
    return angle_rad


Duty = Annotated[Number, AfterValidator(_duty)]
Bandwidth = Annotated[Number, AfterValidator(_bandwidth)]
Incidence = Annotated[Angle, AfterValidator(_short_of_grazing)]
_LISTED = Field(min_length=1, max_length=MAX_LINES)
Weights = Annotated[tuple[Annotated[Number, Field(gt=0)], ...], _LISTED, BeforeValidator(as_list)]


class Lines(Section):
    wavelengths_m: Annotated[tuple[PositiveLength, ...], _LISTED, BeforeValidator(as_list)] | None = Field(
        default=None, alias="wavelengths"
    )
    energies_ev: Annotated[tuple[Energy, ...], _LISTED, BeforeValidator(as_list)] | None = Field(
        default=None, alias="energies"
    )
    weights: Weights | None = None

    @property
    def listed(self) -> tuple[Quantity, ...]:
        return self.wavelengths_m or self.energies_ev or ()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if bool(self.wavelengths_m) == bool(self.energies_ev):
            raise InputError("list either its wavelengths or its energies.", "geometry.spectrum")
        if len(self.listed) == 1:
            raise InputError(
                "one line is no spectrum. Give it as geometry.wavelength or energy.", "geometry.spectrum"
            )
        if len(set(self.listed)) < len(self.listed):
            raise InputError("a line is listed twice. Remove one.", "geometry.spectrum")
        if self.weights and len(self.weights) != len(self.listed):
            raise InputError(
                f"there are {len(self.weights)} weights for {len(self.listed)} lines. "
                "Give one for each, or none to have them refined.",
                "geometry.spectrum.weights",
            )
        return self

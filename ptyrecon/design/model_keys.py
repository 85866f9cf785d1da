"""The keys under `model`."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ptyrecon.design.aberration_keys import Aberrations
from ptyrecon.design.data_keys import ArrayReference, number_or_array
from ptyrecon.design.fields import (
    Angle,
    AnyCase,
    Count,
    Defocus,
    LengthPair,
    Number,
    PositiveAngle,
    PositiveLength,
    Section,
    Text,
    Whole,
)
from ptyrecon.design.units import Quantity
from ptyrecon.messages import InputError

MAX_MODES = 64
MAX_OBJECT_MODES = 16
MAX_BASIS_PROBES = 16
MAX_SLICES = 1000
MAX_BLUR_PX = 4
MAX_PAD = 4
MAX_OVERSAMPLE = 4
# Propagation is paraxial.
MAX_TILT_RAD = 0.1

ObjectKind = Literal["complex", "potential"]
Modes = Annotated[Count, Field(le=MAX_MODES)]
Slices = Annotated[Count, Field(le=MAX_SLICES)]


def _both_axes(value: Any) -> Any:
    if not (isinstance(value, list | tuple) and len(value) == 2):
        raise ValueError("expected the angles along y and x, such as [2.5 mrad, -4 mrad].")
    return value


def _slight(angle_rad: Quantity) -> Quantity:
    if abs(angle_rad) > MAX_TILT_RAD:
        raise ValueError(
            f"{angle_rad.text} is beyond the limit of {1e3 * MAX_TILT_RAD:g} mrad. Check its unit."
        )
    return angle_rad


def _blur(value: Any) -> Any:
    value = number_or_array(value)
    if isinstance(value, float) and not 0 <= value <= MAX_BLUR_PX:
        raise ValueError(f"expected a width from 0 to {MAX_BLUR_PX} pixels, or an array, not {value:g}.")
    return value


SlightAngle = Annotated[Angle, AfterValidator(_slight)]
Tilt = Annotated[tuple[SlightAngle, SlightAngle], BeforeValidator(_both_axes)]
Pad = Annotated[Number, Field(ge=1, le=MAX_PAD)]
Oversample = Annotated[Count, Field(le=MAX_OVERSAMPLE)]


class Slab(Section):
    """A specimen's extent along the beam."""

    key: ClassVar[str]

    slices: Slices = 1
    thickness_m: PositiveLength | None = Field(default=None, alias="thickness")
    tilt_rad: Tilt | None = Field(default=None, alias="tilt")

    @model_validator(mode="after")
    def _slices_have_depth(self) -> Self:
        if self.slices > 1 and self.thickness_m is None:
            raise InputError(
                f"{self.slices} slices need the specimen's thickness. "
                f"Add {self.key}.thickness, such as '6 nm', or set slices to 1.",
                f"{self.key}.slices",
            )
        return self

    @property
    def slice_spacing_m(self) -> float:
        return (self.thickness_m or 0.0) / self.slices


class ObjectModel(Slab):
    key = "model.object"

    kind: Annotated[ObjectKind, AnyCase] | None = None
    modes: Annotated[Count, Field(le=MAX_OBJECT_MODES)] = 1


class Lens(Section):
    """What shapes the phase of a probe's pupil."""

    key: ClassVar[str]

    defocus: Defocus | None = None
    aberrations: Aberrations | None = None

    @model_validator(mode="after")
    def _one_defocus(self) -> Self:
        is_stated = self.defocus or getattr(self.defocus, "text", "") == "auto"
        if is_stated and self.aberrations and self.aberrations.get("C10"):
            raise InputError("C10 is minus the defocus. Remove one of the two.", f"{self.key}.aberrations")
        return self

    @property
    def defocus_m(self) -> Quantity | None:
        """The mean over the axes."""
        if isinstance(self.defocus, tuple):
            return Quantity(sum(self.defocus) / 2)
        if self.aberrations and self.aberrations.get("C10"):
            return Quantity(-self.aberrations["C10"])
        return self.defocus

    @property
    def defocus_yx_m(self) -> tuple[float, float]:
        if isinstance(self.defocus, tuple):
            return self.defocus
        return self.defocus_m or 0.0, self.defocus_m or 0.0

    @property
    def beyond_defocus(self) -> dict[str, float]:
        """The other aberrations, in metres and radians."""
        return {name: float(value) for name, value in (self.aberrations or {}).items() if name != "C10"}


class ProbeModel(Lens):
    key = "model.probe"

    modes: Modes | None = None
    semiangle_rad: PositiveAngle | None = Field(default=None, alias="semiangle")
    varying: Annotated[Whole, Field(le=MAX_BASIS_PROBES)] = 0
    file: Text | None = None
    dataset: Text | None = None
    pixel_m: LengthPair | None = Field(default=None, alias="pixel")

    @property
    def stored(self) -> ArrayReference | None:
        return ArrayReference(file=self.file, dataset=self.dataset) if self.file or self.dataset else None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        is_described = self.defocus or getattr(self.defocus, "text", "") == "auto" or self.semiangle_rad
        if self.stored and (is_described or self.aberrations):
            raise InputError(
                "a probe comes from file and dataset, or from defocus, semiangle and aberrations. "
                "Remove one of the two.",
                "model.probe",
            )
        return self


class DetectorModel(Section):
    blur: Annotated[Number | ArrayReference, BeforeValidator(_blur)] | None = None
    pad: Pad = 1
    oversample: Oversample = 1

    @property
    def point_spread(self) -> ArrayReference | None:
        return self.blur if isinstance(self.blur, ArrayReference) else None

    @property
    def blur_px(self) -> float | None:
        """The sigma of a Gaussian point spread, in pixels as recorded."""
        return None if isinstance(self.blur, ArrayReference) else self.blur


class ModelSection(Section):
    object: ObjectModel = ObjectModel()
    probe: ProbeModel = ProbeModel()
    detector: DetectorModel = DetectorModel()
    start_from: Text | None = None

"""The kinds of value that design keys take."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationError,
)

from ptyrecon.design.units import ANGLE, DOSE, DURATION, ENERGY, LENGTH, SIZE, Quantity


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, defer_build=True)


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def as_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"expected a number, not {str(value).lower()}.")
    return value


def _positive(value: Quantity) -> Quantity:
    if value <= 0:
        raise ValueError(f"must be above zero, but is {value.text}.")
    return value


def _pair(value: Any) -> Any:
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError(f"expected one value or a list of two, not {len(value)}.")
    return value if isinstance(value, list | tuple) else (value, value)


def _auto_as_none(value: Any) -> Any:
    return None if _lower(value) == "auto" else value


def _position_unit(value: Any) -> str:
    if _lower(value) in ("px", "pixel", "pixels"):
        return "px"
    try:
        return LENGTH.unit(str(value))
    except ValueError as error:
        raise ValueError(f"{error} For object pixels write px.") from None


def _axes(value: Any) -> tuple[str, str] | str:
    if is_auto(value):
        return "auto"
    axes = [str(axis).lower().removeprefix("+") for axis in value] if isinstance(value, list | tuple) else []
    if sorted(axis.removeprefix("-") for axis in axes) != ["x", "y"]:
        raise ValueError(
            "list y and x once each, with an optional minus, such as [y, x] or [x, -y]; or write auto."
        )
    return axes[0], axes[1]


def is_auto(value: Any) -> bool:
    return _lower(value.text if isinstance(value, Quantity) else value) == "auto"


def _or_auto(parse: Callable[[Any], Quantity]) -> PlainValidator:
    """`auto` stands as zero until its value is found."""
    return PlainValidator(lambda value: Quantity(0.0, "auto") if is_auto(value) else parse(value))


def _defocus(value: Any) -> Quantity | tuple[Quantity, Quantity]:
    if isinstance(value, list | tuple):
        along_y, along_x = _pair(value)
        return LENGTH.parse(along_y), LENGTH.parse(along_x)
    return Quantity(0.0, "auto") if is_auto(value) else LENGTH.parse(value)


def _angles_or_auto(value: Any) -> tuple[Quantity, Quantity]:
    if is_auto(value):
        return Quantity(0.0, "auto"), Quantity(0.0, "auto")
    along_y, along_x = _pair(value)
    return _positive(ANGLE.parse(along_y)), _positive(ANGLE.parse(along_x))


def _texts(value: Quantity | tuple[Quantity, Quantity]) -> str | list[str]:
    if isinstance(value, Quantity):
        return value.text
    return "auto" if is_auto(value[0]) else [each.text for each in value]


def _level_or_auto(value: Any) -> float | str:
    if is_auto(value):
        return "auto"
    if isinstance(value, bool) or not (isinstance(value, int | float) and 0 < value < math.inf):
        raise ValueError(f"expected auto, or a stored value above zero such as 65535, not {value!r:.60}.")
    return float(value)


def _center(value: Any) -> tuple[int, int] | str:
    if is_auto(value):
        return "auto"
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    if not (is_pair and all(type(each) in (int, float) and 0 <= each < 10**5 for each in value)):
        raise ValueError("expected auto, or the beam's pixel as [y, x], counted from 0.")
    return int(value[0] + 0.5), int(value[1] + 0.5)


def _switch_or_auto(value: Any) -> bool | str:
    if is_auto(value):
        return "auto"
    try:
        return TypeAdapter(bool).validate_python(value)  # spelt as for any other switch
    except ValidationError:
        raise ValueError(f"expected auto, true or false, not {value!r:.60}.") from None


def _dtype(value: Any) -> str:
    name = str(_lower(value))
    if not re.fullmatch(r"u?int(8|16|32|64)|float(16|32|64)|[<>]?([ui][1248]|f[248])", name):
        raise ValueError("expected a type such as uint16 or float32; for big-endian, such as '>u2'.")
    return name


def _weight(value: Any) -> bool | float:
    if not (isinstance(value, int | float) and 0 <= value <= 1e6):
        raise ValueError(f"expected true, false or a weight from 0 to 1e6, not {value!r:.60}.")
    return value if isinstance(value, bool) else float(value)


AnyCase = BeforeValidator(_lower)
OneOrTwo = BeforeValidator(_pair)
AutoIsNone = BeforeValidator(_auto_as_none)
_AsWritten = PlainSerializer(lambda quantity: quantity.text, return_type=str)

Count = Annotated[int, Field(ge=1, le=10**9), BeforeValidator(_not_boolean)]
Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_not_boolean)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
Text = Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]

Length = Annotated[Quantity, PlainValidator(LENGTH.parse), _AsWritten]
Angle = Annotated[Quantity, PlainValidator(ANGLE.parse), _AsWritten]
PositiveLength = Annotated[Length, AfterValidator(_positive)]
PositiveAngle = Annotated[Angle, AfterValidator(_positive)]
Energy = Annotated[Quantity, PlainValidator(ENERGY.parse), _AsWritten, AfterValidator(_positive)]
Duration = Annotated[Quantity, PlainValidator(DURATION.parse), _AsWritten, AfterValidator(_positive)]
Dose = Annotated[Quantity, PlainValidator(DOSE.parse), _AsWritten, AfterValidator(_positive)]
Size = Annotated[Quantity, PlainValidator(SIZE.parse), _AsWritten, AfterValidator(_positive)]
Weight = Annotated[bool | float, BeforeValidator(_weight)]

LengthPair = Annotated[tuple[PositiveLength, PositiveLength], OneOrTwo]
AnglePairOrAuto = Annotated[
    tuple[Quantity, Quantity], PlainValidator(_angles_or_auto), PlainSerializer(_texts)
]
Shape = Annotated[tuple[Count, Count], OneOrTwo]
PositionUnit = Annotated[str, BeforeValidator(_position_unit)]
Axes = Annotated[tuple[str, str] | Literal["auto"], BeforeValidator(_axes)]
Center = Annotated[tuple[int, int] | Literal["auto"], BeforeValidator(_center)]
Defocus = Annotated[Quantity | tuple[Quantity, Quantity], PlainValidator(_defocus), PlainSerializer(_texts)]
LevelOrAuto = Annotated[float | Literal["auto"], BeforeValidator(_level_or_auto)]
AngleOrAuto = Annotated[Quantity, _or_auto(ANGLE.parse), _AsWritten]
SwitchOrAuto = Annotated[bool | Literal["auto"], BeforeValidator(_switch_or_auto)]
DataType = Annotated[str, BeforeValidator(_dtype)]
Share = Annotated[Number, Field(ge=0, le=1)]


def _empty_space(value: Any) -> Any:
    if value is False or _lower(value) in ("auto", "none"):
        return _lower(value) or "none"
    try:
        boxes = TypeAdapter(Box | Annotated[list[Box], Field(min_length=1)]).validate_python(value)
    except ValidationError:
        raise ValueError(
            "expected auto, none, or [[top, bottom], [left, right]] in shares of the scanned area from 0 "
            "to 1, such as [[0, 1], [0, 0.1]]; or a list of such boxes."
        ) from None
    boxes = boxes if isinstance(boxes, list) else [boxes]
    if any(start >= stop for box in boxes for start, stop in box):
        raise ValueError("each range must go from a smaller share to a larger one, such as [0, 0.1].")
    return tuple(boxes)


Box = tuple[tuple[Share, Share], tuple[Share, Share]]
EmptySpace = Annotated[tuple[Box, ...] | Literal["auto", "none"], BeforeValidator(_empty_space)]

"""The keys under `data`: where a scan's arrays are, and how its frames are cleaned."""

from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from ptyrecon.design.fields import (
    AnyCase,
    Axes,
    Box,
    Center,
    Count,
    DataType,
    LevelOrAuto,
    Number,
    PositionUnit,
    Section,
    Shape,
    SwitchOrAuto,
    Text,
    Whole,
    as_list,
    is_auto,
)

_ARRAY_FILE_SUFFIXES = (
    ".npy",
    ".npz",
    ".h5",
    ".hdf5",
    ".tif",
    ".tiff",
    ".png",
    ".mat",
    ".cxi",
    ".nxs",
    ".zarr",
    ".mib",
    ".mrc",
    ".dm3",
    ".dm4",
)
_FILE_SUFFIXES = (*_ARRAY_FILE_SUFFIXES, ".csv", ".tsv", ".txt", ".dat", ".pos")
SCAN_ORDERS = ("raster", "zigzag")  # that a run tries on a raster
Indices = Annotated[tuple[Whole, ...], BeforeValidator(as_list)]
Tiles = tuple[tuple[Number, ...], ...]  # a value for each equal part of the detector
_TILES: TypeAdapter[Tiles] = TypeAdapter(Tiles)
_EXPOSURES: TypeAdapter[tuple[float, ...]] = TypeAdapter(tuple[Annotated[Number, Field(gt=0)], ...])
_GAIN: TypeAdapter[float] = TypeAdapter(Annotated[Number, Field(ge=1e-30, le=1e30)])
_SIGMA: TypeAdapter[float] = TypeAdapter(Annotated[Number, Field(ge=0, le=1e30)])


class ArrayReference(Section):
    """An array in `file`, which defaults to the data file. A `.npy` file needs no `dataset`."""

    file: Text | None = None
    dataset: Text | None = None


def _name_or_file(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {"file" if PurePath(value).suffix.lower() in _FILE_SUFFIXES else "dataset": value}


NamedArray = Annotated[ArrayReference, BeforeValidator(_name_or_file)]


class PositionSource(ArrayReference):
    columns: tuple[Count | Text, Count | Text] | None = None
    frame_column: Count | Text | None = None


class ExposureSource(ArrayReference):
    column: Count | Text | None = None  # of a text table, which defaults to the LEDs'


def _exposures(value: Any) -> Any:
    if isinstance(value, str | dict | ExposureSource):
        return ExposureSource.model_validate(_name_or_file(value))
    with suppress(ValidationError):
        return _EXPOSURES.validate_python(value)
    raise ValueError("expected a list with a number above zero for each image, or an array, file or column.")


def number_or_array(value: Any) -> Any:
    if isinstance(value, bool | list):
        raise ValueError("expected a number, or an array's name or file.")
    return (
        float(value)
        if isinstance(value, int | float)
        else ArrayReference.model_validate(_name_or_file(value))
    )


def _dark(value: Any) -> Any:
    if not isinstance(value, list):
        return number_or_array(value)
    with suppress(ValidationError):
        rows = _TILES.validate_python(value)
        if len(set(map(len, rows))) == 1 and rows[0]:
            return rows
    raise ValueError("expected a number, an array's name or file, or rows of numbers that are equally long.")


def _auto_or(number: TypeAdapter[float], described: str) -> BeforeValidator:
    def parse(value: Any) -> Any:
        if is_auto(value):
            return "auto"
        try:
            return number.validate_python(value)
        except ValidationError:
            raise ValueError(f"expected auto, or {described}, not {value!r:.60}.") from None

    return BeforeValidator(parse)


Gain = Annotated[float | Literal["auto"], _auto_or(_GAIN, "a number from 1e-30 to 1e30")]
ReadNoise = Annotated[
    float | Literal["auto"], _auto_or(_SIGMA, "the sigma of a reading in the detector's unit")
]


class RawLayout(Section):
    shape: Annotated[tuple[Count, ...], Field(min_length=3, max_length=8)]
    dtype: DataType
    offset: Whole = 0
    gap: Whole = 0


class Outliers(Section):
    frames: Indices = ()
    pixels: tuple[tuple[Whole, Whole], ...] = ()  # each (y, x), as stored


class ChipGaps(Section):
    """So many pixels are missing before each of these stored rows and columns."""

    rows: Annotated[tuple[Count, ...], BeforeValidator(as_list)] = ()
    columns: Annotated[tuple[Count, ...], BeforeValidator(as_list)] = ()
    width: Annotated[Whole, Field(le=256)] = 2


class Data(Section):
    file: Text
    frames: Text | None = None
    raw: RawLayout | None = None
    positions: Annotated[PositionSource, BeforeValidator(_name_or_file)] | None = None
    position_unit: PositionUnit | None = None
    position_axes: Axes | None = None
    scan_shape: Shape | None = None
    scan_order: Annotated[Literal["raster", "zigzag", "spiral"], AnyCase] | None = None
    exposures: Annotated[tuple[float, ...] | ExposureSource, BeforeValidator(_exposures)] | None = None
    extra_frames: Indices | None = None
    lost_frames: Indices | None = None
    unpaired: Annotated[Literal["refuse", "drop"], AnyCase] | None = None
    chip_gaps: ChipGaps | None = None
    stored_as: Annotated[Literal["counts", "amplitude"], AnyCase] | None = None
    zero_frequency: Annotated[Literal["center", "corner"], AnyCase] = "center"
    mask: NamedArray | None = None
    mask_marks: Annotated[Literal["auto", "bad", "good"], AnyCase] = "auto"
    find_bad_pixels: bool = True
    dark: Annotated[Number | Tiles | ArrayReference, BeforeValidator(_dark)] | None = None
    flat: (
        Annotated[Annotated[Number, Field(gt=0)] | ArrayReference, BeforeValidator(number_or_array)] | None
    ) = None
    gain: Gain = 1.0
    read_noise: ReadNoise | None = None
    saturation: LevelOrAuto | None = None
    center: Center | None = None
    descan: SwitchOrAuto = "auto"
    crop: Shape | None = None
    bin: Annotated[Count, Field(le=64)] = 1
    region: Box | None = None
    stride: Count = 1
    skip: Indices | None = None
    outliers: Outliers | None = None
    validation_fraction: Annotated[Number, Field(ge=0, le=0.5)] = 0

    @property
    def drops_unpaired(self) -> bool:
        return self.unpaired == "drop" if self.unpaired else bool(self.extra_frames or self.lost_frames)

    @property
    def stated_axes(self) -> tuple[str, str] | None:
        return None if self.position_axes == "auto" else self.position_axes

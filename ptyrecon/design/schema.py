"""A whole design. A field's alias is its key; its Python name carries the SI unit."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from ptyrecon.design.data_keys import ArrayReference, Data
from ptyrecon.design.fields import (
    AngleOrAuto,
    AnglePair,
    AnyCase,
    AutoIsNone,
    Count,
    Dose,
    Duration,
    Energy,
    Length,
    LengthOrAuto,
    LengthPair,
    Number,
    PositiveAngle,
    PositiveLength,
    Section,
    Shape,
    Size,
    Text,
    Whole,
)
from ptyrecon.design.stages import TrainConf
from ptyrecon.messages import InputError

MAX_MODES = 64
MAX_SLICES = 1000
MAX_COUNTS_PER_FRAME = 1e12
MAX_DESCAN_PX = 1000

AUTO_KEYS = {
    "center": "data.center",
    "position_axes": "data.position_axes",
    "scan_rotation_deg": "geometry.scan_rotation",
    "defocus_m": "model.probe.defocus",
}

Radiation = Literal["photon", "electron"]
ObjectKind = Literal["complex", "potential"]
Modes = Annotated[Count, Field(le=MAX_MODES)]
Slices = Annotated[Count, Field(le=MAX_SLICES)]


class Geometry(Section):
    radiation: Annotated[Radiation, AnyCase] | None = None
    energy_ev: Energy | None = Field(default=None, alias="energy")
    wavelength_m: PositiveLength | None = Field(default=None, alias="wavelength")
    distance_m: PositiveLength | None = Field(default=None, alias="distance")
    detector_pixel_m: LengthPair | None = Field(default=None, alias="detector_pixel")
    angular_pixel_rad: AnglePair | None = Field(default=None, alias="angular_pixel")
    object_pixel_m: LengthPair | None = Field(default=None, alias="object_pixel")
    scan_step_m: LengthPair | None = Field(default=None, alias="scan_step")
    scan_rotation_rad: AngleOrAuto = Field(default="0 deg", alias="scan_rotation")  # type: ignore[assignment]
    propagation: Annotated[Literal["far", "near"], AnyCase] | None = None
    focus_to_sample_m: PositiveLength | None = Field(default=None, alias="focus_to_sample")

    @model_validator(mode="after")
    def _nothing_twice(self) -> Self:
        if self.energy_ev and self.wavelength_m:
            raise InputError("give energy or wavelength, not both.", "geometry.wavelength")
        routes = {
            "distance with detector_pixel": self.distance_m or self.detector_pixel_m,
            "angular_pixel": self.angular_pixel_rad,
            "object_pixel": self.object_pixel_m,
        }
        given = [name for name, value in routes.items() if value]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each fix the pixel size. Keep one.", "geometry")
        return self


class Slab(Section):
    """A specimen's extent along the beam."""

    key: ClassVar[str]

    slices: Slices = 1
    thickness_m: PositiveLength | None = Field(default=None, alias="thickness")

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


class ProbeModel(Section):
    modes: Modes | None = None
    defocus_m: LengthOrAuto | None = Field(default=None, alias="defocus")
    semiangle_rad: PositiveAngle | None = Field(default=None, alias="semiangle")
    file: Text | None = None
    dataset: Text | None = None
    pixel_m: LengthPair | None = Field(default=None, alias="pixel")

    @property
    def stored(self) -> ArrayReference | None:
        return ArrayReference(file=self.file, dataset=self.dataset) if self.file or self.dataset else None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.stored and (
            self.defocus_m or getattr(self.defocus_m, "text", "") == "auto" or self.semiangle_rad
        ):
            raise InputError(
                "a probe comes from file and dataset, or from defocus and semiangle. Remove one of the two.",
                "model.probe",
            )
        return self


class ModelSection(Section):
    object: ObjectModel = ObjectModel()
    probe: ProbeModel = ProbeModel()
    start_from: Text | None = None


class TruthSource(Section):
    file: Text | None = None
    crystal: Text | None = None
    thickness_m: PositiveLength | None = Field(default=None, alias="thickness")

    @model_validator(mode="after")
    def _has_origin(self) -> Self:
        if not (self.file or self.crystal):
            raise InputError("give a file or a crystal.", "truth")
        return self


class SimulatedObject(Slab):
    key = "simulate.object"

    pattern: Annotated[Literal["star", "grains"], AnyCase] = "star"
    phase_rad: PositiveAngle = Field(default="1 rad", alias="phase")  # type: ignore[assignment]
    absorption: Annotated[Number, Field(ge=0, lt=1)] = 0.2


class SimulatedProbe(Section):
    modes: Modes = 1
    semiangle_rad: PositiveAngle = Field(alias="semiangle")
    defocus_m: Length = Field(default="0 m", alias="defocus")  # type: ignore[assignment]


class Simulate(Section):
    crystal: Text | None = None
    scan_shape: Shape = (20, 20)
    frame_shape: Shape = (64, 64)
    counts_per_frame: Annotated[Number, Field(gt=0, le=MAX_COUNTS_PER_FRAME)] | None = None
    dose_per_m2: Dose | None = Field(default=None, alias="dose")
    scan_jitter: Annotated[Number, Field(ge=0, le=1)] = 0.3
    descan_px: Annotated[Number, Field(ge=-MAX_DESCAN_PX, le=MAX_DESCAN_PX)] = Field(
        default=0, alias="descan"
    )
    validation_fraction: Annotated[Number, Field(ge=0, le=0.5)] = 0
    object: SimulatedObject = SimulatedObject()
    probe: SimulatedProbe

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.crystal and self.object.thickness_m is None:
            raise InputError("a crystal needs simulate.object.thickness, such as '4 nm'.", "simulate.crystal")
        return self


class DesignValues(Section):
    seed: Whole = 0
    precision: Annotated[Literal["float32", "float64"], AnyCase] = "float32"
    batch_size: Annotated[Count | None, AutoIsNone] = None
    const_local_batch: bool = False
    frames_per_epoch: Count | None = None
    checkpoint_interval_s: Duration = Field(default="10 min", alias="checkpoint_interval")  # type: ignore[assignment]
    memory_budget_bytes: Annotated[Size | None, AutoIsNone] = Field(default=None, alias="memory_budget")
    data_path: Text | None = None
    base_path: Text = "runs"
    data: Data | None = None
    simulate: Simulate | None = None
    geometry: Geometry = Geometry()
    model: ModelSection = ModelSection()
    train_conf: TrainConf = TrainConf()
    truth: TruthSource | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.data is None and self.simulate is None:
            raise InputError("there is no scan. Add data: {file: ...}, or a simulate section.", "data")
        if self.data and self.simulate:
            raise InputError(
                "a design has data (also from --data-name) or simulate, not both. Remove one.", "simulate"
            )
        if self.simulate and self.truth and not self.truth.crystal:
            raise InputError("a simulated scan is scored against its own truth. Remove truth.", "truth")
        if "scan_rotation_deg" in self.autos() and (self.simulate or self.geometry.propagation == "near"):
            raise InputError(
                "it can be found only for a measured scan in the far field. "
                "State it; refine: positions corrects a few degrees.",
                "geometry.scan_rotation",
            )
        if self.const_local_batch and self.batch_size is None:
            raise InputError(
                "batch_size: auto is global, so it cannot be a batch per rank. "
                "Give batch_size a number, or set const_local_batch to false.",
                "const_local_batch",
            )
        if (
            self.truth
            and self.truth.crystal
            and not (self.truth.thickness_m or self.model.object.thickness_m)
        ):
            raise InputError("a crystal needs truth.thickness, such as '4 nm'.", "truth.crystal")
        for index, stage in enumerate(self.train_conf.stages):
            if stage.engine == "neural" and "object" not in stage.refine:
                raise InputError(
                    "the neural engine generates the object. Add object, or use the gradient engine.",
                    f"train_conf.stages.{index}.refine",
                )
            if stage.engine == "dm" and self.model.object.slices > 1:
                raise InputError(
                    f"the difference map has one slice, but the model has {self.model.object.slices}. "
                    "Use gradient or ml, which take any number.",
                    f"train_conf.stages.{index}.engine",
                )
        return self

    def autos(self) -> dict[str, str]:
        """The design keys that are to be found from the frames, by their names in a summary."""
        data = self.data
        defocus_m = self.model.probe.defocus_m
        is_free = not self.model.start_from  # which brings its own positions and probe
        are_auto = {
            "center": data and data.center == "auto",
            "position_axes": data and is_free and data.position_axes == "auto",
            "scan_rotation_deg": is_free and self.geometry.scan_rotation_rad.text == "auto",
            "defocus_m": is_free
            and self.geometry.propagation != "near"
            and defocus_m is not None
            and defocus_m.text == "auto",
        }
        return {name: AUTO_KEYS[name] for name, is_auto in are_auto.items() if is_auto}

    @property
    def finds_orientation(self) -> bool:
        return (
            bool(self.data and self.data.position_axes == "auto")
            or self.geometry.scan_rotation_rad.text == "auto"
        )

    def refines(self, unknown: str) -> bool:
        return any(unknown in stage.refined and stage.epochs for stage in self.train_conf.stages)

    @property
    def validation_fraction(self) -> float:
        scan = self.data or self.simulate
        return scan.validation_fraction if scan else 0.0

    @property
    def descan(self) -> bool | Literal["auto"]:
        return self.data.descan if self.data else "auto"

    def as_written(self) -> dict[str, Any]:
        """Plain YAML values that load as this design again."""
        tree = self.model_dump(mode="json", by_alias=True, exclude_none=True)
        tree["train_conf"] = {"stages": tree["train_conf"]["stages"]}
        return tree

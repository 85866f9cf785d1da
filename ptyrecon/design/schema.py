"""A whole design. A field's alias is its key; its Python name carries the SI unit."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from ptyrecon.design.data_keys import Data
from ptyrecon.design.fields import (
    AngleOrAuto,
    AnglePairOrAuto,
    AnyCase,
    AutoIsNone,
    Count,
    Duration,
    EmptySpace,
    Energy,
    Length,
    LengthPair,
    Number,
    PositiveLength,
    Section,
    Size,
    SwitchOrAuto,
    Text,
    Whole,
)
from ptyrecon.design.light_keys import Bandwidth, Duty, Incidence, Lines
from ptyrecon.design.model_keys import ModelSection
from ptyrecon.design.pins import Pins
from ptyrecon.design.series_keys import SeriesKeys
from ptyrecon.design.simulate_keys import Simulate
from ptyrecon.design.stages import STRETCHES, Stage, TrainConf
from ptyrecon.messages import InputError

AUTO_KEYS = {
    "center": "data.center",
    "saturation": "data.saturation",
    "stored_as": "data.stored_as",
    "dark": "data.dark",
    "gain": "data.gain",
    "read_noise": "data.read_noise",
    "angular_pixel_rad": "geometry.angular_pixel",
    "position_axes": "data.position_axes",
    "scan_rotation_deg": "geometry.scan_rotation",
    "defocus_m": "model.probe.defocus",
    "led_shift_m": "geometry.led_shift",
    "distance_m": "geometry.distance",
    "numerical_aperture": "geometry.numerical_aperture",
}

Radiation = Literal["photon", "electron"]


class Geometry(Section):
    radiation: Annotated[Radiation, AnyCase] | None = None
    energy_ev: Energy | None = Field(default=None, alias="energy")
    wavelength_m: PositiveLength | None = Field(default=None, alias="wavelength")
    distance_m: PositiveLength | None = Field(default=None, alias="distance")
    detector_pixel_m: LengthPair | None = Field(default=None, alias="detector_pixel")
    angular_pixel_rad: AnglePairOrAuto | None = Field(default=None, alias="angular_pixel")
    object_pixel_m: LengthPair | None = Field(default=None, alias="object_pixel")
    scan_step_m: LengthPair | None = Field(default=None, alias="scan_step")
    scan_rotation_rad: AngleOrAuto = Field(default="0 deg", alias="scan_rotation")  # type: ignore[assignment]
    propagation: Annotated[Literal["far", "near", "fourier"], AnyCase] | None = None
    numerical_aperture: Annotated[Number, Field(gt=0, lt=1)] | None = None
    image_pixel_m: LengthPair | None = Field(default=None, alias="image_pixel")
    led_shift_m: tuple[Length, Length] | None = Field(default=None, alias="led_shift")
    magnification: Annotated[Number, Field(gt=0, le=1e6)] | None = None
    focus_to_sample_m: PositiveLength | None = Field(default=None, alias="focus_to_sample")
    fly_duty: Duty | None = None
    bandwidth: Bandwidth | None = None
    spectrum: Lines | None = None
    incidence_rad: Incidence | None = Field(default=None, alias="incidence")

    @model_validator(mode="after")
    def _nothing_twice(self) -> Self:
        if self.energy_ev and self.wavelength_m:
            raise InputError("give energy or wavelength, not both.", "geometry.wavelength")
        if self.bandwidth is not None and self.spectrum:
            raise InputError("give bandwidth or spectrum, not both.", "geometry.spectrum")
        if self.image_pixel_m and self.magnification:
            raise InputError(
                "give image_pixel, or detector_pixel with magnification.", "geometry.image_pixel"
            )
        routes = {
            "distance with detector_pixel": self.distance_m or self.detector_pixel_m,
            "angular_pixel": self.angular_pixel_rad,
            "object_pixel": self.object_pixel_m,
        }
        given = [name for name, value in routes.items() if value]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} each fix the pixel size. Keep one.", "geometry")
        return self

    @property
    def finds_angular_pixel(self) -> bool:
        return self.angular_pixel_rad is not None and self.angular_pixel_rad[0].text == "auto"


class TruthSource(Section):
    file: Text | None = None
    crystal: Text | None = None
    thickness_m: PositiveLength | None = Field(default=None, alias="thickness")

    @model_validator(mode="after")
    def _has_origin(self) -> Self:
        if not (self.file or self.crystal):
            raise InputError("give a file or a crystal.", "truth")
        return self


class DesignValues(Section):
    search: SwitchOrAuto = "auto"
    pin: Pins | None = None
    live: bool = False
    live_timeout_s: Duration = Field(default="60 s", alias="live_timeout")  # type: ignore[assignment]
    seed: Whole = 0
    precision: Annotated[Literal["float32", "float64"], AnyCase] = "float32"
    batch_size: Annotated[Count | None, AutoIsNone] = None
    const_local_batch: bool = False
    object_split: SwitchOrAuto = "auto"
    frames_per_epoch: Count | None = None
    coarse_start: bool = True
    tile_size: Annotated[Annotated[Count, Field(ge=32)] | None, AutoIsNone] = None
    checkpoint_interval_s: Duration = Field(default="10 min", alias="checkpoint_interval")  # type: ignore[assignment]
    preview_interval_s: Annotated[Duration | None, AutoIsNone] = Field(default=None, alias="preview_interval")
    empty_space: EmptySpace = "auto"
    memory_budget_bytes: Annotated[Size | None, AutoIsNone] = Field(default=None, alias="memory_budget")
    data_path: Text | None = None
    base_path: Text = "runs"
    data: Data | None = None
    series: SeriesKeys | None = None
    simulate: Simulate | None = None
    geometry: Geometry = Geometry()
    model: ModelSection = ModelSection()
    train_conf: TrainConf = TrainConf()
    truth: TruthSource | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.series:
            self._check_series(self.series)
        if self.data is None and self.simulate is None:
            raise InputError("there is no scan. Add data: {file: ...}, or a simulate section.", "data")
        if self.data and self.simulate:
            raise InputError(
                "a design has data (also from --data-name) or simulate, not both. Remove one.", "simulate"
            )
        if self.simulate and self.live:
            raise InputError("a simulated scan has no file to follow. Remove this, or --live.", "live")
        if self.simulate and self.geometry.propagation != "fourier":
            self.simulate.check_scanning()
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
        if self.geometry.finds_angular_pixel and not (self.data and self.model.probe.semiangle_rad):
            raise InputError(
                "it is found from the bright disc of a measured scan, whose angle must be known. "
                "Add model.probe.semiangle, or state the angle of a pixel.",
                "geometry.angular_pixel",
            )
        for index, stage in enumerate(self.train_conf.stages):
            self._check_stage(stage, f"train_conf.stages.{index}")
        return self

    def _check_series(self, series: SeriesKeys) -> None:
        if not (series.files or self.simulate):
            raise InputError("this key is required. Add a wildcard, or a list of files.", "series.files")
        if series.files and self.simulate:
            raise InputError("a series has files or is simulated, not both. Remove one.", "simulate")
        if self.simulate and not (series.angles and self.simulate.object.pattern == "balls"):
            raise InputError(
                "a simulated series needs series.angles, and balls as simulate.object.pattern. Add them.",
                "simulate",
            )
        of_one_scan = {"truth": self.truth, "model.start_from": self.model.start_from}
        for key, is_set in of_one_scan.items():
            if is_set:
                raise InputError("this is for a single scan, but the design has a series. Remove one.", key)

    def _check_stage(self, stage: Stage, key: str) -> None:
        slices = self.model.object.slices
        if stage.engine == "neural" and "object" not in stage.refine:
            raise InputError(
                "the neural engine generates the object. Add object, or use the gradient engine.",
                f"{key}.refine",
            )
        if stage.engine == "dm" and slices > 1:
            raise InputError(
                f"the difference map has one slice, but the model has {slices}. "
                "Use gradient or ml, which take any number.",
                f"{key}.engine",
            )
        if stage.engine == "dm" and (beyond := self._beyond_dm()):
            raise InputError(
                f"the difference map does not model {beyond}. Use gradient or ml, which do.", f"{key}.engine"
            )
        for name in stage.refined:
            if name in ("tilt", "thickness") and slices == 1:
                raise InputError(
                    f"one slice has no {name}. Add model.object.slices and thickness, or remove {name}.",
                    f"{key}.refine",
                )
            if name in ("tilt", *STRETCHES) and "object" not in stage.refine:
                raise InputError(f"{name} changes together with the object. Add object.", f"{key}.refine")
            if name == "blur" and self.model.detector.point_spread:
                raise InputError(
                    "a point spread that is given as an array is not refined. "
                    "Remove blur, or give model.detector.blur as a width.",
                    f"{key}.refine",
                )

    def _beyond_dm(self) -> str | None:
        """The first key that the difference map would have to ignore."""
        model = self.model
        is_set = {
            "model.object.modes": model.object.modes > 1,
            "model.probe.varying": model.probe.varying,
            "model.detector.blur": model.detector.blur or self.refines("blur"),
            "model.detector.pad": model.detector.pad > 1,
            "model.detector.oversample": model.detector.oversample > 1,
            "data.saturation": self.data and self.data.saturation,
        }
        return next((key for key, applies in is_set.items() if applies), None)

    def autos(self) -> dict[str, str]:
        """The design keys that are to be found from the frames, by their names in a summary."""
        data = self.data
        defocus_m = self.model.probe.defocus_m
        is_free = not self.model.start_from  # which brings its own positions and probe
        are_auto = {
            "center": data and data.center == "auto",
            "saturation": data and data.saturation == "auto",
            "gain": data and data.gain == "auto",
            "read_noise": data and data.read_noise == "auto",
            "angular_pixel_rad": self.geometry.finds_angular_pixel,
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

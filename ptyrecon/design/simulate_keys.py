"""The keys under `simulate`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from ptyrecon.design.fields import (
    Angle,
    AnyCase,
    Dose,
    Number,
    PositiveAngle,
    PositiveLength,
    Section,
    Shape,
    Text,
)
from ptyrecon.design.light_keys import Bandwidth, Duty, Incidence, Lines
from ptyrecon.design.model_keys import MAX_BLUR_PX, Lens, Modes, Oversample, Slab, SlightAngle
from ptyrecon.messages import InputError

MAX_COUNTS_PER_FRAME = 1e12
MAX_DESCAN_PX = 1000


class SimulatedObject(Slab):
    key = "simulate.object"

    pattern: Annotated[Literal["star", "grains", "balls"], AnyCase] = "star"
    phase_rad: PositiveAngle = Field(default="1 rad", alias="phase")  # type: ignore[assignment]
    absorption: Annotated[Number, Field(ge=0, lt=1)] = 0.2
    rotation_rad: Angle | None = Field(default=None, alias="rotation")
    bend_rad: SlightAngle | None = Field(default=None, alias="bend")
    flicker_rad: PositiveAngle | None = Field(default=None, alias="flicker")


class SimulatedProbe(Lens):
    key = "simulate.probe"

    modes: Modes = 1
    semiangle_rad: PositiveAngle | None = Field(default=None, alias="semiangle")
    variation_rad: PositiveAngle | None = Field(default=None, alias="variation")

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if getattr(self.defocus, "text", "") == "auto":
            raise InputError("a simulated beam's defocus cannot be found. State it.", f"{self.key}.defocus")
        return self


class SimulatedDetector(Section):
    blur_px: Annotated[Number, Field(ge=0, le=MAX_BLUR_PX)] = Field(default=0, alias="blur")
    saturation: Annotated[Number, Field(ge=1)] | None = None
    beamstop_px: Annotated[Number, Field(ge=0)] = Field(default=0, alias="beamstop")
    read_noise: Annotated[Number, Field(ge=0, le=1e6)] = 0
    pad: Oversample = 1
    oversample: Oversample = 1


class ScanErrors(Section):
    """How the beam's true positions differ from the recorded ones."""

    random_m: PositiveLength | None = Field(default=None, alias="random")
    drift_m: PositiveLength | None = Field(default=None, alias="drift")
    lines_m: PositiveLength | None = Field(default=None, alias="lines")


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
    pixel_scale: Annotated[Number, Field(ge=0.5, le=2)] = 1
    # The truth, where it is not as `geometry` states.
    fly_duty: Duty | None = None
    bandwidth: Bandwidth | None = None
    spectrum: Lines | None = None
    incidence_rad: Incidence | None = Field(default=None, alias="incidence")
    validation_fraction: Annotated[Number, Field(ge=0, le=0.5)] = 0
    object: SimulatedObject = SimulatedObject()
    probe: SimulatedProbe = SimulatedProbe()
    detector: SimulatedDetector = SimulatedDetector()
    position_errors: ScanErrors = ScanErrors()

    def check_scanning(self) -> None:
        """Refuse what only Fourier ptychography can do with."""
        specimen = self.object
        if self.probe.semiangle_rad is None:
            raise InputError("this key is required. Add it.", "simulate.probe.semiangle")
        if specimen.rotation_rad and (self.crystal or specimen.pattern != "balls"):
            raise InputError("only the pattern balls can be turned. Choose it.", "simulate.object.rotation")
        if self.crystal and specimen.thickness_m is None:
            raise InputError("a crystal needs simulate.object.thickness, such as '4 nm'.", "simulate.crystal")
        if (specimen.tilt_rad or specimen.bend_rad) and specimen.slices == 1 and not self.crystal:
            raise InputError("one slice has no tilt or bend. Add slices and thickness.", "simulate.object")

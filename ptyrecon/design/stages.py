"""The keys under `train_conf`."""

import zlib
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from ptyrecon.design.fields import (
    AnyCase,
    AutoIsNone,
    Count,
    Number,
    Section,
    Weight,
    Whole,
    as_list,
)
from ptyrecon.messages import suggest

MAX_STAGES = 100
FULL_STEP_TENTHS = 7  # of a stage's epochs, for `decay_epochs: auto`
# Each is a file in model/corrections. `ml` lays out its checkpoints in this order, so new ones go last.
CORRECTIONS = [
    "background",
    "positions",
    "flux",
    "beam_shift",
    "tilt",
    "thickness",
    "pixel_size",  # after the two that it rescales
    "blur",
    "point_spread",
    "object_modes",
    "probe_weights",
    "probe_basis",
    "travel",
    "incidence",
    "read_noise",
    "flare",
]
# Other keys call for these, so `refine` does not list them.
IMPLIED = ("point_spread", "object_modes", "probe_weights", "probe_basis", "travel", "read_noise", "flare")
# These change the object's pixel, and so stretch the scan over it.
STRETCHES = ("pixel_size", "incidence")
REFINABLE = ["object", "probe", *(name for name in CORRECTIONS if name not in IMPLIED), "spectrum"]

NoiseName = Literal["amplitude", "poisson", "gaussian"]


class StepFactors(Section):
    object: Annotated[Number, Field(gt=0, le=1e6)] = 1
    probe: Annotated[Number, Field(gt=0, le=1e6)] = 1


def _refinable(name: str) -> str:
    if name not in REFINABLE:
        raise ValueError(f"'{name}' is not a valid choice. {suggest(name, REFINABLE)}")
    return name


UnknownName = Annotated[str, AnyCase, AfterValidator(_refinable)]
Refined = Annotated[tuple[UnknownName, ...], Field(min_length=1), BeforeValidator(as_list)]


class Regularizers(Section):
    smooth: Weight = False
    tv: Weight = False
    depth: Weight = False

    @property
    def is_used(self) -> bool:
        return bool(self.smooth or self.tv or self.depth)


class Network(Section):
    width: Annotated[Count, Field(le=256)] = 16
    depth: Annotated[Whole, Field(le=6)] = 2


class Stage(Section):
    engine: Annotated[Literal["gradient", "dm", "ml", "neural"], AnyCase] = "gradient"
    epochs: Annotated[Whole, Field(le=10**6)] = 20
    stop_early: bool = False  # true where a design states no epochs
    noise: Annotated[Literal["auto", NoiseName], AnyCase] = "auto"
    refine: Refined = ("object", "probe")
    decay_epochs: Annotated[Whole | None, AutoIsNone] = None
    lr: StepFactors = StepFactors()
    precondition: bool = True
    regularize: Regularizers = Regularizers()
    network: Network = Network()

    @property
    def full_step_epochs(self) -> int:
        """The number of epochs before steps start to shrink."""
        return FULL_STEP_TENTHS * self.epochs // 10 if self.decay_epochs is None else self.decay_epochs

    @property
    def refined(self) -> tuple[str, ...]:
        """Those of `refine` that the engine offers."""
        return tuple(name for name in self.refine if self.engine != "dm" or name in ("object", "probe"))

    @property
    def objective_fingerprint(self) -> int:
        return zlib.crc32(self.model_dump_json(include={"noise", "refine", "regularize"}).encode())


class TrainConf(Stage):
    """The stages. Its other keys are their defaults, and are moved into them when a design is loaded."""

    stages: Annotated[tuple[Stage, ...], Field(min_length=1, max_length=MAX_STAGES)] = (Stage(),)

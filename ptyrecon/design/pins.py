"""The keys that `pin` can hold against a search."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from ptyrecon.design.fields import AnyCase, as_list
from ptyrecon.design.overrides import flattened
from ptyrecon.messages import suggest

# By the name of each thing that a search can change: the keys that hold it, as does that name.
HOLDING_KEYS = {
    "frame_order": ("data.extra_frames", "data.lost_frames"),
    "scan_order": ("data.scan_order",),
    "chip_gaps": ("data.chip_gaps",),
    "geometry": ("data.position_axes", "geometry.scan_rotation", "model.probe.defocus"),
    "twin": ("geometry", "data.position_axes", "geometry.scan_rotation", "model.probe.defocus"),
    "outliers": ("data.outliers", "data.skip", "data.mask"),
    "saturation": ("data.saturation",),
    "stored_as": ("data.stored_as",),
    "dark": ("data.dark",),
    "gain": ("data.gain",),
    "read_noise": ("data.read_noise",),
    "angular_pixel": ("pixel_size", "geometry.distance", "geometry.angular_pixel", "geometry.object_pixel"),
    "pixel_size": (
        "train_conf.refine",
        "geometry.distance",
        "geometry.angular_pixel",
        "geometry.object_pixel",
    ),
    "incidence": ("train_conf.refine", "geometry.incidence"),
    "fly_duty": ("geometry.fly_duty",),
    "bandwidth": ("geometry.bandwidth", "geometry.spectrum"),
    "thickness": ("train_conf.refine", "model.object.thickness"),
    "tilt": ("train_conf.refine", "model.object.tilt"),
    "blur": ("train_conf.refine", "model.detector.blur"),
    "flux": ("train_conf.refine",),
    "background": ("train_conf.refine",),
    "beam_shift": ("train_conf.refine",),
    "positions": ("train_conf.refine", "data.positions"),
    "modes": ("model.probe.modes",),
    "slices": ("model.object.slices",),
    "oversample": ("model.detector.oversample",),
    "pad": ("model.detector.pad",),
    "varying": ("model.probe.varying",),
    "epochs": ("train_conf.epochs",),
    "regularize": ("train_conf.regularize",),
    "engine": ("train_conf.engine",),
}
_KEYS = sorted({key for keys in HOLDING_KEYS.values() for key in keys})
# These are choices, which hold once they are written down. The others are measurements, and may be off.
_CHOICES = (
    "model.probe.modes",
    "model.probe.varying",
    "model.object.slices",
    "model.detector.oversample",
    "model.detector.pad",
    "train_conf.refine",
    "train_conf.epochs",
    "train_conf.regularize",
    "train_conf.engine",
)


def _holds(pin: str, key: str) -> bool:
    """A section holds all of its keys."""
    return f"{key}.".startswith(f"{pin}.")


def is_pinned(name: str, pins: Iterable[str] | None) -> bool:
    return any(_holds(pin, key) for pin in pins or () for key in (name, *HOLDING_KEYS[name]))


def chosen_keys(tree: dict[str, Any]) -> tuple[str, ...]:
    """The choices that a design states, before it is given any defaults. A stage's count as train_conf's."""
    stages = [{"train_conf": stage} for stage in tree["train_conf"]["stages"]]
    stated = [key for part in (tree, *stages) for key, _ in flattened(part)]
    return tuple(choice for choice in _CHOICES if any(_holds(choice, key) for key in stated))


def _pinnable(pin: str) -> str:
    if not any(is_pinned(name, [pin]) for name in HOLDING_KEYS):
        raise ValueError(f"a search does not change '{pin}'. {suggest(pin, [*HOLDING_KEYS, *_KEYS], 50)}")
    return pin


Pins = Annotated[tuple[Annotated[str, AnyCase, AfterValidator(_pinnable)], ...], BeforeValidator(as_list)]

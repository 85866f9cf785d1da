"""Checks a merged design against the schema, and words what is wrong with it."""

import re
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ptyrecon.design.fields import Section
from ptyrecon.design.schema import DesignValues, Geometry
from ptyrecon.design.stages import Network, Stage
from ptyrecon.messages import InputError, RunWarning, suggest

_UNKNOWN_KEY = ("extra_forbidden", "invalid_key")


def section_in(annotation: Any) -> type[Section] | None:
    """The section that a field holds, if any, however it is wrapped."""
    if isinstance(annotation, type) and issubclass(annotation, Section):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)


def keys_of(section: type[Section]) -> dict[str, Any]:
    return {field.alias or name: field.annotation for name, field in section.model_fields.items()}


def all_keys(section: type[Section] = DesignValues, prefix: str = "") -> Iterator[str]:
    for key, annotation in keys_of(section).items():
        yield prefix + key
        if inner := section_in(annotation):
            yield from all_keys(inner, f"{prefix}{key}.")


def _owner(location: tuple[int | str, ...]) -> tuple[type[Section], str]:
    """The innermost section on the way to a location, and the key taken in it."""
    names = [str(part) for part in location[:-1] if not isinstance(part, int)]
    section: type[Section] = DesignValues
    for name in names:
        inner = section_in(keys_of(section).get(name))
        if inner is None:
            return section, name
        section = inner
    return section, str(location[-1])


def _unknown_key(section: type[Section], key: str) -> str:
    if key[:1].isdigit():
        return "unknown key. Inside { } a comma ends a value, so write decimals with a point."
    if key == "Defaults":
        return "its anchors are already expanded by now. Set the key that uses them."
    if ":" in key:
        return "unknown key. Put a space after the colon."
    homes = [dotted for dotted in all_keys() if dotted.rpartition(".")[2] == key]
    elsewhere = f"There is a key {homes[0]}. " if homes else ""
    valid = [*keys_of(section), *(("Defaults", "facility_conf") if section is DesignValues else ())]
    return f"unknown key. {elsewhere}{suggest(key, valid)}"


def _describe(error: ErrorDetails) -> str:
    section, key = _owner(error["loc"])
    kind = error["type"]
    given = error["input"]
    context = error.get("ctx", {})
    if kind in _UNKNOWN_KEY:
        return _unknown_key(section, key)
    choices = re.findall(r"'(\w+)'", context.get("expected", ""))
    if kind == "literal_error":
        return f"'{given}' is not a valid choice. {suggest(given, choices)}"
    if kind == "value_error":
        return str(context["error"])
    if kind == "missing":
        return "this key is required. Add it."
    if kind == "model_type":
        inner = section_in(keys_of(section).get(key)) or section
        return f"expected keys and values, not {given!r:.60}. Its keys are: {', '.join(keys_of(inner))}."
    expectation = re.sub(r"^\w+ should", "should", error["msg"]).replace("valid tuple", "list")
    auto = " or auto" if key in ("batch_size", "decay_epochs") else ""
    return f"{re.split(', | after validation', expectation)[0]}{auto}, but is {given!r:.60}."


def _refusal(error: ErrorDetails, prefix: str = "") -> InputError:
    return InputError(_describe(error), prefix + ".".join(map(str, error["loc"])))


def validate(tree: dict[str, Any]) -> DesignValues:
    try:
        return DesignValues.model_validate(tree)
    except ValidationError as failure:
        # A misspelt key also leaves its right spelling missing, so it is the one to report.
        raise _refusal(min(failure.errors(), key=lambda error: error["type"] not in _UNKNOWN_KEY)) from None


def validate_geometry(tree: dict[str, Any]) -> Geometry:
    """Check a geometry to which a data file has added."""
    try:
        return Geometry.model_validate(tree)
    except ValidationError as failure:
        error = failure.errors()[0]
        error["loc"] = ("geometry", error["loc"][0])
        cause = _describe(error)
        raise InputError(
            f"the data file's value is unusable: {cause} Set the key.", ".".join(map(str, error["loc"]))
        ) from None


def refuse_unknown_keys(tree: dict[str, Any], prefix: str) -> None:
    """Check the spelling of a fragment, such as the entry of a facility that is not in use."""
    try:
        DesignValues.model_validate(tree)
    except InputError:
        return  # A fragment need not be consistent by itself.
    except ValidationError as failure:
        for error in failure.errors():
            if error["type"] in _UNKNOWN_KEY:
                raise _refusal(error, prefix) from None


def _idle_in(stage: Stage, design: DesignValues) -> dict[str, tuple[object, str]]:
    reasons: dict[str, tuple[object, str]] = {
        "noise": (
            stage.engine == "dm" and stage.noise not in ("auto", "amplitude"),
            "dm projects amplitudes",
        ),
        "network": (stage.engine != "neural" and stage.network != Network(), "the engine is not neural"),
        "precondition": (stage.engine != "ml" and not stage.precondition, "only ml can do without it"),
        "regularize": (
            stage.regularize.is_used and "object" not in stage.refine,
            "the object is not refined",
        ),
        "regularize.depth": (
            stage.regularize.depth and design.model.object.slices == 1,
            "there is one slice",
        ),
    }
    for unknown in set(stage.refine) - set(stage.refined):
        reasons[f"refine: {unknown}"] = (True, "dm refines only object and probe")
    for name, factor in stage.lr:
        reasons[f"lr.{name}"] = (factor != 1 and name not in stage.refine, f"the {name} is not refined")
    return dict(sorted(reasons.items()))


def _warnings(reasons: dict[str, tuple[object, str]]) -> Iterator[RunWarning]:
    for key, (is_idle, reason) in reasons.items():
        if is_idle:
            yield RunWarning("unused_key", f"{key} has no effect, because {reason}.")


def idle_for_propagation(design: DesignValues, propagation: str | None) -> Iterator[RunWarning]:
    """Warn of the keys that are only for Fourier ptychography, or not for it. A data file may state it."""
    data = design.data
    geometry = design.geometry
    reason = f"the propagation is {propagation or 'far'}"
    is_fourier = propagation == "fourier"
    is_idle = {
        "geometry.numerical_aperture": geometry.numerical_aperture and not is_fourier,
        "geometry.image_pixel": geometry.image_pixel_m and not is_fourier,
        "geometry.magnification": geometry.magnification and not is_fourier,
        "geometry.led_shift": geometry.led_shift_m and not is_fourier,
        "tile_size": design.tile_size and not is_fourier,
        "data.exposures": data and data.exposures and not is_fourier,
        "data.zero_frequency": data and data.zero_frequency == "corner" and is_fourier,
        "data.descan": design.descan is True and is_fourier,
        "model.probe.semiangle": design.model.probe.semiangle_rad and is_fourier,
    }
    reasons: dict[str, tuple[object, str]] = {key: (applies, reason) for key, applies in is_idle.items()}
    has_two_pixels = is_fourier and geometry.detector_pixel_m and geometry.image_pixel_m
    return _warnings(reasons | {"geometry.detector_pixel": (has_two_pixels, "image_pixel is given")})


def idle_keys(design: DesignValues) -> Iterator[RunWarning]:
    """Warn of each key that changes nothing in this design."""
    data = design.data
    geometry = design.geometry
    specimen = design.model.object
    truth = design.truth
    simulated = design.simulate
    is_near = geometry.propagation == "near"
    reasons: dict[str, tuple[object, str]] = {
        "model.object.thickness": (
            specimen.thickness_m and specimen.slices == 1 and not (truth and truth.crystal),
            "there is one slice",
        ),
        "model.object.tilt": (specimen.tilt_rad and specimen.slices == 1, "there is one slice"),
        "geometry.focus_to_sample": (
            geometry.focus_to_sample_m and not is_near,
            "the propagation is not near",
        ),
        "model.probe.pixel": (
            design.model.probe.pixel_m and not design.model.probe.stored,
            "no probe is given",
        ),
    }
    if truth:
        reasons["truth.file"] = (truth.file and truth.crystal, "truth.crystal is given")
        reasons["truth.thickness"] = (truth.thickness_m and not truth.crystal, "there is no truth.crystal")
    if simulated:
        reasons["simulate.dose"] = (
            simulated.dose_per_m2 and simulated.counts_per_frame,
            "counts_per_frame is given",
        )
        for key in simulated.object.model_dump(by_alias=True, exclude_defaults=True).keys() & {
            "pattern",
            "absorption",
        }:
            reasons[f"simulate.object.{key}"] = (simulated.crystal, "simulate.crystal is given")
    if is_near:
        reasons["model.probe.defocus"] = (design.model.probe.defocus, "the propagation is near")
        reasons["model.probe.aberrations"] = (design.model.probe.aberrations, "the propagation is near")
        reasons["model.probe.semiangle"] = (design.model.probe.semiangle_rad, "the propagation is near")
    if design.model.start_from:
        kept = {"modes", "varying"} | ({"semiangle_rad"} if geometry.finds_angular_pixel else set())
        for key, value in design.model.probe.model_dump(by_alias=True, exclude=kept).items():
            reasons[f"model.probe.{key}"] = (value, "the probe comes from model.start_from")
    if data:
        reasons |= {
            "geometry.scan_step": (data.positions and geometry.scan_step_m, "data.positions is given"),
            "data.scan_shape": (data.positions and data.scan_shape, "data.positions is given"),
            "data.scan_order": (data.positions and data.scan_order, "data.positions is given"),
            "data.position_unit": (
                data.position_unit and not data.positions and geometry.scan_step_m,
                "the scan is a raster",
            ),
            "data.zero_frequency": (data.zero_frequency == "corner" and is_near, "the propagation is near"),
            "data.mask_marks": (data.mask_marks != "auto" and not data.mask, "there is no data.mask"),
        }
    for index, stage in enumerate(design.train_conf.stages):
        reasons |= {f"train_conf.stages.{index}.{key}": why for key, why in _idle_in(stage, design).items()}
    yield from _warnings(reasons)
    if geometry.propagation or not data:
        yield from idle_for_propagation(design, geometry.propagation)

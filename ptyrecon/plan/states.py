"""Refuses a model that travel, colours or reflection cannot be a part of."""

from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import DesignValues
from ptyrecon.messages import InputError


def check_states(design: DesignValues, source: ScanSource) -> None:
    optics = source.optics
    has_colours = len(optics.colours) > 1
    is_reflected = optics.incidence_rad is not None
    colour_key = "geometry.spectrum" if source.geometry.spectrum else "geometry.bandwidth"
    is_used = {
        "geometry.fly_duty": source.geometry.fly_duty,
        colour_key: has_colours,
        "geometry.incidence": is_reflected,
    }
    for key in filter(is_used.get, is_used):
        if optics.near_distance_m is not None:
            raise InputError("this is modelled only in the far field. Remove it.", key)
        if any(stage.engine == "dm" for stage in design.train_conf.stages):
            raise InputError("the difference map does not model this. Use gradient or ml, which do.", key)
    if has_colours and optics.radiation == "electron":
        raise InputError(
            "electrons differ too little in wavelength for this. "
            "Remove it, and give their spread of focus to model.probe.modes.",
            colour_key,
        )
    if has_colours and design.model.probe.varying:
        raise InputError(
            f"a probe of several colours cannot vary. Remove this, or {colour_key}.", "model.probe.varying"
        )
    if design.refines("spectrum") and not has_colours:
        raise InputError(
            "the beam has one colour. Add geometry.spectrum or bandwidth, or remove spectrum.",
            "train_conf.refine",
        )
    if is_reflected and design.model.object.slices > 1:
        raise InputError(
            "a reflecting surface is one slice. Remove this, or geometry.incidence.", "model.object.slices"
        )

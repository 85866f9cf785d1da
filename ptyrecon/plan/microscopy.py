"""What a design leaves unsaid, and what it cannot ask for, in Fourier ptychography."""

from dataclasses import replace

from ptyrecon.design.loading import LoadedDesign
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.stages import Stage
from ptyrecon.design.validation import validate
from ptyrecon.messages import InputError

REFINED = ("object", "probe", "flux", "positions", "background")

STEPS_PER_EPOCH = 16  # the frames of such a batch lie so far apart that their pupils hardly overlap


def _check(design: DesignValues) -> None:
    model = design.model
    is_asked = {
        "series": design.series,
        "model.start_from": model.start_from,
        "model.object.slices": model.object.slices > 1,
        "model.object.modes": model.object.modes > 1,
        "model.object.kind": model.object.kind == "potential",
        "model.probe.modes": (model.probe.modes or 1) > 1,
        "model.probe.varying": model.probe.varying,
        "model.probe.file": model.probe.stored,
    }
    for index, stage in enumerate(design.train_conf.stages):
        key = f"train_conf.stages.{index}"
        if stage.engine != "gradient":
            raise InputError(
                "Fourier ptychography has only the gradient engine. Choose that.", f"{key}.engine"
            )
        is_asked[f"{key}.regularize"] = stage.regularize.is_used
        if others := set(stage.refine) - set(REFINED):
            raise InputError(
                f"Fourier ptychography refines {', '.join(REFINED)}. Remove {min(others)}.", f"{key}.refine"
            )
    for key in filter(is_asked.get, is_asked):
        raise InputError("this is not offered for Fourier ptychography. Remove it.", key)


def for_microscope(loaded: LoadedDesign, num_frames: int) -> LoadedDesign:
    """With the defaults of Fourier ptychography. Doing it twice does no more."""
    design = loaded.design
    _check(design)
    tree = design.as_written()
    tree["geometry"]["propagation"] = "fourier"
    tree.setdefault("batch_size", max(1, round(num_frames / STEPS_PER_EPOCH)))
    if design.model.probe.defocus_m is None:
        tree["model"]["probe"]["defocus"] = "auto"
    for stage, written in zip(design.train_conf.stages, tree["train_conf"]["stages"], strict=True):
        if stage.refine == Stage().refine and "train_conf.refine" not in loaded.chosen:
            written["refine"] = REFINED
    return replace(loaded, design=validate(tree))

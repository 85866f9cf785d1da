"""What a resumed run must have in common with the run that it continues."""

import math
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.data.scan import Scan
from ptyrecon.design.stages import Stage
from ptyrecon.messages import InputError, RunWarning
from ptyrecon.plan.plan import Plan
from ptyrecon.train.checkpoint import Manifest

# Positions are rounded, since another machine's sine and cosine may differ in their last digit. A prime keeps
# those of a regular raster away from the halfway points.
POSITION_STEPS_PER_PX = 997
_CURE = "Restore that, or start a new run; model.start_from can take over this one's recon.h5."


def _checksum(values: np.ndarray) -> str:
    return f"checksum {zlib.crc32(values.tobytes()):08x}"


def _instrument_identity(plan: Plan) -> dict[str, Any]:
    """Each is None where it is not used, as it is for a checkpoint from before its key."""
    model = plan.design.model
    source = plan.source
    colours = source.optics.colours
    defocus_m = [float(each) for each in model.probe.defocus_yx_m]
    return {
        "model.object.tilt in radians": model.object.tilt_rad
        and [float(each) for each in model.object.tilt_rad],
        "model.object.modes": model.object.modes if model.object.modes > 1 else None,
        "model.probe.defocus along y and x in metres": defocus_m if defocus_m[0] != defocus_m[1] else None,
        "model.probe.aberrations": model.probe.beyond_defocus or None,
        "model.probe.varying": model.probe.varying or None,
        "model.detector.blur": (
            model.detector.blur_px or None if source.point_spread is None else _checksum(source.point_spread)
        ),
        "model.detector.pad": model.detector.pad if model.detector.pad > 1 else None,
        "model.detector.oversample": model.detector.oversample if model.detector.oversample > 1 else None,
        "data.saturation": source.cleaning.saturation,
        "geometry.fly_duty": source.geometry.fly_duty or None,
        "the spectrum": _checksum(np.array([colours.ratios, colours.weights], "<f4"))
        if len(colours) > 1
        else None,
        "geometry.numerical_aperture": source.optics.microscope
        and source.optics.microscope.numerical_aperture,
        "data.exposures": None if source.exposures is None else _checksum(source.exposures.astype("<f4")),
        "geometry.incidence in radians": source.optics.incidence_rad,
    }


def design_identity(plan: Plan) -> dict[str, Any]:
    """The facts known before any frame is read. Paths are not among them, so files may move."""
    design = plan.design
    source = plan.source
    probe = plan.design.model.probe
    offsets_px = (source.positions_m - source.positions_m[0]) / source.optics.pixel_m
    positions = np.rint(offsets_px * POSITION_STEPS_PER_PX).astype("<i8")
    return _instrument_identity(plan) | {
        "the number of frames": source.frames.num_frames,
        "the frame shape": list(source.optics.frame_shape),
        "data.validation_fraction": design.validation_fraction,
        "data.zero_frequency": "corner" if source.cleaning.is_wrapped else "center",
        "the wavelength in metres": source.optics.known_wavelength_m,
        "the object pixel's height in metres": source.optics.pixel_m[0],
        "the object pixel's width in metres": source.optics.pixel_m[1],
        "the near field's effective distance in metres": source.optics.near_distance_m,
        "data.descan": plan.corrects_descan,
        "seed": design.seed,
        "the positions": _checksum(positions),
        "precision": design.precision,
        "frames_per_epoch (-n)": plan.partition.frames_per_epoch,
        "model.object.kind": plan.object_kind,
        "model.object.slices": design.model.object.slices,
        "model.object.thickness in metres": design.model.object.thickness_m,
        "model.probe.modes": plan.modes,
        "model.probe.defocus in metres": probe.defocus_m or 0.0,
        "model.probe.semiangle in radians": probe.semiangle_rad,
        "the given probe (model.probe or model.start_from)": (
            None if plan.given_probe is None else _checksum(plan.given_probe)
        ),
    }


def data_identity(plan: Plan, scan: Scan) -> dict[str, Any]:
    """The mask is as the design states it. What screening adds, the checkpoint keeps."""
    source = plan.source
    data = plan.design.data
    outliers = data.outliers.pixels if data and data.outliers else ()
    stated = (
        np.flatnonzero(False if source.good is None else ~source.good),
        np.ravel(outliers),
        [source.finds_bad_pixels],
    )
    return {
        "the frames' counts": f"checksum {scan.checksum:x}",
        "the mask": _checksum(np.concatenate(stated).astype("<i8")),
    }


def refuse_differences(run: Path, manifest: Manifest, identity: dict[str, Any]) -> None:
    """One that may only be due to an earlier release's way of reading gets a warning."""
    for name, now in identity.items():
        before = manifest.identity.get(name)
        are_numbers = isinstance(before, float) and isinstance(now, float)
        if math.isclose(before, now, rel_tol=1e-9) if are_numbers else before == now:  # type: ignore[arg-type]
            continue
        if name not in manifest.unsure:
            raise InputError(f"cannot resume {run}: {name} changed from {before} to {now}. {_CURE}")
        if name in manifest.identity:
            message = f"This release reads more from a file, or the file is another: {name} changed."
            manifest.progress.warnings.append(RunWarning("settings_changed", message))


def compare_stages(run: Path, manifest: Manifest, stages: Sequence[Stage]) -> list[RunWarning]:
    """Finished stages must stand. The one under way may change its settings, and later ones anything."""
    progress = manifest.progress
    warnings = []
    if len(stages) <= progress.stage:
        raise InputError(
            f"cannot resume {run}: it is in stage {progress.stage + 1}, of now only {len(stages)}. {_CURE}"
        )
    for index, (before, stage) in enumerate(zip(manifest.stages[: progress.stage + 1], stages, strict=False)):
        for key, now in stage.model_dump(mode="json").items():
            if before.get(key, now) == now:
                continue
            # A resolved design states the number that `auto` stood for.
            if key == "decay_epochs" and Stage(**before).full_step_epochs == stage.full_step_epochs:
                continue
            change = f"train_conf.stages.{index}.{key} changed from {before[key]} to {now}"
            if index < progress.stage or key == "engine":
                raise InputError(f"cannot resume {run}: {change}, but that stage has begun. {_CURE}")
            if key not in ("epochs", "decay_epochs", "stop_early"):
                warnings.append(
                    RunWarning("settings_changed", f"After epoch {progress.epochs_done}, {change}.")
                )
    begun = progress.epoch_in_stage + (progress.step > 0)
    if stages[progress.stage].epochs < begun:
        raise InputError(
            f"cannot resume {run} with {stages[progress.stage].epochs} epochs: its stage has already come to "
            f"epoch {begun}. Give --epochs {begun} or more."
        )
    return warnings

"""Writes a simulated scan, its truth, and a design that trains on them."""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ptyrecon.data.source import ScanSource
from ptyrecon.design.loading import LoadedDesign, design_text
from ptyrecon.design.paths import DESIGN_SUFFIX
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.files import DeferringFile, naming, refuse_inputs_among, replacing_together, writing_into
from ptyrecon.messages import InputError
from ptyrecon.simulation.experiment import open_simulated


def _write_scan(source: ScanSource, path: Path) -> None:
    frames = source.frames
    with DeferringFile(path) as raw, h5py.File(raw, "w") as file:
        chunk = (1, *frames.frame_shape)
        stack = file.create_dataset("frames", frames.shape, frames.dtype, chunks=chunk, compression="gzip")
        for (index,), frame in frames.read_blocks(np.arange(frames.num_frames)):
            stack[index : index + 1] = frame
            raw.raise_failure()
        file["positions"] = source.input_leds_m if source.optics.microscope else source.positions_m
        if source.good is not None:
            file["mask"] = ~source.good


def _training_design(design: DesignValues, source: ScanSource, scan: Path, truth: Path) -> dict[str, Any]:
    tree = design.as_written()
    for key in ("simulate", "base_path", "truth"):
        tree.pop(key, None)
    for key in ("scan_step", "scan_rotation", "led_shift"):  # the stored positions have them applied
        tree["geometry"].pop(key, None)
    # Without defaults, which would count as choices. The stages can then still take theirs from train_conf.
    tree["model"] = design.model.model_dump(mode="json", by_alias=True, exclude_defaults=True)
    stages = [stage.model_dump(mode="json", exclude_defaults=True) for stage in design.train_conf.stages]
    for written, stage in zip(stages, design.train_conf.stages, strict=True):
        if not written.pop("stop_early", False):  # which follows from stating no epochs
            written["epochs"] = stage.epochs
    tree["train_conf"] = {"stages": stages}
    data = {"file": scan.name, "frames": "frames", "positions": "positions", "position_unit": "m"}
    data_section = data | {"validation_fraction": design.validation_fraction}
    if source.good is not None:
        data_section["mask"] = "mask"
    if source.cleaning.saturation:
        data_section["saturation"] = source.cleaning.saturation
    if source.cleaning.read_noise:
        data_section["read_noise"] = source.cleaning.read_noise
    return {"data": data_section, **tree, "truth": {"file": truth.name}}


def write_simulation(loaded: LoadedDesign, stem: str, overwrite: bool) -> list[Path]:
    design = loaded.design
    with loaded.origins.cited():
        if design.simulate is None:
            raise InputError("there is nothing to simulate. Add this section in place of data.", "simulate")
        if design.series:
            raise InputError(
                "this command writes one scan. Remove this section, or train on the design.", "series"
            )
        source = open_simulated(design, design.simulate)
    assert source.truth is not None
    if not re.fullmatch(r"[^.].{0,199}", stem.rpartition("/")[2]):
        raise InputError(f"--out '{stem}' must end in a name for the files, of up to 200 characters.")
    paths = scan, truth, training = [Path(stem + suffix) for suffix in (".h5", ".truth.h5", DESIGN_SUFFIX)]
    if training.exists() and training.samefile(loaded.origins.path):
        raise InputError(f"--out {stem} would replace the design {training} itself. Choose another name.")
    with loaded.origins.cited():
        refuse_inputs_among(paths, loaded.input_files, "Choose another --out.")
    if not overwrite and (taken := [str(path) for path in paths if path.exists()]):
        raise InputError(f"{taken[0]} exists. Choose another --out, or add --overwrite.")
    with writing_into(scan.parent), replacing_together(paths) as (new_scan, new_truth, new_training):
        with naming(scan):
            _write_scan(source, new_scan)
        with naming(truth):
            source.truth.write(new_truth)
        with naming(training):
            new_training.write_text(
                design_text(_training_design(design, source, scan, truth)), encoding="utf-8"
            )
    return paths

"""What the first scan of a series settles for the others, and the design that each scan then gets."""

import json
import math
import re
import uuid
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch

from ptyrecon.data.loading import read_share
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.data.source import ScanSource
from ptyrecon.design.changes import OF_ONE_SCAN, Change, changed
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.design.overrides import flattened
from ptyrecon.design.paths import map_paths
from ptyrecon.design.schema import DesignValues
from ptyrecon.design.validation import validate
from ptyrecon.io.files import DeferringFile, replacing
from ptyrecon.io.folder import RESULT_NAME, SHARED_NAME
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.hdf5 import open_hdf5
from ptyrecon.io.result import read_result
from ptyrecon.messages import InputError
from ptyrecon.plan.inputs import open_inputs
from ptyrecon.selection.history import with_searched
from ptyrecon.selection.verdict import Precedent
from ptyrecon.series.members import Member
from ptyrecon.train.checkpoint import read_manifest

FORMAT_VERSION = 1
# These may change when a series is resumed.
FREE_KEYS = (
    "series",
    "search",
    "live",
    "live_timeout",
    "base_path",
    "preview_interval",
    "checkpoint_interval",
    "memory_budget",
)
# All scans share these. Each may still refine its own positions, flux, background and shifts of the beam.
SETTLED_KEYS = ("geometry", "model", "train_conf.regularize", "train_conf.engine")
# A stored probe takes their place.
PROBE_KEYS = ("defocus", "semiangle", "aberrations")
SAMPLED_FRAMES = 16
SAME_PIXEL = 1e-3


@dataclass(frozen=True)
class Settled:
    """With the probe, this is `shared.h5`."""

    scan: str
    design: dict[str, Any]  # of the whole series, as it was then
    found: dict[str, Any]  # for `auto`, as in a summary
    searched: Change
    pixel_m: list[float]  # of the probe, by the stated geometry
    precedent: Precedent
    earlier_stages: list[dict[str, Any]] = field(default_factory=list)  # of the rounds before its last
    identity: str = ""  # new each time that a series is settled


def settle(series: Path, loaded: LoadedDesign, run: Path, precedent: Precedent) -> None:
    """From a scan's finished run."""
    manifest = read_manifest(run)
    result = read_result(run / RESULT_NAME, "series")
    change = manifest.searched.get("change", {})
    settled = Settled(
        scan=run.name,
        design=loaded.design.as_written(),
        found=manifest.calibration,
        searched={key: value for key, value in change.items() if key not in OF_ONE_SCAN},
        pixel_m=np.divide(result.pixel_m, result.corrections.get("pixel_scale", 1)).tolist(),
        precedent=precedent,
        earlier_stages=manifest.searched.get("earlier_stages", []),
        identity=uuid.uuid4().hex,
    )
    with (
        replacing(series / SHARED_NAME) as partial,
        DeferringFile(partial) as raw,
        h5py.File(raw, "w") as file,
    ):
        file.attrs["format_version"] = FORMAT_VERSION
        file.update(probe=result.probe, settled=json.dumps(asdict(settled)))


def read_settled(series: Path) -> Settled | None:
    path = series / SHARED_NAME
    if not path.exists():
        return None
    with reading(path, "series"), open_hdf5(path) as file:
        if file.attrs["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} is from a newer ptyrecon. Upgrade to go on with it.")
        fields = json.loads(file["settled"][()])
        return Settled(**fields | {"precedent": Precedent(**fields["precedent"])})


def _identity(design: DesignValues) -> dict[str, Any]:
    """Without the files' folders, so that they may move."""
    tree = {key: value for key, value in design.as_written().items() if key not in FREE_KEYS}
    map_paths(tree, lambda path, key: "" if key == "data.file" else Path(path).name)
    for stage in tree["train_conf"]["stages"]:
        del stage["stop_early"]  # which a series of an earlier release did not store
    return dict(flattened(tree))


def refuse_changes(series: Path, settled: Settled, design: DesignValues) -> None:
    before = _identity(validate(settled.design))
    now = _identity(design)
    for key in sorted(before.keys() | now.keys()):
        if before.get(key) != now.get(key):
            raise InputError(
                f"cannot resume {series}: {key} changed from {before.get(key)} to {now.get(key)}, and all "
                "scans of a series are treated alike. Restore it, or start anew with --overwrite."
            )


def tree_for(loaded: LoadedDesign, member: Member) -> dict[str, Any]:
    """The design as written, with one scan's paths. One rank runs it, so a batch is a batch in any job."""
    tree = loaded.design.as_written()
    tree["const_local_batch"] = False
    tree["live"] = False  # a series takes a scan once that is complete
    del tree["series"]
    numbers = re.findall("[0-9]+", member.name) or [""]
    map_paths(tree, lambda path, _: path.replace("{name}", member.name).replace("{number}", numbers[-1]))
    if loaded.design.simulate:
        assert member.angle_rad is not None
        tree["simulate"]["object"]["rotation"] = member.angle_rad.text
        tree["seed"] ^= zlib.crc32(member.name.encode())  # for noise and positions of its own
    else:
        tree["data"]["file"] = str(member.path)
    return tree


def design_for(loaded: LoadedDesign, member: Member) -> LoadedDesign:
    """Of one scan, with nothing settled."""
    assert loaded.design.series
    tree = tree_for(loaded, member)
    if loaded.design.series.purpose == "spectroscopy":
        tree["geometry"].pop("wavelength", None)
        tree["geometry"]["energy"] = member.energy_ev and member.energy_ev.text
    return replace(loaded, design=validate(tree))


def _likeness(source: ScanSource) -> float:
    """Of the given probe's pattern and of the mean frame, from 0 to 1."""
    assert source.probe is not None
    frames = np.unique(np.linspace(0, source.frames.num_frames - 1, SAMPLED_FRAMES).astype(int))
    share = read_share(source, frames)
    assert share is not None
    measured = np.median(share.counts[np.arange(len(frames))], axis=0).clip(min=0)
    modelled = source.optics.frame_of(torch.fft.fft2(torch.from_numpy(source.probe), norm="ortho")).numpy()
    measured = measured.clip(max=modelled.max() * measured.sum() / modelled.sum())  # hot pixels
    return float(np.sqrt(measured * modelled).sum() / math.sqrt(measured.sum() * modelled.sum() + 1e-300))


def with_settled(loaded: LoadedDesign, file: ScanFile | None, settled: Settled, series: Path) -> LoadedDesign:
    """One scan's design, with the geometry, the model and the probe of the first."""
    loaded = with_searched(loaded.with_found(settled.found), settled.searched, settled.earlier_stages)
    loaded = replace(loaded, chosen=(*loaded.chosen, *SETTLED_KEYS))
    probe: dict[str, Any] = dict.fromkeys(PROBE_KEYS) | {
        "file": str(series / SHARED_NAME),
        "dataset": "probe",
    }

    def with_pixel(pixel: list[str] | None) -> LoadedDesign:
        return replace(loaded, design=changed(loaded.design, {"model.probe": probe | {"pixel": pixel}}))

    in_metres = with_pixel([f"{side_m!r} m" for side_m in settled.pixel_m])
    source = open_inputs(in_metres, file).source
    ratios = np.divide(source.optics.pixel_m, settled.pixel_m)
    if abs(ratios - 1).max() < SAME_PIXEL:
        return in_metres
    # As the energy changes, a zone plate's probe keeps its size in metres, and a mirror's in pixels.
    in_pixels = with_pixel([f"{side_m!r} m" for side_m in source.optics.pixel_m])
    return in_pixels if _likeness(open_inputs(in_pixels, file).source) > _likeness(source) else in_metres

"""Everything about a scan that can be known without reading its frames."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ptyrecon.data.canvas import Canvas, canvas_for
from ptyrecon.data.cleaning import Cleaning
from ptyrecon.data.crystal_slab import Slab
from ptyrecon.data.geometry import Optics, derive_optics, with_stated
from ptyrecon.data.mask import read_good_pixels
from ptyrecon.data.positions import Recorded, read_recorded
from ptyrecon.data.truth import Truth, read_truth
from ptyrecon.design.data_keys import ArrayReference, Data
from ptyrecon.design.schema import MAX_MODES, DesignValues, Geometry
from ptyrecon.io.formats import StoredArray, find_array, open_container, read_whole, reading
from ptyrecon.io.formats.views import Selected
from ptyrecon.io.layouts import open_scan_file
from ptyrecon.io.layouts.base import Stated
from ptyrecon.messages import InputError

MAX_FRAMES = 10**8
FRAME_SIDES_PX = range(4, 8192 + 1)


@dataclass(frozen=True)
class FrameSource:
    """Frames and how to clean them, which needs no geometry."""

    frames: StoredArray  # as recorded, but only those that are chosen
    cleaning: Cleaning
    good: np.ndarray | None = field(
        default=None, kw_only=True
    )  # (y, x) bool, laid out like the stored frames
    finds_bad_pixels: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class ScanSource(FrameSource):
    geometry: Geometry  # the design's, completed from the file
    optics: Optics  # of the cleaned frames
    input_positions_m: np.ndarray  # (input frames, 2), (y, x)
    canvas: Canvas
    chosen: np.ndarray | None = None  # ascending indices into the input; None for all
    recorded: Recorded | None = None  # None for a simulated scan
    probe: np.ndarray | None = None  # (modes, y, x) complex, centred
    truth: Truth | None = None

    @property
    def positions_m(self) -> np.ndarray:
        """(frames, 2)."""
        return self.input_positions_m if self.chosen is None else self.input_positions_m[self.chosen]

    @property
    def frame_bytes(self) -> int:
        """Of a cleaned frame."""
        return math.prod(self.optics.frame_shape) * self.cleaning.dtype(self.frames.dtype).itemsize

    def input_indices(self, frames: np.ndarray) -> np.ndarray:
        return frames if self.chosen is None else self.chosen[frames]

    def only(self, frames: np.ndarray) -> "ScanSource":
        """Some of the frames, on the same canvas."""
        return replace(self, frames=Selected(self.frames, frames), chosen=self.input_indices(frames))

    def as_in_memory(self, frames: np.ndarray) -> np.ndarray:
        """Cleaned frames are centred, but in the far field are held with their zero frequency at [0, 0]."""
        return np.fft.ifftshift(frames, (-2, -1)) if self.optics.near_distance_m is None else frames

    def as_centred(self, frames: np.ndarray) -> np.ndarray:
        return np.fft.fftshift(frames, (-2, -1)) if self.optics.near_distance_m is None else frames

    def as_saved(self, frame: np.ndarray) -> np.ndarray:
        """A frame from memory, with its zero frequency where the input has it."""
        centred = self.as_centred(frame)
        return np.fft.ifftshift(centred) if self.cleaning.is_wrapped else centred


def check_frames(label: str, shape: tuple[int, ...], key: str) -> None:
    if math.prod(shape[:-2]) > MAX_FRAMES or any(side not in FRAME_SIDES_PX for side in shape[-2:]):
        raise InputError(
            f"{label} has shape {shape}. The last two axes are a frame, of {FRAME_SIDES_PX[0]} "
            f"to {FRAME_SIDES_PX[-1]} pixels a side, and the limit is {MAX_FRAMES} frames.",
            key,
        )


def checked_frames(stated: Stated) -> StoredArray:
    frames = stated.frames
    assert frames is not None
    if (
        len(frames.shape) < 3
        or frames.dtype.kind not in "iuf"
        or frames.dtype.itemsize > 8
        or not frames.num_frames
    ):
        raise InputError(
            f"{frames.label} is {frames.dtype} of shape {frames.shape}, but frames are real counts of "
            "shape (scan axes..., y, x).",
            "data.frames",
        )
    check_frames(frames.label, frames.shape, "data.frames")
    return frames


def _find(reference: ArrayReference, data: Data | None, key: str) -> StoredArray:
    file = reference.file or (data.file if data else None)
    if file is None:
        raise InputError("there is no data file to take this array from. Add file.", key)
    return find_array(open_container(Path(file), key), reference.dataset, key)


def _middle(waves: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    top, left = np.array(waves.shape[-2:]) // 2 - np.array(shape) // 2
    return waves[..., top : top + shape[0], left : left + shape[1]]


def read_probe(design: DesignValues, cleaning: Cleaning) -> np.ndarray | None:
    if design.model.probe.stored is None:
        return None
    key = "model.probe"
    frame_shape = cleaning.frame_shape
    stored = _find(design.model.probe.stored, design.data, key)
    can_shrink = (
        design.geometry.propagation != "near" and (np.array(cleaning.crop) <= cleaning.recorded_shape).all()
    )
    shapes = (frame_shape, cleaning.recorded_shape if can_shrink else frame_shape)
    if stored.shape[-2:] not in shapes or math.prod(stored.shape[:-2]) > MAX_MODES:
        raise InputError(
            f"{stored.label} has shape {stored.shape}, but a probe is up to {MAX_MODES} modes of the frames' "
            f"shape, {frame_shape}.",
            key,
        )
    probe = read_whole(stored, key).astype(np.complex128).reshape(-1, *stored.frame_shape)
    if not (np.isfinite(probe).all() and probe.any()):
        raise InputError(f"{stored.label} is all zero, or not finite. Use another probe.", key)
    if stored.frame_shape == frame_shape:
        return probe
    axes = (1, 2)  # it suits the frames as recorded, so it is cropped and binned with them
    spectrum = _middle(np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(probe, axes)), axes), cleaning.crop)
    return _middle(np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(spectrum, axes)), axes), frame_shape)


def open_truth(design: DesignValues, optics: Optics, canvas: Canvas, positions_m: np.ndarray) -> Truth | None:
    if design.truth is None:
        return None
    if design.truth.crystal:
        thickness_m = design.truth.thickness_m or design.model.object.thickness_m or 0.0
        return Slab(Path(design.truth.crystal), thickness_m, optics, "truth.crystal").truth(
            canvas, positions_m, 1
        )
    return read_truth(Path(design.truth.file or ""), len(positions_m))


def _read_dark(data: Data, frame_shape: tuple[int, int]) -> np.ndarray | None:
    if not isinstance(data.dark, ArrayReference):
        return None if data.dark is None else np.full(frame_shape, data.dark)
    stored = _find(data.dark, data, "data.dark")
    if stored.shape[-2:] != frame_shape or stored.dtype.kind == "c":
        raise InputError(
            f"{stored.label} has shape {stored.shape}, but a frame is {frame_shape}.", "data.dark"
        )
    with reading(stored.label, "data.dark"):
        blocks = (
            stored.read_frames(np.arange(stored.num_frames))
            if len(stored.shape) > 2
            else [stored.read()[None]]
        )
        return np.nan_to_num(
            sum(block.sum(0, dtype=float) for block in blocks) / stored.num_frames, posinf=0, neginf=0
        )


def _read_cleaning(data: Data, stated: Stated, frame_shape: tuple[int, int], is_near: bool) -> Cleaning:
    plain = Cleaning.none(frame_shape)
    is_wrapped = data.zero_frequency == "corner" and not is_near
    center = (
        data.center if isinstance(data.center, tuple) else (not is_wrapped and stated.center) or plain.center
    )
    if not (np.array(center) < frame_shape).all():
        raise InputError(f"{list(center)} is outside the frames, of {frame_shape}.", "data.center")
    height, width = (side // data.bin * data.bin for side in data.crop or frame_shape)
    if data.crop and (np.array(data.crop) > frame_shape).any():
        raise InputError(f"{list(data.crop)} is larger than the frames, of {frame_shape}.", "data.crop")
    check_frames(
        "the cropped and binned scan",
        (1, height // data.bin, width // data.bin),
        "data.crop" if data.crop else "data.bin",
    )
    return Cleaning(
        frame_shape, center, (height, width), data.bin, is_wrapped, _read_dark(data, frame_shape), data.gain
    )


def _read_mask(data: Data, stated: Stated, frame_shape: tuple[int, int]) -> np.ndarray | None:
    if data.mask:
        return read_good_pixels(_find(data.mask, data, "data.mask"), data.mask_marks, frame_shape)
    if stated.good is not None and stated.good.shape != frame_shape:
        raise InputError(
            f"the file's mask has shape {stated.good.shape}, but a frame is {frame_shape}. Give another.",
            "data.mask",
        )
    return stated.good


def open_detector(data: Data, stated: Stated, frames: StoredArray, geometry: Geometry) -> FrameSource:
    cleaning = _read_cleaning(data, stated, frames.frame_shape, geometry.propagation == "near")
    good = _read_mask(data, stated, frames.frame_shape)
    return FrameSource(frames, cleaning, good=good, finds_bad_pixels=data.find_bad_pixels)


def open_measured(design: DesignValues) -> ScanSource:
    """What is `auto` gets a placeholder."""
    data = design.data
    assert data is not None
    _, stated = open_scan_file(data)
    frames = checked_frames(stated)
    geometry = with_stated(design.geometry, stated.geometry)
    as_recorded = derive_optics(geometry, frames.frame_shape)
    detector = open_detector(data, stated, frames, geometry)
    cleaning = detector.cleaning
    optics = cleaning.optics(as_recorded)
    recorded = read_recorded(data, geometry, stated, frames)
    positions_m = recorded.in_metres(recorded.axes, geometry.scan_rotation_rad, as_recorded.pixel_m)
    chosen = recorded.chosen(data)
    scale_key = "geometry.scan_step" if recorded.raster_shape else "data.position_unit"
    canvas = canvas_for(
        positions_m if chosen is None else positions_m[chosen], optics, design.model.object.slices, scale_key
    )
    source = ScanSource(
        frames,
        cleaning,
        geometry,
        optics,
        positions_m,
        canvas,
        recorded=recorded,
        good=detector.good,
        finds_bad_pixels=detector.finds_bad_pixels,
        probe=read_probe(design, cleaning),
        truth=open_truth(design, optics, canvas, positions_m),
    )
    return source if chosen is None else source.only(chosen)

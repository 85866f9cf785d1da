"""From a design and its data file to a `ScanSource`."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from ptyrecon.crystals.slab import Slab
from ptyrecon.data.cleaning import Cleaning, tiled
from ptyrecon.data.geometry import derive_optics, with_colours
from ptyrecon.data.given_probe import given_probe
from ptyrecon.data.given_spread import given_spread
from ptyrecon.data.led_files import read_exposures, read_leds, with_axes_settled
from ptyrecon.data.leds import imaging_optics, spectrum_canvas
from ptyrecon.data.mask import read_mask
from ptyrecon.data.pairing import unpaired_warnings
from ptyrecon.data.positions import MAX_FRAMES, Recorded, raster_shape, read_recorded
from ptyrecon.data.references import find_mask, find_named, unused_in_later_files
from ptyrecon.data.scan_file import ScanFile
from ptyrecon.data.screening.bad_frames import find_strays
from ptyrecon.data.screening.bad_pixels import MIN_FRAMES
from ptyrecon.data.source import FrameSource, ScanSource
from ptyrecon.design.data_keys import ChipGaps, Data
from ptyrecon.design.schema import DesignValues, Geometry
from ptyrecon.design.validation import idle_for_propagation
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.base import LoadedArray, StoredArray
from ptyrecon.io.formats.views import FrameMasks, Masked
from ptyrecon.io.layouts.base import Stated
from ptyrecon.io.truth import Truth, read_truth
from ptyrecon.messages import InputError, RunWarning, listed
from ptyrecon.physics.canvas import Canvas, canvas_for
from ptyrecon.physics.optics import Optics

FRAME_SIDES_PX = range(4, 8192 + 1)
# A pixel that responds less than this share of the typical one is dead.
MIN_RESPONSE = 0.05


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


def open_truth(design: DesignValues, optics: Optics, canvas: Canvas, positions_m: np.ndarray) -> Truth | None:
    if design.truth is None:
        return None
    if design.truth.crystal:
        thickness_m = design.truth.thickness_m or design.model.object.thickness_m or 0.0
        slab = Slab(Path(design.truth.crystal), thickness_m, optics, "truth.crystal")
        return slab.truth(canvas, positions_m, 1)
    truth = read_truth(Path(design.truth.file or ""), None if design.live else len(positions_m))
    if len(truth.positions_m) < len(positions_m):
        raise InputError("it has fewer positions than the scan. Is it this scan's truth?", "truth.file")
    return replace(truth, positions_m=truth.positions_m[: len(positions_m)])  # as the scan may break off


def _mean_image(stored: StoredArray, frame_shape: tuple[int, int], key: str) -> np.ndarray:
    """Of an image or a stack of them, zero where it is not finite."""
    if stored.shape[-2:] != frame_shape or stored.dtype.kind not in "biuf":
        raise InputError(
            f"{stored.label} has shape {stored.shape}, but a frame is {frame_shape}. Give another.", key
        )
    with reading(stored.label, key):
        total = sum(
            block.sum(0, dtype=float) for _, block in stored.read_blocks(np.arange(stored.num_frames))
        )
    return np.nan_to_num(total / stored.num_frames, posinf=0, neginf=0)


def dark_frames(data: Data, file: ScanFile) -> StoredArray | None:
    if isinstance(data.dark, float | tuple):
        return None
    return find_named(data.dark, file, "data.dark") if data.dark else file.stated.dark


def _read_dark(data: Data, file: ScanFile, frame_shape: tuple[int, int]) -> np.ndarray | None:
    if isinstance(data.dark, float | tuple):
        return tiled(np.atleast_2d(data.dark), frame_shape)
    stored = dark_frames(data, file)
    return _mean_image(stored, frame_shape, "data.dark") if stored else None


def _read_response(data: Data, file: ScanFile, frame_shape: tuple[int, int]) -> np.ndarray | None:
    """(y, x), relative to the typical pixel's; zero where there is none to speak of."""
    if isinstance(data.flat, float) or (data.flat is None and file.stated.response is None):
        return None
    if data.flat:
        stored = find_named(data.flat, file, "data.flat")
    else:
        stored = LoadedArray(f"the flat field in {data.file}", np.asarray(file.stated.response))
    response = _mean_image(stored, frame_shape, "data.flat")
    if not (response > 0).any():
        raise InputError(f"{stored.label} has no value above zero. Give another, or 1 for none.", "data.flat")
    response /= np.median(response[response > 0])
    return None if (response == 1).all() else np.where(response >= MIN_RESPONSE, response, 0)


def _chip_gaps(data: Data, stated: Stated, frame_shape: tuple[int, int]) -> ChipGaps | None:
    gaps = data.chip_gaps or stated.chip_gaps
    if gaps is None or not gaps.width:
        return None
    if not (gaps.rows or gaps.columns):
        raise InputError("list the rows or the columns that follow a gap, or set width: 0.", "data.chip_gaps")
    for name, firsts, size in zip(("rows", "columns"), (gaps.rows, gaps.columns), frame_shape, strict=True):
        if max(firsts, default=0) >= size:
            raise InputError(f"the {name} count from 0 to {size - 1}.", f"data.chip_gaps.{name}")
    return gaps


def _read_cleaning(data: Data, file: ScanFile, frame_shape: tuple[int, int], is_far: bool) -> Cleaning:
    plain = Cleaning.none(frame_shape)
    is_wrapped = (data.zero_frequency == "corner" or file.stated.is_wrapped) and is_far
    center = (
        data.center
        if isinstance(data.center, tuple)
        else (not is_wrapped and file.stated.center) or plain.center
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
    stored_type = checked_frames(file.stated).dtype
    can_exceed = file.stated.ceiling and (
        stored_type.kind == "f" or file.stated.ceiling < np.iinfo(stored_type).max
    )
    return Cleaning(
        recorded_shape=frame_shape,
        center=center,
        crop=(height, width),
        binning=data.bin,
        is_wrapped=is_wrapped,
        chip_gaps=_chip_gaps(data, file.stated, frame_shape),
        dark=_read_dark(data, file, frame_shape),
        gain=1.0 if data.gain == "auto" else data.gain,
        response=_read_response(data, file, frame_shape),
        is_amplitude=data.stored_as == "amplitude",
        ceiling=file.stated.ceiling if can_exceed else None,
        saturation=None if isinstance(data.saturation, str) else data.saturation,
        read_noise=0.0 if data.read_noise in (None, "auto") else data.read_noise,
    )


def _read_masks(
    data: Data, file: ScanFile, frames: StoredArray
) -> tuple[np.ndarray | None, FrameMasks | None]:
    """The good pixels of all frames, and those of each. The design's replace the file's."""
    if data.mask:
        mask = read_mask(find_mask(data.mask, file, frames), data.mask_marks, frames)
        return (file.stated.good, mask) if isinstance(mask, FrameMasks) else (mask, file.stated.frame_masks)
    if file.stated.good is not None and file.stated.good.shape != frames.frame_shape:
        raise InputError(
            f"the file's mask has shape {file.stated.good.shape}, but a frame is {frames.frame_shape}. "
            "Give another.",
            "data.mask",
        )
    return file.stated.good, file.stated.frame_masks


def open_detector(data: Data, file: ScanFile, geometry: Geometry) -> FrameSource:
    frames = checked_frames(file.stated)
    cleaning = _read_cleaning(data, file, frames.frame_shape, geometry.propagation in (None, "far"))
    good, frame_masks = _read_masks(data, file, frames)
    if cleaning.response is not None:
        good = (cleaning.response > 0) & (True if good is None else good)
    with reading(data.file, "data.mask"):
        frames = Masked(frames, frame_masks) if frame_masks else frames
    return FrameSource(
        frames,
        cleaning,
        good=good,
        finds_bad_pixels=data.find_bad_pixels,
        frame_masks=frame_masks,
        full_count=file.stated.full_count,
    )


def file_warnings(data: Data, file: ScanFile) -> list[RunWarning]:
    name = Path(data.file).name
    settled = [f"data.{key}" for key in ("center", "dark", "flat") if getattr(data, key) is not None]
    if data.gain != 1:
        settled.append("data.gain")
    unused = [text for text in file.stated.unused if not any(key in text for key in settled)]
    unused += unused_in_later_files(data, file)
    warnings = [RunWarning("unused_in_file", f"Not used: {name} states {text}.") for text in unused]
    return warnings + [RunWarning("doubtful_file", f"{name}: {text}") for text in file.stated.doubts]


def _warnings(
    design: DesignValues, file: ScanFile, geometry: Geometry, recorded: Recorded, frames: StoredArray
) -> list[RunWarning]:
    assert design.data is not None
    warnings = file_warnings(design.data, file)
    if design.geometry.propagation is None:  # so it was not known when the design was loaded
        warnings += idle_for_propagation(design, geometry.propagation)
    return [*warnings, *unpaired_warnings(recorded.by_frame, frames.num_frames, len(recorded.listed))]


def _may_be_near(design: DesignValues, stated: Stated) -> bool:
    """Refuses what must be asked for."""
    geometry = design.geometry
    if "radiation" in stated.cannot_state and not (geometry.radiation or geometry.energy_ev):
        raise InputError(
            "the file does not state this, and its wavelength is short. Choose from: photon, electron.",
            "geometry.radiation",
        )
    return "propagation" in stated.cannot_state and geometry.propagation is None


def _chosen_and_strays(
    recorded: Recorded, data: Data, positions_m: np.ndarray, optics: Optics
) -> tuple[np.ndarray, np.ndarray]:
    """Indices into the input."""

    def strays_among(frames: np.ndarray) -> np.ndarray:
        return frames[find_strays(positions_m[frames] / optics.pixel_m, optics.window)]

    strays = strays_among(np.arange(len(positions_m)))
    if data.region and len(strays) >= MIN_FRAMES:  # a second scanned area, which the region may choose
        chosen = recorded.chosen(data, np.arange(0))
        strays = strays_among(chosen)
        return np.setdiff1d(chosen, strays), strays
    return recorded.chosen(data, strays), np.setdiff1d(strays, data.skip or ())


def _check_raster(
    design: DesignValues, shape: tuple[int, int], step_m: tuple[float, float], optics: Optics
) -> None:
    """By its corners, since a wrong step should be refused before up to 10⁸ positions are worked out."""
    if design.data and not design.data.region:
        corners_m = np.array([(0, 0), np.subtract(shape, 1) * step_m])
        canvas_for(corners_m, optics, design.model.object.slices, "geometry.scan_step", math.prod(shape))


def _open_images(
    design: DesignValues, file: ScanFile, detector: FrameSource, geometry: Geometry, as_recorded: Optics
) -> ScanSource:
    """Of an LED-array microscope."""
    data = design.data
    assert data is not None
    optics = imaging_optics(as_recorded, detector.cleaning, design.model.detector)
    assert optics.microscope
    recorded = read_leds(data, geometry, file, detector.frames)
    leds_m = recorded.in_metres(recorded.axes, geometry.scan_rotation_rad, optics.pixel_m)
    positions_per_m = optics.microscope.positions_per_m(leds_m + (geometry.led_shift_m or 0))
    chosen = recorded.chosen(data, strays=np.arange(0))
    scale_key = "geometry.scan_step" if geometry.scan_step_m and not data.positions else "data.positions"
    source = ScanSource(
        **vars(replace(detector, finds_bad_pixels=False)),  # in an image, their signs are the specimen's too
        geometry=geometry,
        optics=optics,
        input_positions_m=positions_per_m,
        canvas=spectrum_canvas(positions_per_m[chosen], optics, scale_key),
        recorded=recorded,
        truth=read_truth(Path(design.truth.file), None) if design.truth and design.truth.file else None,
        exposures=read_exposures(data, file, recorded, detector.frames),
        warnings=tuple(_warnings(design, file, geometry, recorded, detector.frames)),
        notes=file.stated.assumed,
    )
    return source if len(chosen) == detector.frames.num_frames else source.only(chosen)


def open_measured(design: DesignValues, file: ScanFile | None = None) -> ScanSource:
    """What is `auto` gets a placeholder."""
    data = design.data
    assert data is not None
    file = file or ScanFile.of(design)
    geometry = file.geometry(design)
    if geometry.propagation == "fourier":
        file = with_axes_settled(data, geometry, file)
    stated = file.stated
    detector = open_detector(data, file, geometry)
    may_be_near = _may_be_near(design, stated)
    as_recorded = derive_optics(geometry, detector.frames.frame_shape)
    if as_recorded.microscope:
        return _open_images(design, file, detector, geometry, as_recorded)
    cleaned = detector.cleaning.optics(as_recorded)
    optics = with_colours(cleaned.modelled_as(design.model.detector), geometry)
    if geometry.scan_step_m and not data.positions:
        _check_raster(design, raster_shape(data, file, detector.frames), geometry.scan_step_m, optics)
    recorded = read_recorded(data, geometry, file, detector.frames)
    positions_m = recorded.in_metres(recorded.axes, geometry.scan_rotation_rad, as_recorded.pixel_m)
    chosen, strays = _chosen_and_strays(recorded, data, positions_m, optics)
    if file.strays not in (None, tuple(strays.tolist())):
        strays = np.array(file.strays, int)
        chosen = recorded.chosen(data, strays)
    warnings = _warnings(design, file, geometry, recorded, detector.frames)
    if len(strays):
        message = f"{len(strays)} positions lie far from all the others, so their frames are left out"
        warnings.append(RunWarning("stray_positions", f"{message}: {listed(strays)}."))
    scale_key = "geometry.scan_step" if recorded.raster_shape else "data.position_unit"
    canvas = canvas_for(positions_m[chosen], optics, design.model.object.slices, scale_key)
    source = ScanSource(
        **vars(detector),
        geometry=geometry,
        optics=optics,
        input_positions_m=positions_m,
        canvas=canvas,
        recorded=recorded,
        probe=given_probe(design, detector.cleaning, as_recorded),
        point_spread=given_spread(design, file, data.bin),
        truth=open_truth(design, optics, canvas, positions_m),
        strays=tuple(strays.tolist()),
        may_be_near=may_be_near,
        warnings=tuple(warnings),
        notes=(*stated.assumed, *pixel_notes(as_recorded, cleaned)),
    )
    return source if len(chosen) == detector.frames.num_frames else source.only(chosen)


def pixel_notes(as_recorded: Optics, cleaned: Optics) -> list[str]:
    if np.allclose(as_recorded.pixel_m, cleaned.pixel_m, rtol=1e-9, atol=0):
        return []
    cause = (
        "data.crop cuts off its widest angles"
        if cleaned.near_distance_m is None
        else "data.bin joins its pixels"
    )
    return [
        f"The object pixel is {cleaned.describe_pixel()}. The geometry gives {as_recorded.describe_pixel()} "
        f"for the detector as recorded, but {cause}."
    ]

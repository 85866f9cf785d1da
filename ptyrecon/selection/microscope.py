"""Holds an LED-array microscope's design against its images, and finds what they show before any fit."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ptyrecon.data.calibration.bright_field import Board, BrightField
from ptyrecon.data.calibration.saturation import find_saturation
from ptyrecon.data.source import ScanSource
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.base import LoadedArray
from ptyrecon.messages import InputError, RunWarning, listed
from ptyrecon.physics.microscope import Microscope

BRIGHT_SHARE = 0.4  # of the third brightest image
MAX_BRIGHT_IMAGES = 32
# In the pupil's radius: LEDs within the first must be bright, and those beyond the second dark.
SURELY_BRIGHT, SURELY_DARK = 0.7, 1.5
MAX_OFF_CENTRE = 0.2  # in the same unit. If the bright LEDs lie further off, the table's origin is not believed
# Images that are not whole numbers have no unit. They are scaled to a bright field of a camera's full well.
NOMINAL_COUNTS = 1e4


@dataclass(frozen=True)
class Survey:
    levels: np.ndarray  # (frames,) mean counts
    is_whole: bool  # whether the stored values are whole numbers

    @classmethod
    def of(cls, source: ScanSource) -> "Survey":
        levels = np.zeros(source.frames.num_frames)
        is_whole = True
        with reading(source.frames.label, "data.frames"):
            for found, block in source.frames.read_blocks(np.arange(len(levels))):
                levels[found] = _cleaned(source, block).mean((1, 2))
                is_whole = is_whole and np.array_equal(block, np.rint(block), equal_nan=True)
        return cls(levels, is_whole)


def _cleaned(source: ScanSource, stored: np.ndarray) -> np.ndarray:
    return source.cleaning.clean(stored, source.cleaning.new_tallies())[0]


def _is_bright(source: ScanSource, levels: np.ndarray) -> np.ndarray:
    above_stray = levels - levels.min()
    if source.exposures is not None:
        above_stray /= source.exposures[source.input_indices(np.arange(len(levels)))]
    return above_stray >= BRIGHT_SHARE * np.sort(above_stray)[-3:][0]


def _check_table(source: ScanSource, microscope: Microscope, is_bright: np.ndarray) -> None:
    """The bright images must be those of one disc of LEDs, as wide as the aperture."""
    if microscope.is_bright_field(source.positions_m).all():
        return
    places = source.positions_m / microscope.cutoff_per_m
    radii = np.linalg.norm(places - np.median(places[is_bright], axis=0), axis=1)
    should_be_bright = is_bright[radii < SURELY_BRIGHT]
    is_far_out = radii[is_bright] > SURELY_DARK
    if 2 * should_be_bright.sum() >= len(should_be_bright) and is_far_out.mean() < 0.5:
        return
    bright, expected = (
        source.input_indices(np.flatnonzero(each))
        for each in (is_bright, microscope.is_bright_field(source.positions_m))
    )
    raise InputError(
        f"the LEDs do not fit the images. By their places, {len(expected)} images would be bright-field "
        f"({listed(expected)}), but {len(bright)} are ({listed(bright)}). List the LEDs in the order of the "
        "images, and check their unit, geometry.distance and geometry.numerical_aperture. "
        "If the exposures differ, state data.exposures.",
        "data.scan_order" if source.geometry.scan_step_m else "data.positions",
    )


def _negated(axis: str) -> str:
    return axis[1:] if axis.startswith("-") else f"-{axis}"


def _guesses(source: ScanSource, microscope: Microscope, table_m: np.ndarray) -> list[Board]:
    """The design's board first. A half turn looks the same, so three other ways are left to hold it."""
    assert source.recorded
    geometry = source.geometry
    first, second = source.recorded.axes
    along_y, along_x = map(float, geometry.led_shift_m or (0, 0))
    guesses = []
    for axes in ((first, second), (first, _negated(second)), (second, first), (second, _negated(first))):
        board = Board(microscope, axes, float(geometry.scan_rotation_rad), (along_y, along_x))
        off_centre = board.positions_per_m(table_m).mean(0) / microscope.cutoff_per_m
        is_off = np.linalg.norm(off_centre) > MAX_OFF_CENTRE
        guesses.append(board.nudged(np.array([*off_centre, 0, 0, 0])) if is_off else board)
    return guesses


def _values_of(board: Board) -> dict[str, Any]:
    """By their keys in the summary."""
    return {
        "position_axes": list(board.axes),
        "scan_rotation_deg": round(math.degrees(board.turn_rad), 2) + 0.0,
        "led_shift_m": [round(each, 6) + 0.0 for each in board.shift_m],
        "distance_m": float(f"{board.microscope.height_m:.5g}"),
        "numerical_aperture": float(f"{board.microscope.numerical_aperture:.4g}"),
    }


def _tie(board: Board) -> RunWarning:
    first, second = board.axes
    message = (
        f"The images show the LEDs along [{first}, {second}], or else [{_negated(first)}, {_negated(second)}]. "
        "The first was taken. The other gives the opposite phase and defocus; state it in "
        "data.position_axes if matter has a negative phase here."
    )
    return RunWarning("geometry_tie", message)


def find_settings(loaded: LoadedDesign, source: ScanSource) -> tuple[dict[str, Any], list[RunWarning]]:
    """By their keys in the summary: what is `auto`, and what the images contradict."""
    microscope = source.optics.microscope
    data = loaded.design.data
    assert microscope and data and source.recorded
    survey = Survey.of(source)
    is_bright = _is_bright(source, survey.levels)
    _check_table(source, microscope, is_bright)
    bright = np.flatnonzero(is_bright)
    bright = bright[:: math.ceil(len(bright) / MAX_BRIGHT_IMAGES)]
    with reading(source.frames.label, "data.frames"):
        stored = source.frames.read_frames(bright)

    autos = loaded.design.autos()
    values = {name: value for name, value in (("read_noise", 0.0), ("gain", 1.0)) if name in autos}
    found: dict[str, Any] = values | ({"center": list(source.cleaning.center)} if "center" in autos else {})
    if data.gain in (1, "auto") and not survey.is_whole and survey.levels.any():
        found["gain"] = float(f"{np.median(survey.levels[bright]) / NOMINAL_COUNTS:.3g}")
    if data.saturation in (None, "auto"):
        saturation = find_saturation(replace(source, frames=LoadedArray(source.frames.label, stored)))
        found |= {"saturation": saturation} if saturation or data.saturation else {}

    table_m = source.recorded.in_metres(("y", "x"), 0, source.optics.pixel_m)[source.input_indices(bright)]
    images = BrightField(_cleaned(source, stored), table_m, microscope)
    guesses = _guesses(source, microscope, table_m)
    along_y, along_x = map(float, source.geometry.led_shift_m or (0, 0))
    board = stated = replace(guesses[0], shift_m=(along_y, along_x))
    if loaded.may_change("geometry") or loaded.design.finds_orientation:
        board = images.board(guesses) or stated
    as_stated = _values_of(stated)
    found |= {name: each for name, each in _values_of(board).items() if each != as_stated[name] or name in autos}
    if "defocus_m" in autos:
        found["defocus_m"] = float(f"{images.defocus_m(board):.4g}")
    return found, [_tie(board)] if board.axes != stated.axes else []

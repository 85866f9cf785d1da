"""Holds an LED-array microscope's design against its images, and finds what they show before any fit."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from ptyrecon.data.calibration.bright_field import Board, BrightField
from ptyrecon.data.calibration.saturation import find_saturation
from ptyrecon.data.loading import read_tallies
from ptyrecon.data.positions import negated
from ptyrecon.data.source import ScanSource
from ptyrecon.data.tiles import with_leds
from ptyrecon.design.loading import LoadedDesign
from ptyrecon.design.pins import is_pinned
from ptyrecon.io.formats import reading
from ptyrecon.io.formats.base import LoadedArray
from ptyrecon.messages import InputError, RunWarning, listed
from ptyrecon.physics.microscope import Microscope

BRIGHT_SHARE = 0.4  # of the third brightest image
MAX_BRIGHT_IMAGES = 32
# In the pupil's radius: LEDs within the first must be bright, and those beyond the second dark.
SURELY_BRIGHT, SURELY_DARK = 0.7, 1.5
# In the same unit. If the bright LEDs lie further off, the table's origin is not believed.
MAX_OFF_CENTRE = 0.2
# Images that are not whole numbers have no unit. They are scaled to a bright field of a camera's full well.
NOMINAL_COUNTS = 1e4
MAX_DEFOCUS_ERROR_DEPTHS = 0.5


@dataclass(frozen=True)
class Survey:
    is_bright: np.ndarray  # (frames,)
    sampled: np.ndarray  # some of those frames
    bright: np.ndarray  # (sampled, y, x), their cleaned images
    is_whole: bool  # whether their stored values are whole numbers
    saturation: float | None

    @classmethod
    def of(cls, source: ScanSource) -> "Survey":
        cleaning = source.cleaning
        frames = np.arange(source.frames.num_frames)
        levels = read_tallies(source, frames)[1]
        levels -= levels.min()  # which may be stray light
        if source.exposures is not None:
            levels /= source.exposures[source.input_indices(frames)]
        is_bright = levels >= BRIGHT_SHARE * np.sort(levels)[-3:][0]
        sampled = frames[is_bright][:: math.ceil(is_bright.sum() / MAX_BRIGHT_IMAGES)]
        stored = np.empty((len(sampled), *cleaning.crop), source.frames.dtype)
        bright = np.empty((len(sampled), *cleaning.frame_shape))
        with reading(source.frames.label, "data.frames"):
            for found, block in source.frames.read_blocks(sampled):
                rows = np.searchsorted(sampled, found)
                stored[rows] = cleaning.cropped(block)
                bright[rows] = cleaning.clean(block, cleaning.new_tallies())[0]
        good = None if source.good is None else cleaning.cropped(source.good)
        if good is not None and (is_good := cleaning.blocks(good).all((1, 3))).any():
            # A hole would cover an image's spectrum with its own.
            rows, columns = ndimage.distance_transform_edt(
                ~is_good, return_distances=False, return_indices=True
            )
            bright = bright[:, rows, columns]
        saturation = find_saturation(replace(source, frames=LoadedArray("", stored), good=good))
        is_whole = np.array_equal(stored, np.rint(stored), equal_nan=True)
        return cls(is_bright, sampled, bright, is_whole, saturation)


def _check_table(source: ScanSource, microscope: Microscope, is_bright: np.ndarray) -> None:
    """The bright images must be those of one disc of LEDs, as wide as the aperture."""
    if microscope.is_bright_field(source.positions_m).all():
        return
    places = source.positions_m / microscope.cutoff_per_m
    middle = np.median(places[is_bright], axis=0)
    radii = np.linalg.norm(places - middle, axis=1)
    should_be_bright = is_bright[radii < SURELY_BRIGHT]
    is_far_out = radii[is_bright] > SURELY_DARK
    is_disc = 2 * should_be_bright.sum() >= len(should_be_bright) and is_far_out.mean() < 0.5
    if is_disc and np.linalg.norm(middle) < 1:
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


def _stated_board(source: ScanSource) -> tuple[Board, np.ndarray]:
    """And the (input frames, 2) table that it holds."""
    microscope = source.optics.microscope
    assert microscope
    if source.recorded is None:
        return Board(microscope, ("y", "x")), source.input_leds_m
    along_y, along_x = map(float, source.geometry.led_shift_m or (0, 0))
    board = Board(
        microscope, source.recorded.axes, float(source.geometry.scan_rotation_rad), (along_y, along_x)
    )
    return board, source.recorded.in_metres(("y", "x"), 0, source.optics.pixel_m)


def _guesses(stated: Board, bright_m: np.ndarray) -> list[Board]:
    """The design's board first. A half turn looks the same, so three other ways are left to hold it."""
    first, second = stated.axes
    guesses = []
    for axes in ((first, second), (first, negated(second)), (second, first), (second, negated(first))):
        board = replace(stated, axes=axes)
        off_centre = board.positions_per_m(bright_m).mean(0) / board.microscope.cutoff_per_m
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
        f"The images show that data.position_axes is [{first}, {second}], or its opposite. "
        "The two give opposite phases, so check that matter has a positive one."
    )
    return RunWarning("geometry_tie", message)


def _is_far_from_stated(defocus_m: float | None, loaded: LoadedDesign, microscope: Microscope) -> bool:
    """Further than a fit would go, where the run may correct that."""
    lens = loaded.design.model.probe
    if defocus_m is None or lens.defocus is None or "defocus_m" not in loaded.correctable():
        return False
    return abs(defocus_m - (lens.defocus_m or 0)) > MAX_DEFOCUS_ERROR_DEPTHS * microscope.depth_m


def find_settings(loaded: LoadedDesign, source: ScanSource) -> tuple[dict[str, Any], list[RunWarning]]:
    """By their keys in the summary: what is `auto`, and what the images contradict."""
    microscope = source.optics.microscope
    assert microscope
    survey = Survey.of(source)
    _check_table(source, microscope, survey.is_bright)
    autos = loaded.design.autos()
    neutral = {
        "read_noise": 0.0,
        "gain": 1.0,
        "saturation": None,
        "center": list((source.field or source).cleaning.center),
    }
    found: dict[str, Any] = {name: value for name, value in neutral.items() if name in autos}
    if source.recorded and source.cleaning.gain == 1 and not survey.is_whole and survey.bright.any():
        found["gain"] = float(f"{survey.bright.mean() / NOMINAL_COUNTS:.3g}")
    if (
        survey.saturation
        and not source.cleaning.saturation
        and "saturation" in {*autos, *loaded.correctable()}
    ):
        found["saturation"] = survey.saturation

    stated, table_m = _stated_board(source)
    table_m = table_m[source.input_indices(survey.sampled)]
    images = BrightField(survey.bright, table_m, microscope)
    is_free = source.recorded and "position_axes" in loaded.correctable()
    board, defocus_m = images.board_and_defocus(_guesses(stated, table_m) if is_free else [], stated)
    as_stated = _values_of(stated)
    found |= {
        name: each for name, each in _values_of(board).items() if each != as_stated[name] or name in autos
    }
    if "defocus_m" in autos or _is_far_from_stated(defocus_m, loaded, microscope):
        found["defocus_m"] = float(f"{defocus_m or 0:.4g}")
    return found, [_tie(board)] if board.axes != stated.axes else []


def recalibrated(loaded: LoadedDesign, tile: ScanSource) -> tuple[ScanSource, float | None]:
    """A tile with what its own images show beyond the pilot's, and its defocus if they show that."""
    microscope = tile.optics.microscope
    assert microscope
    survey = Survey.of(tile)
    # Only a pin holds these, since the resolved design of a run, which has no search, must repeat it.
    pins = loaded.design.pin
    if survey.saturation and not tile.cleaning.saturation and not is_pinned("saturation", pins):
        tile = replace(tile, cleaning=replace(tile.cleaning, saturation=survey.saturation))
    if is_pinned("geometry", pins):
        return tile, None
    leds_m = tile.input_leds_m
    images = BrightField(survey.bright, leds_m[tile.input_indices(survey.sampled)], microscope)
    stated = Board(microscope, ("y", "x"))
    board, defocus_m = images.board_and_defocus([stated], stated)
    return with_leds(tile, board.microscope, board.leds_m(leds_m)), defocus_m

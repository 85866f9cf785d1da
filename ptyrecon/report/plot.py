"""Plots, drawn with Pillow: matplotlib would take longer over them than a short run takes to train."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw

from ptyrecon.design.units import format_length
from ptyrecon.report.axis import Axis
from ptyrecon.report.colours import BLANK, Scale
from ptyrecon.report.lettering import (
    SMALL_PX,
    TEXT_PX,
    TITLE_PX,
    width_px,
    write,
    write_centred,
    write_upwards,
)

CURVE_COLOURS = ("#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b")
GRID_COLOUR = "#e4e4e4"
FINENESS = 3  # Pillow's lines are jagged, so they are drawn this much larger and then reduced
SHARP_FROM = 3  # an image's pixels show as squares once they are enlarged so much
LINE_PX = 20  # of text
TICK_PX = 4
BAR_PX = 14  # the colour bar's width
GAP_PX = 8


def scale_bar_m(width_m: float) -> float:
    decade_m = 10.0 ** math.floor(math.log10(width_m / 4))
    return max(digit * decade_m for digit in (1, 2, 5) if digit * decade_m <= 1.001 * width_m / 4)


def _resized(picture: Image.Image, size_px: tuple[int, int]) -> Image.Image:
    picture = picture.convert("RGB")
    for axis, size in enumerate([(size_px[0], picture.height), size_px]):
        is_sharp = size[axis] >= SHARP_FROM * picture.size[axis]
        picture = picture.resize(size, Image.Resampling.NEAREST if is_sharp else Image.Resampling.BICUBIC)
    return picture


@dataclass(frozen=True)
class _Pen:
    """Draws on the enlarged area. Places are x + iy in its pixels, and sizes are in the final pixels."""

    draw: ImageDraw.ImageDraw
    size_px: tuple[int, int]
    x: Axis
    y: Axis

    def places(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        return self.x.shares(x) * self.size_px[0] + 1j * (1 - self.y.shares(y)) * self.size_px[1]

    def line(self, places: np.ndarray, colour: str, width_px: float) -> None:
        """It breaks where a place is NaN."""
        for piece in np.split(places, np.flatnonzero(~np.isfinite(places))):
            points = [(place.real, place.imag) for place in piece[np.isfinite(piece)].tolist()]
            if len(points) > 1:
                self.draw.line(points, colour, round(FINENESS * width_px))

    def disc(self, place: complex, size_px: float, fill: str | None, rim: str | None = None) -> None:
        if np.isfinite(place):
            radius = FINENESS * size_px / 2
            box = (place.real - radius, place.imag - radius, place.real + radius, place.imag + radius)
            self.draw.ellipse(box, fill, rim, round(1.5 * FINENESS))

    def upright(self, x: float, colour: str) -> None:
        self.line(self.x.shares(x) * self.size_px[0] + np.array([0, 1j * self.size_px[1]]), colour, 1)

    def level(self, y: float, colour: str) -> None:
        self.line(1j * (1 - self.y.shares(y)) * self.size_px[1] + np.array([0, self.size_px[0]]), colour, 1)


def _names(scale: Scale, values: np.ndarray) -> list[str]:
    return [f"#{colour.tobytes().hex()}" for colour in scale.colours(values)]


def _side_px(axis: Axis) -> int:
    """What an upright axis needs for its ticks and its label."""
    return max((width_px(text) + GAP_PX for text in axis.ticks().values()), default=0) + LINE_PX * bool(
        axis.label
    )


class Plot:
    def __init__(self, x: Axis, y: Axis, title: str = "", is_to_scale: bool = False) -> None:
        """To scale, a unit is as long on both axes. Otherwise the plot fills its room."""
        self.title = title
        self.x = x
        self.y = y
        self._is_to_scale = is_to_scale
        self._points = [np.empty((2, 0))]  # which the axes must hold
        self._strokes: list[Callable[[_Pen], None]] = []
        self._legend: dict[str, str] = {}
        self._notes: dict[float, str] = {}
        self._backdrop: Image.Image | None = None
        self._bar: tuple[Scale, Axis] | None = None
        self._has_scale_bar = False

    @classmethod
    def of_picture(cls, picture: Image.Image, pixel_m: tuple[float, float], title: str) -> "Plot":
        """With true proportions and a scale bar."""
        x = Axis(limits=(0, picture.width * pixel_m[1]), named_ticks={})
        y = Axis(limits=(0, picture.height * pixel_m[0]), named_ticks={})
        plot = cls(x, y, title, is_to_scale=True)
        plot.fill(picture)
        plot._has_scale_bar = True
        return plot

    def fill(self, picture: Image.Image) -> None:
        """From limit to limit."""
        self._backdrop = picture

    def add_colour_bar(self, scale: Scale, label: str = "") -> None:
        self._bar = scale, Axis(label, scale.limits, scale.is_log).holding(scale.limits)

    def add_curve(
        self, x: ArrayLike, y: ArrayLike, label: str = "", line_px: float = 2, dot_px: float = 0
    ) -> None:
        colour = CURVE_COLOURS[len(self._legend) % len(CURVE_COLOURS)]

        def stroke(pen: _Pen) -> None:
            places = pen.places(x, y)
            if line_px:
                pen.line(places, colour, line_px)
            for place in places if dot_px else ():
                pen.disc(place, dot_px, colour)

        if label:
            self._legend[label] = colour
        self._add(stroke, x, y)

    def add_rings(self, x: np.ndarray, y: np.ndarray) -> None:
        def stroke(pen: _Pen) -> None:
            for place in pen.places(x, y):
                pen.disc(place, 18, None, "red")

        self._add(stroke, x, y)

    def add_dots(self, x: np.ndarray, y: np.ndarray, values: np.ndarray, size_px: float) -> None:
        scale = Scale.spanning(values, "inferno")
        known = np.isfinite(values)

        def stroke(pen: _Pen) -> None:
            for place, colour in zip(pen.places(x, y)[known], _names(scale, values[known]), strict=True):
                pen.disc(place, size_px, colour)

        self.fill(Image.new("RGB", (1, 1), BLANK))
        self.add_colour_bar(scale)
        self._add(stroke, x, y)

    def add_arrows(self, x: np.ndarray, y: np.ndarray, vectors: np.ndarray, gain: float, unit: str) -> None:
        """(arrows, 2) vectors, y first, coloured by their lengths and drawn `gain` times as long."""
        lengths = np.hypot(*vectors.T)
        scale = Scale.spanning(lengths, "viridis")

        def stroke(pen: _Pen) -> None:
            tails = pen.places(x, y)
            tips = pen.places(x + gain * vectors[:, 1], y + gain * vectors[:, 0])
            backs = (tails - tips) * np.minimum(0.5, 5 * FINENESS / (abs(tails - tips) + 1e-9))
            outlines = np.column_stack(
                [tails, tips, tips + backs * (1 + 0.4j), tips + backs * (1 - 0.4j), tips]
            )
            for outline, colour in zip(outlines, _names(scale, lengths), strict=True):
                pen.line(outline, colour, 1)
                pen.disc(outline[0], 1.4, colour)  # all that shows of a short one

        self.fill(Image.new("RGB", (1, 1), "white"))
        self.add_colour_bar(scale, unit)
        self._add(stroke, x, y)

    def add_upright(self, x: float, note: str = "") -> None:
        self._strokes.append(lambda pen: pen.upright(x, "grey"))
        self._notes[x] = note

    def _add(self, stroke: Callable[[_Pen], None], x: ArrayLike, y: ArrayLike) -> None:
        self._strokes.append(stroke)
        self._points.append(np.array([x, y], float))

    def _area(self, size_px: tuple[int, int], x: Axis, y: Axis) -> Image.Image:
        if self._backdrop and not self._strokes:
            return _resized(self._backdrop, size_px)
        fine_px = (FINENESS * size_px[0], FINENESS * size_px[1])
        area = _resized(self._backdrop, fine_px) if self._backdrop else Image.new("RGB", fine_px, "white")
        pen = _Pen(ImageDraw.Draw(area), fine_px, x, y)
        if not self._backdrop:
            for value in x.grid():
                pen.upright(value, GRID_COLOUR)
            for value in y.grid():
                pen.level(value, GRID_COLOUR)
        for stroke in self._strokes:
            stroke(pen)
        return area.reduce(FINENESS)

    def _draw_legend(self, area: Image.Image, shares: np.ndarray) -> None:
        """At the place by the sides with the fewest of the (2, points) shares of the axes."""
        width = 36 + max(width_px(label, SMALL_PX) for label in self._legend)
        height = 6 + 16 * len(self._legend)
        x_px = shares[0] * area.width
        y_px = (1 - shares[1]) * area.height

        def points_under(corner: tuple[int, int]) -> int:
            is_across = abs(x_px - corner[0] - width / 2) < width / 2 + GAP_PX
            return int(np.sum(is_across & (abs(y_px - corner[1] - height / 2) < height / 2 + GAP_PX)))

        tops = (5, area.height - height - 5, (area.height - height) // 2)
        left, top = min(
            ((left, top) for top in tops for left in (area.width - width - 5, 5)), key=points_under
        )
        draw = ImageDraw.Draw(area, "RGBA")
        draw.rectangle((left, top, left + width, top + height), "#ffffffcc", "#cccccc")
        for index, (label, colour) in enumerate(self._legend.items()):
            middle = top + 11 + 16 * index
            draw.line((left + 5, middle, left + 25, middle), colour, 3)
            write(area, (left + 31, middle), label, "lm", SMALL_PX)

    def picture(self, size_px: tuple[int, int]) -> Image.Image:
        points = np.hstack(self._points)
        x = self.x.holding(points[0])
        y = self.y.holding(points[1])
        ticks_px = LINE_PX * bool(x.ticks())
        left = GAP_PX + _side_px(y)
        top = GAP_PX + (LINE_PX + 2) * bool(self.title)
        bar_px = BAR_PX + _side_px(self._bar[1]) if self._bar else ticks_px // 2
        width = max(1, size_px[0] - left - bar_px - 2 * GAP_PX)
        height = max(1, size_px[1] - top - ticks_px - LINE_PX - GAP_PX)
        if self._is_to_scale:
            px_per_unit = min(width / x.span, height / y.span)
            room_px = (width, height)
            width, height = (max(1, round(px_per_unit * axis.span)) for axis in (x, y))
            left += (room_px[0] - width) // 2
            top += (room_px[1] - height) // 2

        area = self._area((width, height), x, y)
        for value, note in self._notes.items():
            write(area, (float(x.shares(value)) * width + 4, height - 4), note, "ld", colour="grey")
        if self._legend:
            self._draw_legend(area, np.array([x.shares(points[0]), y.shares(points[1])]))
        if self._has_scale_bar:
            _draw_scale_bar(area, x.span)

        picture = Image.new("RGB", size_px, "white")
        _paste_framed(picture, area, left, top)
        write_centred(picture, (left + width / 2, top - LINE_PX - 5), self.title, TITLE_PX)
        _draw_level_axis(picture, x, left, top + height, width)
        write_centred(picture, (left + width / 2, top + height + ticks_px + 4), x.label, TEXT_PX)
        _draw_upright_axis(picture, y, left - 1, top, height, side=-1)
        if self._bar:
            scale, axis = self._bar
            assert axis.limits
            values = (np.geomspace if axis.is_log else np.linspace)(*axis.limits[::-1], height)
            bar = scale.picture(values[:, None].repeat(BAR_PX, 1))
            _paste_framed(picture, bar, left + width + GAP_PX, top)
            _draw_upright_axis(picture, axis, left + width + GAP_PX + BAR_PX, top, height, side=1)
        return picture


def _paste_framed(picture: Image.Image, part: Image.Image, left: int, top: int) -> None:
    picture.paste(part, (left, top))
    ImageDraw.Draw(picture).rectangle(
        (left - 1, top - 1, left + part.width, top + part.height), None, "black"
    )


def _draw_level_axis(picture: Image.Image, axis: Axis, left: int, bottom: int, width: int) -> None:
    free_from_px = -math.inf
    for value, text in axis.ticks().items():
        x = left + int(axis.shares(value) * width)
        ImageDraw.Draw(picture).line((x, bottom, x, bottom + TICK_PX), "black")
        if x - width_px(text) / 2 >= free_from_px:
            write(picture, (x, bottom + TICK_PX + 2), text, "ma")
            free_from_px = x + width_px(text) / 2 + GAP_PX


def _draw_upright_axis(picture: Image.Image, axis: Axis, x: int, top: int, height: int, side: int) -> None:
    """`side` is -1 for ticks to the left, and 1 for ticks to the right."""
    taken_px = math.inf
    for value, text in axis.ticks().items():
        y = top + int((1 - axis.shares(value)) * height)
        ImageDraw.Draw(picture).line((x, y, x + side * TICK_PX, y), "black")
        if abs(y - taken_px) >= TEXT_PX:
            write(picture, (x + side * (TICK_PX + 3), y), text, "lm" if side > 0 else "rm")
            taken_px = y
    label_left = x + _side_px(axis) - LINE_PX + 2 if side > 0 else x - _side_px(axis)
    write_upwards(picture, label_left, top + height // 2, axis.label)


def _draw_scale_bar(area: Image.Image, width_m: float) -> None:
    bar_m = scale_bar_m(width_m)
    label = format_length(bar_m)
    bar_px = max(1, round(area.width * bar_m / width_m))
    half_px = max(bar_px, width_px(label)) // 2 + 4
    middle = area.width - half_px - 4
    bottom = area.height - 4
    draw = ImageDraw.Draw(area, "RGBA")
    draw.rectangle((middle - half_px, bottom - 28, middle + half_px, bottom), "#ffffffcc")
    start = middle - bar_px // 2
    draw.rectangle((start, bottom - 24, start + bar_px - 1, bottom - 21), "black")
    write(area, (middle, bottom - 1), label, "md")

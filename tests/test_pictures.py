import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

from ptyrecon.analysis.region import DIRECTIONS, scanned_region
from ptyrecon.report.axis import Axis
from ptyrecon.report.colours import BLANK, PALETTES, Scale
from ptyrecon.report.plot import Plot

SIZE_PX = (400, 300)


def places_of(plot, colour):
    """(pixels, 2), y first."""
    return np.argwhere((np.array(plot.picture(SIZE_PX)) == colour).all(-1))


@pytest.mark.parametrize("palette", PALETTES)
def test_palettes_are_those_that_readers_know(palette):
    shares = np.linspace(0, 1, 100)
    colours = Scale((0, 1), palette).colours(np.append(shares, np.nan))
    assert abs(colours[:-1] - 255 * colormaps[palette](shares)[:, :3]).max() < 20
    assert tuple(colours[-1]) == BLANK


@pytest.mark.parametrize(
    ("axis", "values", "texts"),
    [
        (Axis(), [-0.3, 0.3], ["−0.3", "−0.2", "−0.1", "0", "0.1", "0.2", "0.3"]),
        (Axis(is_whole=True), [1, 2], ["1", "2"]),
        (Axis(is_whole=True), [1], ["1"]),
        (Axis(is_log=True), [0.003, 4], ["0.01", "0.1", "1"]),
        (Axis(is_log=True), [0.009, 0.06], ["0.01", "0.02", "0.05"]),
        (Axis(), [1.0e-12, 1.6e-12], [f"{digits}e−12" for digits in (1, 1.1, 1.2, 1.3, 1.4, 1.5, 1.6)]),
    ],
)
def test_ticks_are_round_numbers(axis, values, texts):
    assert list(axis.holding(values).ticks().values()) == texts


def test_a_scan_is_drawn_to_scale_with_y_downwards():
    plot = Plot(Axis(), Axis(is_reversed=True), is_to_scale=True)
    plot.add_dots(np.array([0, 20]), np.array([0, 10]), np.array([0.0, 1.0]), size_px=8)
    colours = Scale((0, 1), "inferno").colours(np.array([0.0, 1.0]))
    first, second = (np.median(places_of(plot, colour), 0) for colour in colours)
    down_px, right_px = second - first
    assert down_px > 100
    assert right_px == pytest.approx(2 * down_px, abs=4)


def test_the_scale_bar_is_as_long_as_it_says():
    plot = Plot.of_picture(Image.new("RGB", (100, 50), "red"), (2e-8, 1e-8), "")
    height_px, width_px = np.ptp(places_of(plot, (255, 0, 0)), axis=0) + 1
    assert height_px == width_px
    black = places_of(plot, (0, 0, 0))
    rows_px = np.bincount(black[:, 0]) - 2  # without the frame
    assert np.sum(abs(rows_px - width_px / 5) <= 1) >= 3  # 200 nm of 1 µm


@pytest.mark.parametrize("values", [[], [0], [3, 3], [np.nan, 1, np.inf, 2], [1e-38, 1e38], [1, 1 + 1e-15]])
@pytest.mark.parametrize("is_log", [False, True])
def test_any_values_can_be_drawn(values, is_log):
    values = np.array(values, float)
    places = np.arange(len(values))
    plot = Plot(Axis("x"), Axis("$x$ <b>", is_log=is_log), "a long title " * 20)
    plot.add_curve(places, values, "curve", dot_px=4)
    plot.add_dots(places, values, values, size_px=4)
    assert plot.picture(SIZE_PX).size == SIZE_PX


@pytest.mark.parametrize("count", [1, 2, 30])
def test_the_scanned_region_is_within_the_bound_in_every_direction(count):
    positions_px = np.random.default_rng(count).integers(-5, 60, (count, 2)).astype(float)
    centre = positions_px.mean(0)
    y, x = np.indices((50, 64)) - centre[:, None, None]
    expected = np.ones(y.shape, bool)
    for angle in np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False):
        bound = ((positions_px - centre) @ [np.cos(angle), np.sin(angle)]).max()
        expected &= y * np.cos(angle) + x * np.sin(angle) <= bound + 1.1
    np.testing.assert_array_equal(scanned_region(positions_px, y.shape, 1, 1.1), expected)

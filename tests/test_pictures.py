import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from ptyrecon.analysis.region import DIRECTIONS, scanned_region
from ptyrecon.report.panels import draw_dots, draw_history
from ptyrecon.report.plots import figure_of, save_png, show_image
from ptyrecon.report.tiles import image_tile, plot_tile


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


def places_of(colour, draw):
    """(pixels, 2), y first."""
    png = io.BytesIO()
    with figure_of(400, 300) as figure:
        draw(figure.add_axes((0.05, 0.05, 0.75, 0.9)))
        save_png(figure, png)
    return np.argwhere((np.array(Image.open(png).convert("RGB")) == colour).all(-1))


def scan_at(positions_m):
    return SimpleNamespace(used=slice(None), positions_m=positions_m, pixel_m=(1, 1), is_fourier=False)


def test_a_scan_is_drawn_to_scale_with_y_downwards():
    result = scan_at(np.array([[0, 0], [10, 20]]))

    def draw(axes):
        draw_dots(axes, result, np.array([0.0, 1.0]))
        axes.child_axes[0].remove()

    first, second = (np.median(places_of(colour, draw), 0) for colour in ((0, 0, 4), (252, 255, 164)))
    down_px, right_px = second - first
    assert down_px > 100
    assert right_px == pytest.approx(2 * down_px, abs=4)


def test_the_scale_bar_is_as_long_as_it_says_and_shows_on_black():
    def showing(colour):
        return lambda axes: show_image(axes, np.full((50, 100, 3), colour, np.uint8), (2e-8, 1e-8))

    height_px, width_px = np.ptp(places_of((255, 0, 0), showing((255, 0, 0))), axis=0) + 1
    assert height_px == pytest.approx(width_px, abs=1)
    rows_px = np.bincount(places_of((0, 0, 0), showing((255, 0, 0)))[:, 0])
    assert np.sum(abs(rows_px - width_px / 5) <= 3) >= 3  # 200 nm of 1 µm
    black = [len(places_of((0, 0, 0), showing(colour))) for colour in ((0, 0, 0), (255, 0, 0))]
    assert black[0] - black[1] < height_px * width_px - 800  # the rest is its plate


@pytest.mark.parametrize("values", [[0], [3, 3], [np.nan, 1, np.inf, 2], [1e-38, 1e38], [1, 1 + 1e-15]])
def test_any_values_can_be_drawn(values):
    history = [{"epoch": epoch, "engine": "ml", "loss": value} for epoch, value in enumerate(values, 1)]
    result = scan_at(np.zeros((len(values), 2)))
    tiles = (
        plot_tile("history", draw_history, SimpleNamespace(history=history, is_of_sketch=False)),
        plot_tile("dots", draw_dots, result, np.array(values, float)),
        image_tile(np.array([values], float), "image", (values[-1], values[-1])),
    )
    assert all("data:image/png" in tile for tile in tiles)

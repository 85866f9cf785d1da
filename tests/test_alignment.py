"""The alignment of a series, on exact projections."""

from functools import partial

import numpy as np
import pytest
from scans import PIXEL_M
from scipy import ndimage
from specimens import ABSORPTION, misses_px, particle, places_px, texture

from ptyrecon.analysis.projection import referenced
from ptyrecon.analysis.series.alignment import resampled
from ptyrecon.analysis.series.outliers import find_outliers
from ptyrecon.analysis.series.stitching import Mosaic, align_tiles
from ptyrecon.analysis.series.tomography import align_projections
from ptyrecon.io.projection import Projection
from ptyrecon.io.series_summary import ScanEntry

ANGLES_DEG = np.arange(0, 180, 20)
SHIFTS_PX = np.random.default_rng(1).normal(0, 2, (len(ANGLES_DEG), 2))


def seen(phase_rad, corner=(52, 52), side=56, unrecorded_px=(0, 0), seed=0):
    """A square of the truth, with noise and with the ramp and the scale that a fit leaves open."""
    random = np.random.default_rng(seed)
    part = phase_rad[corner[0] : corner[0] + side, corner[1] : corner[1] + side]
    ramp = np.tensordot(random.normal(0, 0.01, 2), np.indices(part.shape), 1) + random.normal()
    raw = Projection(
        phase_rad=part + ramp + random.normal(0, 0.003, part.shape),
        amplitude=np.exp(ABSORPTION * part) * random.uniform(0.8, 1.2),
        scanned=np.ones(part.shape, bool),
        empty=np.zeros(part.shape, bool),
        reference="none",
        pixel_m=(PIXEL_M, PIXEL_M),
        origin_m=tuple(np.add(corner, unrecorded_px) * PIXEL_M),
    )
    return referenced(raw, "auto", sign=-1)


def loaders(projections):
    return [partial(projections.__getitem__, index) for index in range(len(projections))]


def pillar(angle_deg, shift_px):
    """The particle inside a rod that leaves the field at the top and the bottom."""
    x = places_px()[1] - shift_px[1] - 2 * np.cos(np.radians(angle_deg))
    rod = ndimage.gaussian_filter(np.sqrt(np.clip(15**2 - x**2, 0, None)), 1)
    return particle(angle_deg, shift_px, peak_rad=1.5) - rod / 10


def rotated(specimen, angles_deg=ANGLES_DEG):
    views = zip(angles_deg, SHIFTS_PX, strict=True)
    return loaders([seen(specimen(*view), seed=seed) for seed, view in enumerate(views)])


@pytest.mark.parametrize("specimen", [particle, pillar])
def test_projections_are_aligned_about_the_middle_column(specimen):
    scans = rotated(specimen)
    alignment = align_projections(scans, ANGLES_DEG)
    assert (alignment.figures["method"], alignment.warnings, alignment.doubts) == ("mass", [], {})
    assert abs(misses_px(alignment.shifts_px, SHIFTS_PX, ANGLES_DEG)).max() < 0.1
    for load, shift_px in zip(scans, alignment.shifts_px, strict=True):
        mass = resampled(load(), alignment.grid, shift_px).phase_rad.sum(0)
        assert mass @ np.arange(len(mass)) / mass.sum() == pytest.approx((len(mass) - 1) / 2, abs=0.15)


def test_a_specimen_without_empty_flanks_is_not_called_aligned():
    scans = rotated(lambda _, shift_px: ndimage.shift(texture(), shift_px))
    alignment = align_projections(scans, ANGLES_DEG)
    assert [warning.code for warning in alignment.warnings] == ["alignment_unsure"]
    np.testing.assert_allclose(alignment.shifts_px, SHIFTS_PX - SHIFTS_PX[0], atol=0.1)


def test_angles_in_the_wrong_order_are_noticed():
    def two_balls(angle_deg, shift_px):
        across_px = np.array([10, 6 * np.cos(np.radians(angle_deg))])
        return sum(particle(0, shift_px + side * across_px) for side in (-1, 1))

    scans = rotated(two_balls)
    assert not align_projections(scans, ANGLES_DEG).warnings
    shuffled = align_projections(scans, np.random.default_rng(0).permutation(ANGLES_DEG))
    assert "Check the angles" in shuffled.warnings[0].message


def test_tiles_with_unknown_offsets_make_one_object():
    truth = texture()
    corners = [(10 + 40 * row, 10 + 40 * column) for row in range(3) for column in range(3)]
    offsets_px = np.random.default_rng(2).uniform(-15, 15, (9, 2)) * (np.arange(9) > 0)[:, None]
    tiles = [seen(truth, corners[index], 60, offsets_px[index], seed=index) for index in range(9)]
    alignment = align_tiles(loaders(tiles))
    np.testing.assert_allclose(alignment.shifts_px, offsets_px, atol=0.05)
    whole = Mosaic(loaders(tiles), alignment).blended()
    assert whole.scanned.shape == (140, 140)
    expected = seen(truth, (10, 10), 140)
    found = referenced(whole, "none", sign=-1)
    assert (found.phase_rad - expected.phase_rad).std() < 0.006
    assert abs(found.amplitude - expected.amplitude).max() < 0.005


def test_a_tile_that_matches_none_is_named():
    tiles = [seen(texture(), (10, 10)), seen(texture(), (10, 45)), seen(texture(seed=1), (45, 10))]
    assert list(align_tiles(loaders(tiles)).doubts) == [2]


def test_a_sudden_change_is_an_outlier_and_a_slow_one_is_not():
    counts = np.geomspace(1e6, 3e5, 30)
    counts[11] /= 2
    entries = [ScanEntry(str(index), counts_per_frame=each) for index, each in enumerate(counts)]
    assert list(find_outliers(entries, "tomography")) == ["11"]

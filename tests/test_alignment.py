"""The alignment of a series, on exact projections."""

from functools import partial

import numpy as np
import pytest
import torch
from running import slow
from scans import PIXEL_M
from scipy import ndimage
from specimens import ABSORPTION, misses_px, particle, places_px, texture

from ptyrecon.analysis.projection import referenced
from ptyrecon.analysis.series.outliers import find_outliers
from ptyrecon.analysis.series.stitching import Mosaic, align_tiles
from ptyrecon.analysis.series.tomography import align_projections
from ptyrecon.io.projection import Projection
from ptyrecon.io.series_summary import ScanEntry

ANGLES_DEG = np.arange(0, 180, 20)
SHIFTS_PX = np.random.default_rng(1).normal(0, 2, (36, 2))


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


def rotated(specimen, angles_deg=ANGLES_DEG, **field):
    views = zip(angles_deg, SHIFTS_PX, strict=False)
    return loaders([seen(specimen(*view), seed=seed, **field) for seed, view in enumerate(views)])


def aligned(scans, angles_deg=ANGLES_DEG):
    return align_projections(scans, angles_deg, torch.device("cpu"))


@pytest.mark.parametrize("specimen", [particle, pillar])
def test_projections_are_aligned_about_the_middle_column(specimen):
    scans = rotated(specimen)
    alignment = aligned(scans)
    assert (alignment.figures["method"], alignment.warnings, alignment.doubts) == ("mass", [], {})
    assert abs(misses_px(alignment.shifts_px, SHIFTS_PX[: len(scans)], ANGLES_DEG)).max() < 0.1
    assert np.isfinite(alignment.radii_px).all()
    for index, load in enumerate(scans):
        mass = alignment.placed(load(), index).phase_rad.sum(0)
        assert mass @ np.arange(len(mass)) / mass.sum() == pytest.approx((len(mass) - 1) / 2, abs=0.15)


def in_frame_of(tilt_deg, shifts_px):
    cos, sin = np.cos(np.radians(tilt_deg)), np.sin(np.radians(tilt_deg))
    return shifts_px @ [[cos, sin], [-sin, cos]]


@pytest.mark.parametrize(
    ("tilt_deg", "angles_deg"),
    [(-2.0, np.arange(18) * 10), slow(4.0, np.arange(18) * 20 - 90), slow(1.0, np.arange(20) ** 1.75)],
)
def test_the_tilt_of_the_axis_is_found(tilt_deg, angles_deg):
    alignment = aligned(rotated(partial(particle, tilt_deg=tilt_deg), angles_deg), angles_deg)
    assert np.degrees(alignment.tilt_rad) == pytest.approx(tilt_deg, abs=0.1)
    ours, true = (in_frame_of(tilt_deg, each[: len(angles_deg)]) for each in (alignment.shifts_px, SHIFTS_PX))
    assert misses_px(ours, true, angles_deg).std() < 0.01
    assert not (alignment.warnings or alignment.doubts)


def grains_in_a_wide_rod(angle_deg, shift_px):
    """It leaves the field on all sides."""
    y, x = places_px() - np.reshape(shift_px, (2, 1, 1))
    turn = np.radians(angle_deg)
    chords = np.sqrt(np.clip(26**2 - x**2, 0, None))
    for at_y, at_x, at_z in np.random.default_rng(3).uniform(-1, 1, (40, 3)) * [22, 16, 16]:
        across = x - at_x * np.cos(turn) - at_z * np.sin(turn)
        chords += np.sqrt(np.clip(3**2 - (y - at_y) ** 2 - across**2, 0, None))
    return -0.1 * ndimage.gaussian_filter(chords, 1)


def test_a_specimen_without_empty_flanks_is_aligned_against_its_volume():
    angles_deg = np.arange(24) * 7.5
    alignment = aligned(rotated(grains_in_a_wide_rod, angles_deg, corner=(62, 60), side=36), angles_deg)
    assert np.isinf(alignment.radii_px).all()
    assert misses_px(alignment.shifts_px, SHIFTS_PX[:24], angles_deg).std() < 0.15
    assert not alignment.warnings


def test_without_empty_flanks_or_a_volume_the_scans_are_only_matched():
    scans = rotated(lambda _, shift_px: ndimage.shift(texture(), shift_px), ANGLES_DEG[:5])
    alignment = aligned(scans, ANGLES_DEG[:5])
    assert [warning.code for warning in alignment.warnings] == ["alignment_unsure"]
    assert abs(misses_px(alignment.shifts_px, SHIFTS_PX[:5], ANGLES_DEG[:5])).max() < 0.1


@pytest.mark.slow
def test_a_scan_of_another_specimen_is_named_and_does_not_misplace_the_others():
    angles_deg = np.arange(18) * 10
    scans = rotated(particle, angles_deg)
    scans[5] = loaders([seen(particle() * (1 + 0.7 * texture()))])[0]
    alignment = aligned(scans, angles_deg)
    assert list(alignment.doubts) == [5]
    others = np.arange(18) != 5
    assert misses_px(alignment.shifts_px[others], SHIFTS_PX[:18][others], angles_deg[others]).std() < 0.1


def test_angles_in_the_wrong_order_are_noticed():
    def two_balls(angle_deg, shift_px):
        across_px = np.array([10, 6 * np.cos(np.radians(angle_deg))])
        return sum(particle(0, shift_px + side * across_px) for side in (-1, 1))

    scans = rotated(two_balls)
    assert not aligned(scans).warnings
    shuffled = aligned(scans, np.random.default_rng(0).permutation(ANGLES_DEG))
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

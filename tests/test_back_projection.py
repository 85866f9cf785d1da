"""From exact projections to a volume, and that volume's resolution."""

import numpy as np
import pytest
from specimens import particle, particle_voxels, volume_error

from ptyrecon.analysis.resolution import shell_correlation
from ptyrecon.analysis.series import back_projection
from ptyrecon.analysis.series.back_projection import BackProjector

TRUTH = particle_voxels(40)


def back_projected(angles_deg, width=41, radius_px=20.0, unscanned=None):
    left = 80 - width // 2
    images = np.array([particle(angle_deg)[62:98, left : left + width] for angle_deg in angles_deg])
    scanned = np.ones(images.shape, bool)
    if unscanned:
        images[unscanned], scanned[unscanned] = 0, False
    return BackProjector(np.array(angles_deg, float), width).slab(images, scanned, np.full(36, radius_px))


@pytest.mark.parametrize(
    ("angles_deg", "width", "most"),
    [
        (np.arange(30) * 6, 41, 0.025),
        (np.arange(31) * 360 / 31 - 200, 40, 0.025),  # half of them look from behind
        (np.arange(30) * 111.25, 41, 0.025),
        ([*range(0, 90, 4), *range(90, 180, 15), 0, 0, 180], 41, 0.04),
        (np.arange(-60, 61, 5), 41, 0.2),
    ],
)
def test_any_angles_give_the_density(angles_deg, width, most):
    error, mass = volume_error(back_projected(angles_deg, width), TRUTH)
    assert error < most
    assert mass == pytest.approx(1, abs=0.01)


def test_a_wide_scans_interpolation_is_nearly_as_good(monkeypatch):
    monkeypatch.setattr(back_projection, "MAX_CUBIC_WIDTH_PX", 0)
    assert volume_error(back_projected(np.arange(30) * 6), TRUTH)[0] < 0.025


def test_what_a_scan_missed_is_not_taken_for_empty():
    voxels = back_projected(np.arange(30) * 6, unscanned=np.s_[3::7, 12:24, 10:25])
    assert volume_error(voxels, TRUTH)[0] < 0.06


def test_a_specimen_that_leaves_the_scans_gets_no_bright_rim():
    cut = back_projected(np.arange(30) * 6, width=19, radius_px=np.inf)[18]
    places_px = np.arange(19) - 9
    error = (cut - TRUTH[20, 11:30, 11:30])[np.hypot(places_px[:, None], places_px) < 8.5]
    assert error.std() < 0.1 * abs(TRUTH).max()


@pytest.mark.parametrize("limit", [0.15, 0.3])
def test_the_resolution_is_where_the_halves_stop_sharing_a_signal(limit):
    random = np.random.default_rng(0)
    shape = (48, 60, 60)
    cycles = np.sqrt(sum(each**2 for each in np.ix_(*map(np.fft.fftfreq, shape))))
    signal = np.fft.ifftn(np.fft.fftn(random.normal(size=shape)) * (cycles < limit)).real
    first, second = signal + random.normal(size=(2, *shape))
    resolution_m = shell_correlation(first, second, (2e-8,) * 3).resolution_m
    assert resolution_m == pytest.approx(2e-8 / (2 * limit), rel=0.12)

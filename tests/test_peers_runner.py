"""The logic behind the comparison with other programs in benchmarks/peers. It needs none of them."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest

PIXEL_M = 1e-8
SIDE_PX = 64


@pytest.fixture(scope="module")
def peers():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(Path(__file__).parents[1] / "benchmarks"), *sys.path])
        importlib.import_module("peers.phase_error")
        importlib.import_module("peers.race")
    return sys.modules["peers"]


def columns_rad(shift_px=(0, 0)):
    """Atoms whose phase wraps twice."""
    y, x = np.indices((SIDE_PX, SIDE_PX)) + np.reshape(shift_px, (2, 1, 1))
    return 14 * np.exp(3 * (np.cos(2 * np.pi * y / 19) + np.cos(2 * np.pi * x / 23) - 2))


def nrmse(peers, phase_rad):
    corners_m = PIXEL_M * np.array([[10, 10], [54, 54]])
    truth = peers.phase_error.Truth(columns_rad(), PIXEL_M, np.zeros(2), corners_m)
    return truth.nrmse(np.exp(0.5j * np.stack([phase_rad, phase_rad])), PIXEL_M, np.zeros(2))


def test_a_shift_an_offset_and_a_steep_ramp_cost_nothing(peers):
    y, x = np.indices((SIDE_PX, SIDE_PX))
    assert nrmse(peers, columns_rad((2.4, -1.3)) + 2 + 0.9 * y - 0.4 * x) < 0.005


def test_noise_counts_in_full(peers):
    noise_rad = np.random.default_rng(0).normal(0, 0.2, (SIDE_PX, SIDE_PX))
    expected = 0.2 / columns_rad()[14:51, 14:51].std()
    assert nrmse(peers, columns_rad() + noise_rad) == pytest.approx(expected, rel=0.05)


def test_a_diverged_result_reaches_no_error(peers):
    assert nrmse(peers, np.full((SIDE_PX, SIDE_PX), np.nan)) == np.inf


def test_a_program_is_stopped_at_the_first_epoch_that_reaches_the_error(peers):
    errors = iter([0.3, 0.07, 0.05])
    approach = peers.race.Approach.follow(errors, 0.08)
    assert (approach.epochs, approach.is_reached, list(errors)) == (2, True, [0.05])
    assert not peers.race.Approach.follow([0.3, 0.09], 0.08).is_reached


def test_a_ratio_is_only_claimed_if_each_timed_run_reached_the_error(peers):
    timing = peers.race.Timing
    ours, theirs, short = timing(1, 4, 0.05), timing(10, 12, 0.07), timing(10, 12, 0.09)
    fair = peers.race.ratios([(theirs, ours), (timing(40, 48, 0.07), timing(2, 8, 0.05))], 0.08)
    assert fair == "its time over ptyrecon's: training 15.0 (10.0 to 20.0), whole command 4.5 (3.0 to 6.0)"
    assert "NOT REACHED" in peers.race.ratios([(theirs, ours), (short, ours)], 0.08)
    assert peers.race.ratios([(theirs, short)], 0.08).startswith("no ratio")

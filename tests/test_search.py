"""The judge, the detector's noise, and the trials."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from running import train
from scans import make_scan
from scipy import ndimage

from ptyrecon.analysis.gain import gain_of
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.calibration.noise_level import NoiseLevel, measure_noise
from ptyrecon.data.held_out import HeldOutPixels
from ptyrecon.data.screening.screen import load_alone
from ptyrecon.design.loading import Overrides, load_design
from ptyrecon.plan.inputs import open_inputs
from ptyrecon.selection.patches import telling_frames
from ptyrecon.selection.trials import run_trial


def soft_scan(**changes):
    return make_scan((32, 32), (9, 9), **{"counts": 1e5, "is_edge_soft": True} | changes)


def inputs_of(*assignments):
    return open_inputs(load_design("scan", Overrides(assignments=assignments)))


def test_the_standard_error_is_the_scatter_of_the_gain():
    random = np.random.default_rng(0)
    gains = []
    for _ in range(400):
        shared = random.gamma(4, size=(2, 50))
        gains.append(gain_of((0.9 * shared + random.gamma(1, size=(2, 50))).tolist(), (shared + 1).tolist()))
    assert np.mean([gain.value for gain in gains]) == pytest.approx(0.08, abs=0.005)
    assert np.mean([gain.error for gain in gains]) == pytest.approx(
        np.std([gain.value for gain in gains]), rel=0.1
    )


def test_no_unknown_sees_a_spared_pixel():
    soft_scan().write()
    inputs = inputs_of("train_conf.refine=[object, probe, positions, flux]", "train_conf.stages.0.epochs=4")
    scan = load_alone(inputs.source)
    is_fitted = HeldOutPixels(81, (32, 32), 1, 0, torch.device("cpu")).is_fitted(torch.arange(81)) > 0
    first = run_trial(inputs, scan, NoiseLevel(), StopRequest())
    scan.counts.frames = torch.where(is_fitted, scan.counts.frames.long(), 777).to(scan.counts.frames.dtype)
    second = run_trial(inputs, scan, NoiseLevel(), StopRequest())
    np.testing.assert_array_equal(first.fitted.result().transmission, second.fitted.result().transmission)
    np.testing.assert_array_equal(first.fitted.result().positions_m, second.fitted.result().positions_m)
    assert gain_of(first.losses, second.losses).value > 0.9


@pytest.mark.parametrize(
    ("counts", "gain", "spill"),
    # At the highest dose no pixel is dim, and only white noise can be measured.
    [*product([300, 1e4, 1e6], [1, 0.02, 37.5], [0]), *product([300, 1e4], [10], [0.15])],
)
def test_the_noise_is_found_from_the_frames(counts, gain, spill):
    scan = make_scan((48, 48), (12, 12), counts=counts, is_edge_soft=True)
    spread = np.array([spill, 1 - 2 * spill, spill])
    frames = gain * ndimage.convolve(scan.frames.astype(float), np.outer(spread, spread)[None], mode="wrap")
    noise = measure_noise(frames, scan.positions_m, np.ones((48, 48), bool))
    assert noise.gain == pytest.approx(gain * (spread @ spread) ** 2, rel=0.3 if counts > 1e5 else 0.2)
    assert noise.correlation == pytest.approx(spread[1:] @ spread[:-1] / (spread @ spread), abs=0.13)


def test_gain_auto_brings_chi2_to_one_and_is_resolved():
    scan = soft_scan()
    scan.frames = (12.5 * scan.frames).astype("f4")
    scan.write()
    summary = train("--epochs=10", "--set=data.gain=auto").summary
    assert summary["calibration"]["gain"] == pytest.approx(12.5, rel=0.15)
    assert summary["final"]["chi2"] == pytest.approx(1, abs=0.25)
    resolved = yaml.safe_load(Path("run/resolved.hpar.yaml").read_text())
    assert resolved["data"]["gain"] == summary["calibration"]["gain"]


def test_trials_go_where_the_specimen_is():
    scan = make_scan((24, 24), (20, 20), counts=1e4)
    is_in_corner = (scan.positions_m < np.quantile(scan.positions_m, 0.35, axis=0)).all(1)
    empty = np.random.default_rng(0).poisson(scan.frames.mean(0), scan.frames.shape)
    scan.frames = np.where(is_in_corner[:, None, None], scan.frames, empty).astype("u4")
    scan.write()
    assert is_in_corner[telling_frames(inputs_of().source, 40)].mean() > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stretch", "blamed"), [((1.03, 1.03), "A wrong distance would"), ((1.03, 0.98), "The motors")]
)
def test_a_scale_in_doubt_is_blamed_on_what_could_explain_it(stretch, blamed):
    # Under a soft-edged pupil so small a scan hardly tells its scale.
    (scan := make_scan((24, 24), (12, 12), counts=1e5)).positions_m *= stretch
    scan.write()
    refined = "--set=train_conf.refine=[object, probe, positions]"
    summary = train("--epochs=20", "--set=batch_size=4", refined).summary
    assert any(blamed in warning["message"] for warning in summary["warnings"])

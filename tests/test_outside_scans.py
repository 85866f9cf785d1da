"""Scans that other programs measured or simulated, judged by an independent scorer."""

import numpy as np
import pytest
from running import codes, outside_scores, plan_of, train

from ptyrecon.data.screening.screen import load_alone

pytestmark = pytest.mark.slow


def scores(shared, truth):
    return outside_scores(shared, shared / "data" / truth)


@pytest.mark.parametrize(
    ("case", "clean_error"),
    [
        ("beamstop", 0.024),
        ("burst-frames", 0.023),
        ("cxi-dark", 0.022),
        ("de-mrc-scale", 0.04),
        ("dm4-energy", 0.04),
        ("fold-slice-matlab", 0.04),
        ("gain-seam", 0.047),
        ("ptyd-electron", 0.04),
        ("ptyd-frame-weights", 0.022),
    ],
)
def test_files_of_other_writers_and_with_faults(shared, case, clean_error):
    train(design=shared / f"data/faults/{case}/case")
    assert scores(shared, f"faults/{case}/truth.h5")["phase_nrmse"] <= 1.3 * clean_error


@pytest.mark.parametrize("case", ["blo-extra", "emd-hyperspy", "ptyd-near", "tiff-lzw"])
def test_files_of_other_writers_are_read(shared, case):
    source = plan_of(str(shared / f"data/faults/{case}/case")).source
    assert (
        source.frames.read_frames(np.arange(120)).shape == (120, *source.frames.frame_shape) == (120, 32, 32)
    )
    assert (source.optics.near_distance_m is not None) == (case == "ptyd-near")


@pytest.mark.parametrize("name", ["siemens", "p25", "virus", "virus-faint", "chip", "pto"])
def test_nothing_is_masked_in_sound_scans(shared, name):
    assert load_alone(plan_of(str(shared / "data" / name)).source).warnings == ()


def test_measured_siemens_star(shared):
    assert train("--epochs=8", design=shared / "data/siemens").summary["final"]["misfit"] <= 0.0092
    assert scores(shared, "siemens.reference.h5")["phase_nrmse"] <= 0.4


def test_low_dose_virus(shared):
    losses = [entry["val_loss"] for entry in train(design=shared / "data/virus").summary["history"]]
    assert losses[-1] == min(losses) < 0.99 * losses[0]


@pytest.mark.parametrize(
    ("name", "epochs", "measure", "limit"), [("chip", 10, "phase", 0.06), ("pto", 8, "unwrapped", 0.15)]
)
def test_simulated_scans(shared, name, epochs, measure, limit):
    run = train(f"--epochs={epochs}", f"--set=truth.file={name}.truth.h5", design=shared / "data" / name)
    error = scores(shared, f"{name}.truth.h5")[f"{measure}_nrmse"]
    assert error <= limit
    assert run.summary["final"]["nrmse"] == pytest.approx(error, abs=0.01)
    assert codes(run.summary) == []

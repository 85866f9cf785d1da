"""Scans that other programs measured or simulated, judged by an independent scorer."""

import subprocess
import sys

import pytest
from running import codes, train

pytestmark = pytest.mark.slow


def scores(shared, truth):
    words = subprocess.check_output(
        [sys.executable, shared / "tools/score.py", "run/recon.h5", shared / "data" / truth]
    ).split()
    return {name.decode(): float(value) for name, value in zip(words[::2], words[1::2], strict=True)}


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

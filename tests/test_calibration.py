"""What the frames show before any fit is put right under default settings, and only that."""

from pathlib import Path

import numpy as np
import pytest
import yaml
from running import codes, train
from scans import make_scan

FLAGS = ("--set=search=auto", "--set=truth.file=scan.truth.h5", "--epochs=8")
CURES = {"stored_as", "gain", "dark", "saturation"}
OFFSETS = np.kron([[96.0, 103], [100, 107]], np.ones((24, 24)))


def read_out(counts):
    return (10 * counts + np.random.default_rng(1).normal(0, 3, counts.shape)).astype("f4")


STORED = {
    "counts": (lambda counts: counts, {}),
    "amplitudes": (lambda counts: np.sqrt(counts).astype("f4"), {"stored_as": "amplitude"}),
    "saturated": (lambda counts: counts.clip(max=400), {"saturation": 400}),
    "read noise": (read_out, {"gain": pytest.approx(10, rel=0.05)}),
    "pedestal": (
        lambda counts: read_out(counts) + OFFSETS.astype("f4"),
        {"gain": pytest.approx(10, rel=0.05), "dark": pytest.approx(OFFSETS[::24, ::24], abs=1)},
    ),
}


def scan_stored_as(kind):
    scan = make_scan((48, 48), (10, 10), counts=1e5, is_edge_soft=True)
    scan.frames = STORED[kind][0](scan.frames)
    scan.write()


@pytest.mark.slow
@pytest.mark.parametrize("kind", STORED)
def test_the_detector_s_values_become_counts(kind):
    scan_stored_as("counts")
    clean = train(*FLAGS, "--set=search=false", folder="clean").summary["final"]["nrmse"]
    scan_stored_as(kind)
    summary = train(*FLAGS).summary
    found = {name: value for name, value in summary.get("calibration", {}).items() if name in CURES}
    assert found.keys() == STORED[kind][1].keys()
    for name, value in found.items():
        assert STORED[kind][1][name] == (np.array(value) if name == "dark" else value)
    assert summary["verdict"] == "sound" and summary["final"]["nrmse"] < 1.5 * clean
    resolved = yaml.safe_load(Path("run/resolved.hpar.yaml").read_text())["data"]
    assert {name: resolved[name] for name in found} == found


@pytest.mark.parametrize(
    ("kind", "pin", "code"),
    [("amplitudes", "stored_as", "like_amplitudes"), ("pedestal", "dark", "pedestal")],
)
def test_a_pinned_key_is_kept_and_warned_of(kind, pin, code):
    scan_stored_as(kind)
    summary = train(*FLAGS, "--epochs=2", f"--set=pin=[data.{pin}]").summary
    assert code in codes(summary) and pin not in summary.get("calibration", {})

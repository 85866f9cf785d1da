"""The projected phase and amplitude: absolute where there is empty space, and on wide scans too."""

import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from running import Outcome, assert_same_run, codes, outside_scores, ranks, slow, statuses, train
from scans import PIXEL_M, make_scan
from scipy import ndimage
from specimens import (
    ABSORPTION,
    least_error,
    particle,
    places_px,
    texture,
    truth_on,
    write_design,
    write_scan,
)

import ptyrecon
from ptyrecon.analysis.diagnostics.of_projection import diagnose_unwrapping
from ptyrecon.analysis.empty_space import find_empty_space
from ptyrecon.analysis.projection import project
from ptyrecon.io.result import Reconstruction

FIELD = np.s_[50:110, 50:110]


def on_grid(truth, run):
    attributes = run.attributes
    return truth_on(truth, run.arrays["scanned"].shape, attributes["pixel_m"], attributes["origin_m"])


def fitted(phase_rad):
    """A result with this phase, lit all over."""
    return Reconstruction(
        transmission=1.1 * np.exp((ABSORPTION + 1j) * phase_rad)[None],
        phase_rad=np.angle(np.exp(1j * phase_rad))[None],
        is_unwrapped=False,
        probe=np.ones((1, 4, 4), complex),
        positions_m=(np.indices(np.subtract(phase_rad.shape, 4)).reshape(2, -1).T + 2) * PIXEL_M,
        pixel_m=(PIXEL_M, PIXEL_M),
        origin_m=(0, 0),
    )


def test_a_particle_that_wraps_gets_absolute_values_and_the_reference_can_be_changed():
    truth = particle(peak_rad=5)
    write_scan("scan.h5", truth, rows=14)
    write_design(train_conf={"epochs": 40})
    run = train()
    scanned = run.arrays["scanned"]
    expected = on_grid(truth, run)
    assert run.summary["reference"]["kind"] == "found"
    assert "may be an even film" in run.summary["reference"]["note"]
    assert least_error(run.arrays["projected_phase"], expected, scanned) < 0.02
    vacuum = scanned & ndimage.binary_erosion(expected > -1e-4, iterations=2)
    assert abs(run.arrays["projected_phase"][vacuum]).mean() < 0.03
    assert run.arrays["projected_amplitude"][vacuum].mean() == pytest.approx(1, abs=0.01)
    darkest = run.arrays["projected_amplitude"][expected < -4].mean()
    assert darkest == pytest.approx(np.exp(ABSORPTION * expected[expected < -4]).mean(), abs=0.01)

    stated = train("--resume", "--set=empty_space=[[[0, 1], [0, 0.1]], [[0, 1], [0.9, 1]]]")
    assert stated.summary["reference"]["kind"] == "stated"
    assert stated.summary["history"] == run.summary["history"]
    assert least_error(stated.arrays["projected_phase"], expected, scanned) < 0.02

    relative = train("--resume", "--set=empty_space=none")
    assert relative.summary["reference"] == {"kind": "none"}
    assert relative.arrays["projected_phase"][scanned].mean() == pytest.approx(0, abs=1e-4)
    assert "there is no empty space" in Path("run/train.log").read_text()


def test_a_steep_ramp_and_many_turns_are_undone():
    truth = particle(peak_rad=9)[FIELD]
    y, x = np.indices(truth.shape)
    result = fitted(truth)
    result.phase_rad[:] = np.angle(np.exp(1j * (truth + 0.9 * y - 0.4 * x + 2)))
    projection = project(result)
    scanned = projection.scanned
    np.testing.assert_allclose(projection.phase_rad[scanned], truth[scanned], atol=0.005)
    np.testing.assert_allclose(projection.amplitude[scanned], np.exp(ABSORPTION * truth[scanned]), atol=0.002)
    assert not list(diagnose_unwrapping(projection))


def test_a_phase_that_is_too_steep_to_unwrap_is_doubted():
    projection = project(fitted(particle(peak_rad=30)[FIELD]))
    assert [warning.code for warning in diagnose_unwrapping(projection)] == ["unwrapping_unsure"]


@pytest.mark.parametrize(
    ("phase_rad", "has_empty_space"),
    [
        (particle(), True),
        (particle(peak_rad=0.3), True),
        (texture() * (places_px()[1] > -10), True),
        (texture(), False),
        (texture(1) - particle(), False),
        (-np.square(places_px()).sum(0) / 900, False),
    ],
)
def test_empty_space_is_found_only_where_there_is_some(phase_rad, has_empty_space):
    truth = phase_rad[FIELD]
    noise = np.random.default_rng(0).normal(0, 0.005, (2, *truth.shape))
    tilted = truth + noise[0] + 0.02 * np.arange(truth.shape[1])
    amplitude = np.exp(ABSORPTION * truth) + noise[1]
    empty = find_empty_space(tilted, amplitude, np.ones(truth.shape, bool), sign_of_matter=-1)
    assert empty.any() == has_empty_space
    assert abs(truth[empty]).max(initial=0) < 0.02


@slow
def test_noisy_ice_is_no_empty_space(shared):
    result = ptyrecon.reconstruct(ptyrecon.load_design(shared / "data/virus-faint.hpar.yaml"), folder="run")
    assert result.summary["reference"]["kind"] == "none"


def test_a_result_of_the_first_release_gets_its_projection_when_opened():
    stored = next((Path(__file__).parent / "release_1").rglob("recon.h5"))
    shutil.copy(stored, "recon.h5")
    result = ptyrecon.open_result("recon.h5")
    assert result.projected_phase.shape == result.scanned.shape == result.phase.shape[1:]
    assert result.projected_phase[result.scanned].std() > 0
    assert Path("recon.h5").read_bytes() == stored.read_bytes()


@pytest.mark.fine_nudge
def test_the_long_range_step_is_the_same_on_two_ranks():
    make_scan(scan_shape=(3, 40), is_edge_soft=True).write()
    flags = ("--device=cpu", "--set=precision=float64", "--set=batch_size=7", "--epochs=3")
    with ranks(2, *flags) as processes:
        alone = train(*flags, folder="alone")
        assert statuses(processes) == [0, 0]
    assert_same_run(Outcome.of("run"), alone)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ptyrecon.engines.gradient.LONG_RANGE_AT", ())
        without = train(*flags, folder="without")
    assert abs(without.arrays["phase"] - alone.arrays["phase"]).max() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--seed=2", "--object-seed=3", "--photons=1e5"), ("--probe=kb",)])
def test_an_outside_particle_of_eight_radians(shared, flags):
    subprocess.run([sys.executable, shared / "tools/make_beamline.py", "scan", "--object=sphere", *flags])
    run = train("--set=search=auto")
    with h5py.File("scan.truth.h5") as file:
        scale = PIXEL_M / file.attrs["pixel_m"]
        grid = (run.arrays["scanned"].shape, PIXEL_M * np.ones(2), scale * run.attributes["origin_m"])
        truth = truth_on(file["phase"][0], *grid)
    scanned = run.arrays["scanned"]
    assert least_error(run.arrays["projected_phase"], truth, scanned) < 0.02
    vacuum = scanned & ndimage.binary_erosion(truth > -1e-4, iterations=2)
    assert np.sqrt(np.mean(run.arrays["projected_phase"][vacuum] ** 2)) < 0.03
    assert run.arrays["projected_amplitude"][vacuum].mean() == pytest.approx(1, abs=0.01)
    assert "unwrapping_unsure" not in codes(run.summary)


@pytest.mark.parametrize("step_px", [slow(6), slow(12)])
def test_a_wide_scan_is_as_right_as_a_narrow_one(shared, step_px):
    errors = []
    for side in (32, 174):
        subprocess.run(
            [sys.executable, shared / "tools/make_wide.py", "scan", *map(str, (side, 32, step_px))]
        )
        train("--overwrite")
        errors.append(outside_scores(shared, "scan.truth.h5")["phase_nrmse"])
    assert max(errors) < 1.3 * min(errors)

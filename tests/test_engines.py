"""What dm, ml and the regularisers reach, and that no engine depends on ranks or on being stopped."""

import math
from itertools import count, product
from unittest import mock

import h5py
import numpy as np
import pytest
from running import (
    Outcome,
    all_output,
    assert_same_run,
    codes,
    invoke,
    ranks,
    refusal,
    slow,
    statuses,
    summary_of,
    train,
)
from scans import PIXEL_M, make_scan

from ptyrecon.cluster.signals import StopRequest
from ptyrecon.engines import line_search
from ptyrecon.engines.preconditioners import coarse_phase

SCORED = "--set=truth.file=scan.truth.h5"
MOVING = "refine: [object, probe, positions, flux]"
FLUX = np.random.default_rng(0).normal(1, 0.05, 64)
EVERYTHING = (
    "--device=cpu",
    "--set=precision=float64",
    "--set=batch_size=4",
    "--set=data.validation_fraction=0.1",
    "--set=model.probe.modes=2",
    "--set=train_conf.refine=[object, probe, positions, flux, background, beam_shift]",
    "--set=train_conf.regularize={tv: true, smooth: true}",
    "--set=train_conf.stages=[{epochs: 5}, {engine: dm, epochs: 2}, {engine: ml, epochs: 3}, "
    "{engine: neural, epochs: 3, network: {width: 4, depth: 1}}, {epochs: 1}]",
)


def stages(text):
    return f"--set=train_conf.stages={text}"


@pytest.fixture
def askew_scan():
    """Its scale is wrong enough for the affine map to move."""
    scan = make_scan(flux=FLUX, background=3)
    scan.positions_m *= 1.03
    scan.write()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["complex", "potential"])
def test_ml_improves_on_dm(kind, device):
    make_scan(scan_shape=(10, 10)).write()
    chain = stages("[{engine: dm, epochs: 25}, {engine: ml, epochs: 25}]")
    summary = train(SCORED, chain, f"--set=model.object.kind={kind}", f"--device={device}").summary
    first, after_dm, after_ml = (summary["history"][index] for index in (0, 24, -1))
    assert after_ml["nrmse"] < 0.04 and after_ml["nrmse"] < after_dm["nrmse"] < 0.2
    assert all(after_dm[key] < first[key] / 2 for key in ("photon_error", "exit_error"))
    assert first["fourier_error"] == pytest.approx(first["misfit"], rel=1e-3)
    assert after_ml["photon_error"] < after_dm["photon_error"]
    assert summary["warnings"] == []


@pytest.mark.parametrize("noise", [slow("amplitude"), "poisson", slow("gaussian")])
def test_ml_fits_slices_and_modes_from_nothing(noise):
    make_scan(scan_shape=(10, 10)).write()
    model = "--set=model={object: {slices: 2, thickness: 0.2 um}, probe: {modes: 2}}"
    assert (
        train(SCORED, model, stages(f"[{{engine: ml, epochs: 40, noise: {noise}}}]")).summary["final"][
            "nrmse"
        ]
        < 0.15
    )


@pytest.mark.slow
def test_three_ranks_equal_one(askew_scan):
    with ranks(3, *EVERYTHING) as processes:
        assert statuses(processes) == [0] * 3, all_output()
    alone = train(*EVERYTHING, folder="alone")
    assert_same_run(Outcome.of("run"), alone, 1e-7)
    assert alone.summary["refinement"]["scan_scale"] < 0.995


@pytest.mark.slow
def test_stopped_again_and_again_equals_unbroken(askew_scan):
    stopped_in = set()
    for attempt in count():
        # Each attempt is stopped a little later, once its frames are read.
        asked = count(-8 - attempt % 9)
        with (
            mock.patch.object(StopRequest, "__bool__", lambda _, asked=asked: next(asked) > 0),
        ):
            status = invoke("train", "--design=scan", "--base-path=run", "--resume", *EVERYTHING).exit_code
        if status == 0:
            break
        assert status == 75 and attempt < 60
        stopped_in.add(summary_of("run")["epochs_done"])
    assert stopped_in & {5, 6} and stopped_in & {7, 8, 9} and stopped_in & {10, 11, 12}
    assert_same_run(Outcome.of("run"), train(*EVERYTHING, folder="unbroken"), 1e-12)


@pytest.mark.parametrize("engine", ["gradient", "ml"])
def test_a_resumed_stage_may_refine_more(engine, askew_scan):
    before = train(stages(f"[{{engine: {engine}, epochs: 4}}]")).summary
    after = train(stages(f"[{{engine: {engine}, epochs: 14, {MOVING}}}]"), "--resume")
    assert after.summary["history"][:4] == before["history"]
    assert after.summary["final"]["misfit"] < before["final"]["misfit"] / 2
    assert np.corrcoef(after.arrays["flux"], FLUX)[0, 1] > 0.9


@pytest.mark.parametrize(
    ("iterations", "is_noisy", "is_at_truth"),
    [(60, False, True), *(slow(300, *flags) for flags in product((False, True), repeat=2))],
)
def test_ml_iterations_never_rise(iterations, is_noisy, is_at_truth):
    scan = make_scan((16, 16), (5, 5), is_noisy=is_noisy)
    scan.write()
    flags = [stages(f"[{{engine: ml, epochs: {iterations}, regularize: {{smooth: true, tv: true}}}}]")]
    if is_at_truth:
        with h5py.File("truth.h5", "w") as file:
            file.update(object=np.exp(1j * scan.phase[None]), phase=scan.phase[None])
            file.update(probe=scan.probe, positions=scan.positions_m)
            file["object"].attrs.update(pixel_m=[PIXEL_M] * 2, origin_m=[0.0, 0.0])
            file.attrs["format_version"] = 1
        flags += ["--set=model={start_from: truth.h5, probe: {defocus: null}}"]
    run = train(*flags)
    losses = np.array([entry["loss"] for entry in run.summary["history"]])
    assert len(losses) == iterations and (np.diff(losses) <= 0).all() and losses[-1] < losses[0]
    assert all(np.isfinite(array).all() for array in run.arrays.values())
    assert "step_shortened" not in codes(run.summary)


@pytest.mark.parametrize(
    "objective",
    [
        lambda x: 1 - x,
        lambda x: 1 - x - x * x,
        lambda x: 1 - x + 1e4 * x**4,
        lambda x: 1 - x if x < 0.03 else math.nan,
    ],
)
def test_the_line_search_descends_on_straight_concave_steep_and_broken_ground(objective):
    assert objective(line_search.search(1, -1, 0.5, objective, objective)) < 1


@pytest.mark.parametrize("objective", [lambda x: 1 + x, lambda x: math.nan, lambda x: math.inf])
def test_the_line_search_stays_where_nothing_is_lower(objective):
    assert line_search.search(1, -1, 0.5, objective, objective) == 0


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["gradient", "dm", "ml", "neural"])
def test_a_thousandfold_step_recovers_or_diverges_finitely(engine, askew_scan):
    stage = f"[{{engine: {engine}, epochs: 8, lr: {{object: 1000, probe: 1000}}, {MOVING}}}]"
    status = invoke("train", "--design=scan", "--base-path=run", "--device=cpu", stages(stage)).exit_code
    run = Outcome.of("run")
    assert (status, run.summary["status"]) in ((0, "completed"), (3, "diverged"))
    assert all(np.isfinite(array).all() for array in (*run.arrays.values(), run.summary["final"]["misfit"]))
    assert "step_shortened" in {warning["code"] for warning in run.summary["warnings"]}


def test_dm_refuses_slices_and_waves_that_do_not_fit():
    make_scan().write()
    command = ("train", "--design=scan", "--set=train_conf.engine=dm")
    assert "one slice" in refusal(*command, "--set=model.object={slices: 2, thickness: 1 um}")
    with mock.patch("ptyrecon.run.preparation.read_share", side_effect=AssertionError):
        message = refusal(*command, "--set=model.probe.modes=8", "--set=memory_budget=2 MB")
    assert "exit waves take 2.36 MB" in message and "more ranks" in message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("engine", "name"), [("gradient", "tv"), ("gradient", "smooth"), ("ml", "tv"), ("ml", "smooth")]
)
def test_true_helps_at_a_low_dose(engine, name):
    make_scan(scan_shape=(10, 10), counts=700).write()
    plain, smoothed = (
        train(
            SCORED, stages(f"[{{engine: {engine}, epochs: 12, regularize: {{{name}: {flag}}}}}]"), folder=flag
        )
        for flag in ("false", "true")
    )
    assert smoothed.summary["final"]["nrmse"] < 0.98 * plain.summary["final"]["nrmse"]


@pytest.mark.slow
def test_a_weight_means_the_same_at_any_dose_and_scan_size():
    errors = []
    for counts, side in ((1e6, 10), (1e9, 10), (1e6, 15)):
        make_scan(scan_shape=(side, side), counts=counts).write()
        run = train(SCORED, stages("[{epochs: 8, regularize: {smooth: 0.1}}]"), "--overwrite")
        errors.append(run.summary["final"]["nrmse"])
    assert errors[0] > 0.08
    assert errors[1:] == pytest.approx([errors[0]] * 2, rel=0.2)


def test_dm_follows_its_regularisers():
    make_scan(counts=1e4).write()
    plain, smooth = (
        train(stages(f"[{{engine: dm, epochs: 6, regularize: {{smooth: {weight}}}}}]"), "--overwrite")
        for weight in (0, 1)
    )
    assert np.diff(smooth.arrays["phase"]).std() < 0.7 * np.diff(plain.arrays["phase"]).std()


def test_depth_makes_slices_alike():
    make_scan().write()
    model = "--set=model.object={slices: 2, thickness: 4 um}"
    free, tied = (
        train(model, stages(f"[{{epochs: 6, regularize: {{depth: {weight}}}}}]"), "--overwrite")
        for weight in (0, 1)
    )
    assert np.diff(tied.arrays["phase"], axis=0).std() < np.diff(free.arrays["phase"], axis=0).std() / 3


@pytest.mark.slow
def test_the_boost_brings_coarse_phase_sooner(monkeypatch):
    flags = ("--epochs=2", "--set=simulate={scan_shape: 14, counts_per_frame: 1e4}", "--overwrite")
    boosted = train(*flags, design="demo").summary["final"]["nrmse"]
    monkeypatch.setattr(coarse_phase, "MAX_BOOST", 1)
    assert boosted < 0.95 * train(*flags, design="demo").summary["final"]["nrmse"]

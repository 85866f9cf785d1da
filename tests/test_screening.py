"""Bad frames and bad regions are found, cost no more than themselves, and real signal stays."""

from functools import cache

import numpy as np
import pytest
from running import (
    Outcome,
    all_output,
    assert_same_run,
    codes,
    plan_of,
    problem_of,
    ranks,
    slow,
    statuses,
    train,
)
from scans import PIXEL_M, expected_counts, make_scan

from ptyrecon.data.screening.screen import load_alone

SCORED = ("--set=truth.file=scan.truth.h5", "--epochs=8")
Y, X = np.indices((32, 32)) - 16
RANDOM = np.random.default_rng


def plain_scan(**changes):
    return make_scan((32, 32), (11, 11), **changes)


@cache
def clean_error():
    plain_scan().write()
    return train(*SCORED, folder="clean").summary["final"]["nrmse"]


def screened(scan, *assignments):
    """The scan as the fit gets it, its centred mask, and its warnings by code."""
    scan.write()
    found = load_alone(plan_of("scan", *assignments).source)
    return found, np.fft.fftshift(found.good.numpy()), {each.code: each.message for each in found.warnings}


def with_burst(scan):
    scan.frames[[40, 41]] = RANDOM(0).poisson(47e6 / 32**2, (2, 32, 32))


def with_lost_rows(scan):
    scan.frames[7, 14:] = 2**32 - 1


def with_blank_quadrant(scan):
    scan.frames[7, 16:, 16:] = 0


def with_beamstop(scan):
    scan.frames[:, np.hypot(Y, X) < 3.5] = 0


def with_seams(scan):
    scan.frames[:, 14] *= 2
    scan.frames[:, :, 19] *= 2


def with_stray(scan):
    scan.write()
    scan.positions_m[7] += 900 * PIXEL_M


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spoil", "code", "named"),
    [
        (with_burst, "burst_frames", ": 40, 41."),
        (with_lost_rows, "frames_masked", ": 7."),
        (with_blank_quadrant, "frames_masked", ": 7."),
        (with_beamstop, "shadowed_pixels", "37 detector pixels"),
        (with_seams, "seam_pixels", "row 14 and column 19, so 63 pixels"),
        (with_stray, "stray_positions", ": 7."),
    ],
)
def test_a_fault_is_named_and_costs_little(spoil, code, named):
    limit = 1.3 * clean_error()
    spoil(scan := plain_scan())
    scan.write()
    run = train(*SCORED, draw=spoil is with_stray)
    assert codes(run.summary) == [code]
    assert named in run.summary["warnings"][0]["message"]
    assert run.summary["final"]["nrmse"] < limit
    assert run.summary["history"][-1]["frames"] == run.arrays.get("used", np.ones(121)).sum()
    assert (~run.arrays["mask"]).sum() == {with_beamstop: 37, with_seams: 63}.get(spoil, 0)
    assert max(run.arrays["object"].shape) < 80


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["gradient", "dm", "ml", "neural"])
@pytest.mark.parametrize("kernel", ["compiled", "plain"])
def test_what_a_frame_holds_under_its_own_mask_never_matters(engine, kernel, monkeypatch):
    monkeypatch.setenv("PTYRECON_KERNEL", kernel)
    scan = make_scan(background=1)
    is_bad = RANDOM(0).random(scan.frames.shape) < 0.05
    np.save("masks.npy", is_bad)
    refined = "object, probe" if engine == "dm" else "object, probe, positions, flux, background"
    flags = (
        "--set=data.mask=masks.npy",
        f"--set=train_conf={{engine: {engine}, refine: [{refined}]}}",
        "--epochs=3",
    )
    scan.write()
    expected = train(*flags, folder="expected")
    scan.frames[is_bad] = 10**6
    scan.write()
    assert_same_run(train(*flags), expected, 0)
    np.testing.assert_array_equal(expected.arrays["lost_pixels"], is_bad.sum((1, 2)))
    assert expected.summary["final"]["misfit"] < 0.05


def test_a_scan_without_such_frames_has_no_masks_by_frame():
    scan = make_scan()
    scan.frames[:, 3] = 2**32 - 1
    scan.write()
    problem = problem_of()[1]
    assert problem.batch(problem.experiment.own_frames).is_recorded is None


def test_ranks_that_stream_agree_with_one_and_resume():
    scan = plain_scan()
    for spoil in (with_beamstop, with_burst, with_blank_quadrant, with_stray):
        spoil(scan)
    scan.frames[90, :20] = 2**32 - 1
    scan.frames[8, 16:, 16:] = 0
    scan.frames[70, 2, 3] = 300_000
    scan.write()
    flags = (
        "--device=cpu",
        "--set=precision=float64",
        "--set=batch_size=5",
        "--set=data.validation_fraction=0.1",
    )
    train(*flags, "--epochs=1", "--set=train_conf.decay_epochs=2")
    with ranks(
        2, *flags, "--resume", "--set=train_conf.decay_epochs=2", "--set=memory_budget=1.65 MB"
    ) as processes:
        assert statuses(processes) == [0, 0], all_output()
    assert "streamed from disk" in all_output()
    alone = train(*flags, "--set=train_conf.decay_epochs=2", folder="alone")
    assert_same_run(Outcome.of("run"), alone)
    assert np.flatnonzero(alone.arrays["lost_pixels"]).tolist() == [8, 70, 90]
    assert np.flatnonzero(~alone.arrays["used"]).tolist() == [7, 40, 41]


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4"])
def test_lost_packets_of_any_type(dtype):
    scan = plain_scan(counts=2e4)
    scan.frames = scan.frames.clip(max=255).astype(dtype)
    scan.frames[7, 15:17] = 0
    scan.frames[9, 3:20, 3:20] = {"u1": scan.frames[9, 3:20, 3:20], "i4": -1, "f4": np.nan}[dtype]
    found, good, _ = screened(scan)
    assert good.all()
    assert (found.lost_px[7], found.lost_px[9], found.lost_px.astype(bool).sum()) == (
        (64, 0, 1) if dtype == "u1" else (64, 17 * 17, 2)
    )


def test_a_module_that_is_often_lost():
    scan = plain_scan()
    scan.frames[::6, 16:] = 0
    found, good, _ = screened(scan)
    assert good.all()
    assert np.flatnonzero(found.lost_px).tolist() == list(range(0, 121, 6))


@pytest.mark.parametrize("cleaning", ["{}", "{skip: [2, 3], crop: 28, bin: 2}"])
def test_lost_pixels_are_named_beside_masks_by_frame(cleaning):
    scan = plain_scan()
    is_bad = np.zeros(scan.frames.shape, bool)
    is_bad[::5, 3:9, 11] = True
    np.save("masks.npy", is_bad)
    with_lost_rows(scan)
    warnings = screened(scan, "data.mask=masks.npy", f"data={cleaning}")[2]
    assert warnings["frames_masked"].endswith(": 7.")


def test_a_stray_does_not_move_the_region():
    def chosen(scan):
        scan.write()
        return (
            plan_of("scan", "data.region=[[0.5, 1], [0.5, 1]]").source.input_indices(np.arange(20)).tolist()
        )

    expected = chosen(scan := plain_scan())
    with_stray(scan)
    assert chosen(scan) == expected


def test_runs_that_left_out_other_frames_are_not_comparable():
    with_burst(scan := plain_scan())
    scan.write()
    with_bursts = train("--set=data.find_bad_pixels=false", folder="other").summary["data_id"]
    assert train().summary["data_id"] != with_bursts


@pytest.mark.parametrize("counts", [1e4, 1e6, slow(1e9)])
def test_a_beamstop_with_an_arm_and_stray_counts(counts):
    scan = plain_scan(counts=counts)
    is_shadowed = (np.hypot(Y, X - 1) < 4.5) | ((abs(X) <= 1) & (Y > 0))
    scan.frames[:, is_shadowed] = 0
    scan.frames[5, 16, 17] = 1
    _, good, _ = screened(scan)
    assert good[~is_shadowed].all()
    assert not good[is_shadowed & (np.hypot(Y, X) < 9)].any()


@pytest.mark.parametrize(("gain", "width"), [(0.5, 1), (1.4, 1), (3, 2), (2, 4)])
def test_seams_of_any_gain_are_named_as_recorded(gain, width):
    scan = make_scan((48, 48))
    scan.frames[:, 20 : 20 + width] = scan.frames[:, 20 : 20 + width] * gain
    scan.frames = np.fft.ifftshift(scan.frames, (1, 2))
    _, good, warnings = screened(scan, "data={zero_frequency: corner, crop: 40}")
    assert (~good).sum() == 40 * width
    assert ", ".join(map(str, range(44, 44 + width))) + ", so" in warnings["seam_pixels"]


def reshot(scan, transmission=None, probe=None):
    transmission = np.exp(1j * scan.phase) if transmission is None else transmission
    probe = scan.probe if probe is None else probe
    mean = expected_counts(transmission[None], probe, scan.positions_m, (PIXEL_M,) * 2, 0)
    scan.frames = RANDOM(1).poisson(mean)
    return scan


def shaped(scan, pupil):
    return np.fft.ifft2(np.fft.fft2(scan.probe) * np.fft.ifftshift(pupil))


def window_in_an_opaque_foil(scan):
    distances_px = np.hypot(*(np.indices(scan.phase.shape) - 48))
    return reshot(scan, np.exp(1j * scan.phase) * np.where(distances_px < 5, 1, 0.1))


def dense_particle_in_vacuum(scan):
    is_inside = np.hypot(*(np.indices(scan.phase.shape) - 48)) < 4
    return reshot(scan, np.exp(6j * is_inside * RANDOM(0).random(scan.phase.shape)))


def zone_plate(scan):
    return reshot(scan, probe=shaped(scan, np.hypot(Y, X) > 4))


def slits_on_straight_lines(scan):
    lines = np.sign(np.sin(np.arange(len(scan.phase))[:, None] * 0.9)) * np.ones_like(scan.phase)
    return reshot(scan, np.exp(0.4j * lines + 0.2j * scan.phase), shaped(scan, (abs(Y) < 4) & (abs(X) < 6)))


def pinhole_that_fills_its_window(scan):
    pinhole = (np.hypot(Y, X) < 15)[None]
    return reshot(scan, probe=pinhole * np.linalg.norm(scan.probe) / np.sqrt(pinhole.sum()))


def blazed_grating_over_part_of_the_scan(scan):
    rows, columns = np.indices(scan.phase.shape)
    return reshot(scan, np.exp(1j * scan.phase + 1.5j * columns * (rows < 38)))


def knife_edge(scan):
    return reshot(scan, np.exp(1j * scan.phase) * (np.indices(scan.phase.shape)[1] > 37))


def flickering_beam(scan):
    scan.frames = RANDOM(0).poisson(scan.frames * RANDOM(1).lognormal(0, 0.3, (121, 1, 1)))
    return scan


@pytest.mark.parametrize("counts", [3e2, 1e5, 1e8])
@pytest.mark.parametrize(
    "real",
    [
        window_in_an_opaque_foil,
        dense_particle_in_vacuum,
        zone_plate,
        slits_on_straight_lines,
        pinhole_that_fills_its_window,
        blazed_grating_over_part_of_the_scan,
        knife_edge,
        flickering_beam,
    ],
)
def test_real_signal_is_never_masked(real, counts):
    found, good, warnings = screened(real(plain_scan(counts=counts)))
    assert (good.all(), found.lost_px.any(), warnings.keys() - {"empty_frames"}) == (True, False, set())


def test_a_peak_that_follows_the_specimen_is_not_hot():
    scan = plain_scan()
    transmission = np.exp((1j - 0.5) * scan.phase)
    unfocused = scan.probe + 0.5 * np.linalg.norm(scan.probe) / 32
    _, good, warnings = screened(reshot(scan, transmission, unfocused))
    assert scan.frames[:, 16, 16].mean() > 20 * scan.frames[:, 16, 17].mean()
    assert (good.all(), warnings) == (True, {})
    scan = reshot(plain_scan(), transmission)
    scan.frames[:, 16, 16] += RANDOM(0).poisson(1e5, 121)
    scan.frames[:, 19, 13] *= 10
    assert np.argwhere(~screened(scan)[1]).tolist() == [[16, 16], [19, 13]]

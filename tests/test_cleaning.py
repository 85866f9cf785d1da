import h5py
import numpy as np
import pytest
import torch
from running import Outcome, all_output, assert_same_run, problem_of, ranks, refusal, statuses, train
from scans import PIXEL_M, make_scan

from ptyrecon.data.counts import Streamed

SCORED = "--set=truth.file=scan.truth.h5"


def cleaned(*assignments):
    """The frames as the engines get them, centred and masked."""
    scan = problem_of(*assignments)[1].scan
    return np.fft.fftshift(scan.counts.frames.numpy() * scan.good.numpy(), (1, 2)), scan


def dirtied(scan):
    scan.frames[:, 10:12], scan.frames[:, :, 23] = 2**32 - 1, 0
    scan.frames[:, 3, 4] += 5000
    scan.frames[:, 28, 5] = 40_000
    scan.frames[:, 17, 14] = 0
    scan.frames[7], scan.frames[50] = 0, 2**32 - 1
    scan.frames[7, 3, 4] = 5000
    return scan


def test_a_dirty_scan_is_nearly_as_good_and_says_what_was_done():
    make_scan((32, 32), (11, 11)).write()
    clean = train(SCORED, "--epochs=8", folder="clean").summary
    assert clean["warnings"] == []
    dirtied(make_scan((32, 32), (11, 11))).write()
    run = train(SCORED, "--epochs=8")
    assert run.summary["final"]["nrmse"] < 1.2 * clean["final"]["nrmse"]
    assert {warning["code"] for warning in run.summary["warnings"]} == {
        "pixels_masked",
        "hot_pixels",
        "dead_pixels",
        "empty_frames",
    }
    numbers = [
        run.summary["cleaning"][key] for key in ("marked_pixels", "hot_pixels", "dead_pixels", "empty_frames")
    ]
    assert numbers == [62, 2, 32 + 1, 2]
    assert np.flatnonzero(~run.arrays["used"]).tolist() == [7, 50]
    assert (len(run.arrays["positions"]), run.summary["history"][0]["frames"]) == (121, 119)


@pytest.mark.slow
def test_ranks_that_stream_clean_and_find_the_geometry_equal_one_that_does_not():
    scan = dirtied(make_scan((32, 32), (11, 11)))
    scan.frames = np.roll(scan.frames, (2, -3), (1, 2))
    scan.write()
    data = "--set=data={center: auto, position_axes: auto, crop: 28, dark: 1, validation_fraction: 0.1}"
    flags = ("--device=cpu", "--set=precision=float64", "--set=batch_size=5", data)
    with ranks(2, *flags, "--set=memory_budget=1.3 MB") as processes:
        assert statuses(processes) == [0, 0], all_output()
    assert "streamed from disk" in all_output()
    alone = train(*flags, folder="alone")
    assert_same_run(Outcome.of("run"), alone)
    assert alone.summary["calibration"] == {"center": [18, 13], "position_axes": ["y", "x"]}


def test_a_dark_above_the_signal_does_not_wrap_around():
    scan = make_scan(counts=1e5)
    dark = np.random.default_rng(0).integers(90, 110, (24, 24))
    clean, scan.frames = scan.frames, (scan.frames + dark).astype("u2")
    scan.write()
    np.save("dark.npy", np.stack([dark + 2, dark + 4]).astype("u2"))
    frames, _ = cleaned("data.dark=dark.npy")
    assert frames.dtype == np.uint16
    np.testing.assert_array_equal(frames, clean.clip(min=3) - 3)


def test_gain_turns_a_camera_s_units_into_counts():
    scan = make_scan()
    clean, scan.frames = scan.frames, scan.frames * 12.5 + 100
    scan.write()
    np.testing.assert_allclose(cleaned("data={dark: 100, gain: 12.5}")[0], clean, atol=1e-6)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_binning_adds_without_overflow_and_the_mask_follows(dtype):
    scan = make_scan((36, 36))
    scan.frames = np.random.default_rng(0).integers(200, 250, scan.frames.shape).astype(dtype)
    scan.write()
    np.save("mask.npy", np.arange(36 * 36).reshape(36, 36) == 10 * 36 + 20)
    frames, _ = cleaned("data={crop: [24, 30], bin: 3, center: [17, 19], mask: mask.npy}")
    expected = scan.frames[:, 4:28, 3:33].reshape(-1, 8, 3, 10, 3).sum((2, 4), dtype=float)
    expected[:, 2, 5] = 0
    np.testing.assert_array_equal(frames, expected)
    assert frames.dtype.kind == dtype[0]


def test_crop_and_bin_keep_the_geometry_right():
    make_scan((96, 96), (10, 10)).write()
    run = train(SCORED, "--epochs=8", "--set=data={crop: 80, bin: 2}")
    assert run.attributes["pixel_m"] == pytest.approx([1.2 * PIXEL_M] * 2, rel=1e-9, abs=0)
    assert run.arrays["probe"].shape[1:] == (40, 40)
    assert run.summary["final"]["nrmse"] < 0.2


@pytest.mark.parametrize("shape", [(33, 33), (32, 48)])
def test_the_centre_is_found_despite_a_gap_through_the_beam(shape):
    scan = make_scan(shape)
    scan.frames = np.pad(scan.frames, ((0, 0), (9, 2), (1, 14))).astype("i4")
    center = [9 + shape[0] // 2, 1 + shape[1] // 2]
    scan.frames[:, center[0] + 2 : center[0] + 6] = -1
    scan.write()
    assert train("--set=data.center=auto", "--epochs=0").summary["calibration"] == {"center": center}


def test_a_region_and_a_stride_keep_a_row_for_every_frame():
    scan = make_scan(scan_shape=(12, 12), jitter_px=0, step_px=2)
    scan.write()
    raster = "--set=data={positions: null, scan_shape: 12, region: [[0, 0.6], [0.3, 1]], stride: 2}"
    run = train(
        raster,
        "--set=geometry.scan_step=20 nm",
        "--set=train_conf.refine=[object, probe, flux]",
        SCORED,
        draw=True,
    )
    expected = np.zeros((12, 12), bool)
    expected[0:7:2, 4::2] = True
    np.testing.assert_array_equal(run.arrays["used"], expected.ravel())
    np.testing.assert_allclose(run.arrays["positions"], scan.positions_m - scan.positions_m[0], atol=1e-15)
    assert (run.summary["num_frames"], len(run.arrays["flux"])) == (16, 144)


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("data.crop=25", "larger than the frames"),
        ("data.bin=8", "of 4 to 8192 pixels a side"),
        ("data.center=[30, 3]", "outside the frames"),
        ("data.center=3", "expected auto, or the beam's pixel"),
        ("data.dark=positions", "but a frame is (24, 24)"),
        ("data.dark=1e9", "has no counts"),
        ("data.region=[[0.5, 0.2], [0, 1]]", "leaves 0 of 64 frames"),
        ("memory_budget=10 kB", "the model takes"),
        ("data.raw={shape: [1, 4, 4], dtype: object}", "such as uint16"),
    ],
)
def test_cleaning_that_cannot_be_done_is_refused(assignment, cause):
    make_scan().write()
    message = refusal("train", "--design=scan", "--set", assignment)
    assert cause in message and "scan.hpar.yaml" in message


def test_streaming_reads_the_next_batch_ahead():
    with h5py.File("frames.h5", "w") as file:
        file["frames"] = frames = np.arange(6 * 16).reshape(6, 4, 4)
        stream, batches = Streamed(file["frames"], torch.device("cpu")), [np.array([0, 3]), np.array([1, 5])]
        stream.expect(batches)
        np.testing.assert_array_equal(stream.select(torch.tensor([0, 3])), frames[[0, 3]])
        stream._fetcher.shutdown()
    np.testing.assert_array_equal(stream.select(torch.tensor([1, 5])), frames[[1, 5]])  # with the file closed

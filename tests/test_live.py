"""Runs that follow a real writer process, against an ordinary run on the finished scan."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path

import detector
import h5py
import numpy as np
import pytest
import yaml
from detector import IN_FILE, IN_FOLDER, recording
from running import (
    Outcome,
    all_output,
    codes,
    invoke,
    outside_scores,
    ranks,
    refusal,
    sets,
    slow,
    statuses,
    summary_of,
    train,
    wait_until,
)
from scans import PIXEL_M, make_scan

import ptyrecon
from ptyrecon.live.mosaic import Mosaic

SIDE = 12
FRAMES = SIDE**2
HALF = FRAMES // 2
DESIGN = {"train_conf": {"epochs": 20}, "truth": {"file": "scan.truth.h5"}, "live_timeout": "2 min"}
SOON = "--set=live_timeout=1.5 s"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    make_scan(scan_shape=(SIDE, SIDE), counts=1e5, is_edge_soft=True).write(folder, **DESIGN)
    return folder, train(design=folder / "scan", folder=folder / "run").summary


@pytest.fixture
def ordinary(finished, own_folder_and_no_launcher):
    """Its summary. The scan is in the working folder."""
    folder, summary = finished
    for path in folder.glob("scan.*"):
        shutil.copy(path, ".")
    return summary


def live(data=IN_FILE):
    return ["--live", "--device=cpu", f"--set=data={yaml.safe_dump(data, default_flow_style=True).strip()}"]


def wait_for_fitted(frames):
    def is_fitted():
        has_result = Path("run/recon.h5").exists()
        return has_result and summary_of("run")["live"]["frames_fitted"] >= frames

    wait_until(is_fitted)


def release(held_at):
    wait_until(Path(f"held_at_{held_at}").exists)
    Path(f"held_at_{held_at}").unlink()


def assert_as_good(ordinary, warnings=()):
    summary = summary_of("run")
    assert summary["status"] == "completed", all_output()
    assert summary["data_id"] == ordinary["data_id"]  # a checksum of every frame and its index
    assert summary["live"] == {"frames_arrived": FRAMES, "frames_fitted": FRAMES}
    assert summary["final"]["nrmse"] < 1.1 * ordinary["final"]["nrmse"]
    assert (summary["verdict"], codes(summary)) == (ordinary["verdict"], [*warnings, *codes(ordinary)])


@pytest.mark.parametrize(
    ("way", "options"),
    [
        (detector.growing, {}),
        (detector.growing, {"lead": -20}),
        (detector.growing, {"lead": 20, "is_allocated": True}),
        (detector.virtual, {}),
        (detector.folder, {}),
        slow(detector.growing, {"lead": 20}),
        slow(detector.growing, {"lead": -20, "is_allocated": True}),
    ],
)
def test_it_starts_before_the_file_and_ends_with_the_scan(ordinary, way, options):
    with ranks(1, *live(IN_FOLDER if way is detector.folder else IN_FILE)) as reader:
        wait_until(lambda: "Following" in all_output())
        with recording(way, holds=[HALF], **options) as writer:
            wait_for_fitted(HALF - 25)
            release(HALF)
            assert statuses([writer, *reader]) == [0, 0], all_output()
    assert_as_good(ordinary)
    assert summary_of("run")["epochs_done"] < ordinary["epochs_done"]


def test_a_table_that_grows_ends_by_the_timeout(ordinary):
    with recording(detector.folder, has_table=False) as writer:
        wait_until(Path("live").exists)
        train(*live(IN_FOLDER), SOON)
        assert writer.wait() == 0
    assert_as_good(ordinary, ["scan_timed_out"])


def test_half_a_scan_is_shown_and_its_newest_frame_is_held_back(ordinary):
    with recording(holds=[HALF]), ranks(1, *live(), draw=True):
        wait_for_fitted(HALF - 1)
        wait_until(lambda: f"{HALF - 1} frames have arrived" in Path("run/report.html").read_text())
        result = ptyrecon.open_result("run")
        listing = invoke("summarize", "run")
    assert f"{HALF - 1} frames have arrived, and {HALF - 1} are fitted." in all_output()
    assert 'http-equiv="refresh"' in Path("run/report.html").read_text()
    assert Path("run/recon.png").exists() and "running" in listing.output
    assert len(result.positions_m) == HALF - 1
    assert result.object.shape[1] < result.object.shape[2] - 15  # it has grown only so far
    with h5py.File("scan.truth.h5") as file:
        middles_px = np.rint(result.positions_m / PIXEL_M).astype(int)
        true_rad = file["phase"][0][tuple(middles_px.T)]
    places_px = np.rint(middles_px - np.divide(result.origin_m, PIXEL_M)).astype(int)
    assert np.corrcoef(true_rad, result.projected_phase[tuple(places_px.T)])[0, 1] > 0.9


def test_the_folder_is_then_that_of_an_ordinary_run(ordinary, finished):
    with recording(holds=[HALF]), ranks(1, *live()) as reader:
        wait_for_fitted(HALF - 1)
        release(HALF)
        assert statuses(reader) == [0]
    assert {path.name for path in Path("run").iterdir()} == {
        path.name for path in (finished[0] / "run").iterdir()
    }
    again = train(design="run/resolved.hpar.yaml", folder="again").summary
    assert "live" not in again and again["final"] == ordinary["final"]
    epochs = summary_of("run")["epochs_done"]
    assert train(*live()[1:], "--resume").summary["epochs_done"] == epochs
    assert train(*live()[1:], "--resume", "--epochs=24").summary["epochs_done"] == epochs + 4


@pytest.mark.parametrize("way", [detector.growing, detector.virtual, detector.folder])
def test_a_writer_that_dies_leaves_the_frames_that_came(ordinary, way):
    with recording(way, holds=[HALF]):
        wait_until(Path(f"held_at_{HALF}").exists)
    if way is detector.growing:
        assert "--live" in refusal("train", "--design=scan", *live()[1:])
    flags = [*live(IN_FOLDER if way is detector.folder else IN_FILE), "--set=live_timeout=0.5 s"]
    outcome = train(*flags)
    count = HALF - (way is detector.virtual)  # whose second writer has also left three holes
    used = outcome.arrays.get("used", np.ones(count, bool))
    assert (len(used), used.sum()) == (count, count - 2 * (way is detector.virtual))
    (message,) = [each["message"] for each in outcome.summary["warnings"] if each["code"] == "scan_timed_out"]
    assert f"the {count} frames" in message
    assert outcome.summary["final"]["nrmse"] < 2 * ordinary["final"]["nrmse"]
    assert train(*flags, "--resume").summary["history"] == outcome.summary["history"]


def test_after_a_pause_beyond_the_timeout_it_resumes_with_the_rest(ordinary):
    with recording(holds=[HALF, HALF + 20]) as writer:
        wait_until(Path(f"held_at_{HALF}").exists)
        assert train(*live(), "--set=live_timeout=0.5 s").summary["num_frames"] == HALF
        with ranks(1, *live(), "--resume") as reader:
            release(HALF)
            wait_for_fitted(HALF + 19)
            release(HALF + 20)
            assert statuses([writer, *reader]) == [0, 0]
    assert_as_good(ordinary)


def test_frames_that_come_while_it_finishes_are_taken_too(ordinary):
    with recording(holds=[HALF]) as writer:

        def go_on(_):
            if Path(f"held_at_{HALF}").exists():
                release(HALF)
                writer.wait()

        wait_until(Path(f"held_at_{HALF}").exists)
        design = ptyrecon.load_design(
            "scan", overrides={"data": IN_FILE, "live": True, "live_timeout": "0.5 s"}
        )
        ptyrecon.reconstruct(design, folder="run", device="cpu", callback=go_on)
    assert_as_good(ordinary)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 75)])
def test_a_reader_that_is_ended_resumes_from_its_picture(ordinary, number, status):
    with recording(holds=[HALF]) as writer:
        with ranks(1, *live()) as reader:
            wait_for_fitted(HALF - 1)
            reader[0].send_signal(number)
            assert statuses(reader) == [status]
        assert (
            ("--resume" in all_output()) == (summary_of("run")["status"] == "interrupted") == (status == 75)
        )
        release(HALF)
        assert writer.wait() == 0
    train(*live(), "--resume", SOON)  # it has not seen the writer close the file
    assert_as_good(ordinary, ["scan_timed_out"])
    assert summary_of("run")["epochs_done"] < ordinary["epochs_done"]


@pytest.mark.parametrize("flags", [[], slow(sets("object_split=true"))])
def test_it_works_on_several_ranks(ordinary, flags):
    with recording(holds=[HALF]) as writer, ranks(2, *live(), "--set=batch_size=2", *flags) as readers:
        wait_for_fitted(HALF - 1)
        release(HALF)
        assert statuses([writer, *readers]) == [0, 0, 0], all_output()
    assert_as_good(ordinary)
    assert summary_of("run")["world_size"] == 2


def test_a_finished_scan_is_fitted_as_in_an_ordinary_run(ordinary):
    assert train("--live").summary["final"] == ordinary["final"]


@pytest.mark.parametrize("change", ["data.validation_fraction=0.1", "seed=0"])
def test_a_start_that_would_mislead_is_dropped(ordinary, monkeypatch, change):
    """Frames that are to be held out have been fitted; or the start is so wrong that the fit is poor."""

    def ruin(_, model):
        model.object.value.normal_()
        model.probe.value.mul_(model.probe.value.clone().normal_())

    monkeypatch.setattr(Mosaic, "start_", ruin)
    with recording(holds=[HALF]) as writer:
        with ranks(1, *live(), *sets(change)):
            wait_for_fitted(HALF - 1)
        release(HALF)
        writer.wait()
    followed = train(*live(), *sets(change), "--resume", SOON).summary
    assert followed["final"] == train(*sets(change), folder="plain").summary["final"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (IN_FILE, "there is no file"),
        (IN_FILE | {"file": "scan.h5", "frames": "frame"}, "Did you mean 'frames'"),
    ],
)
def test_with_no_frame_there_is_one_message_and_nothing_is_left(ordinary, data, cause):
    message = refusal("train", "--design=scan", "--base-path=run", *live(data), "--set=live_timeout=0.2 s")
    assert "no frame came in 0.2 s" in message and cause in message and "live_timeout" in message
    assert not Path("run").exists()


def test_a_fault_of_the_design_is_refused_as_soon_as_there_are_frames(ordinary):
    with recording(holds=[HALF]):
        flags = ("--set=geometry.object_pixel=null", "--set=live_timeout=1 h")
        assert "the pixel size is unknown" in refusal("train", "--design=scan", *live(), *flags)


def test_a_simulated_scan_cannot_be_followed():
    assert "no file to follow" in refusal("train", "--design=demo", "--live")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--files"]])
def test_chip_as_an_outside_writer_plays_it_back(shared, flags):

    shutil.copy(shared / "data/chip.hpar.yaml", "scan.hpar.yaml")
    out = "live" if flags else "live.h5"
    command = [sys.executable, shared / "tools/replay.py", shared / "data/chip.h5", out, "--rate=100", *flags]
    with subprocess.Popen(command) as writer:
        train(*live(IN_FOLDER if flags else IN_FILE))
    assert writer.returncode == 0
    assert outside_scores(shared, shared / "data/chip.truth.h5")["phase_nrmse"] < 1.1 * 0.034
    assert Outcome.of("run").summary["epochs_done"] < 15

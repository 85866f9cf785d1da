"""Run folders that the first two releases wrote. The make.py beside them says how."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from running import Outcome, all_output, codes, invoke, ranks, refusal, slow, statuses, summary_of, train

import ptyrecon

STOPPED = ("gradient", "dm", "ml", "neural", "electrons")
STOPPED += ("gradient_2", "dm_2", "ml_2", "neural_2")
RELEASE_2 = Path(__file__).with_name("release_2")
SPLIT = "--set=object_split=true"
# How closely a resumed run must end where the release ended. Its steps are no longer the release's own.
TOLERANCE = {"ml": 0.02, "electrons": 0.2}
USUAL_TOLERANCE = 0.06


@pytest.fixture(autouse=True)
def folders(own_folder_and_no_launcher):
    shutil.copytree(Path(__file__).with_name("release_1"), ".", dirs_exist_ok=True)
    for name in ("gradient", "dm", "ml", "neural"):
        shutil.copytree(RELEASE_2 / name, f"{name}_2")


def arrays_of(path):
    with h5py.File(path) as file:
        return {name: file[name][()] for name in file}


@pytest.mark.parametrize("name", ["finished", "dirty", *STOPPED])
def test_it_opens_whole_and_exports(name):
    stored = arrays_of(f"{name}/recon.h5")
    result = ptyrecon.open_result(name)
    assert result.summary == summary_of(name)
    for attribute in ("object", "phase", "probe", "flux", "background"):
        np.testing.assert_array_equal(getattr(result, attribute), stored.get(attribute))
    np.testing.assert_array_equal(result.positions_m, stored["positions"])

    assert result.summary["status"] in invoke("summarize", name).stdout
    for kind in ("tiff", "cxi"):
        assert invoke("export", name, f"--to={kind}").exit_code == 0
    phase = tifffile.imread(f"{name}/export/phase.tif")
    np.testing.assert_array_equal(phase, stored["phase"].astype("f4").squeeze())
    with h5py.File(f"{name}/export/recon.cxi") as file:
        np.testing.assert_array_equal(file["entry_1/data_1/data"], stored["object"])


def test_they_are_compared():
    rows = json.loads(invoke("summarize", ".", "--format=json").stdout)
    expected = {"finished": "completed"} | dict.fromkeys(("dirty", *STOPPED), "interrupted")
    assert {row["run"]: row["status"] for row in rows} == expected


@pytest.mark.parametrize("name", ["finished", "dirty", *STOPPED])
def test_it_serves_as_a_start(name):
    start = f"--set=model={{start_from: {name}/recon.h5, probe: {{defocus: null}}}}"
    flags = (start, "--set=train_conf.stages=[{refine: [object, probe]}]")
    taken_over = train(*flags, "--epochs=0", design=f"{name}/resolved")
    stored = arrays_of(f"{name}/recon.h5")
    for dataset in stored.keys() & {"positions", "flux", "background"}:
        np.testing.assert_allclose(taken_over.arrays[dataset], stored[dataset], rtol=1e-5, err_msg=dataset)
    continued = train(*flags, "--epochs=4", design=f"{name}/resolved", folder="continued")
    assert continued.summary["final"]["misfit"] < 1.05 * summary_of(name)["history"][-1]["misfit"]


@pytest.mark.parametrize("world_size", [1, slow(2)])
@pytest.mark.parametrize("name", STOPPED)
def test_it_resumes_to_where_the_release_ended(name, world_size):
    history = summary_of(name)["history"]
    Path(name).rename("run")
    if world_size == 1:
        train("--resume", design="run/resolved")
    else:
        with ranks(world_size, "--design=run/resolved", "--resume", "--device=cpu", SPLIT) as processes:
            assert statuses(processes) == [0] * world_size, all_output()
    ended = Outcome.of("run")
    assert ended.summary["status"] == "completed"
    assert ended.summary["history"][: len(history)] == history
    assert ended.summary["final"]["misfit"] < history[-1]["misfit"]
    for dataset, expected in arrays_of("run/ending.h5").items():
        if dataset in ("object", "probe", "positions", "flux", "background"):  # the phase has a free ramp
            difference = np.linalg.norm(abs(ended.arrays[dataset]) - abs(expected))
            assert difference <= TOLERANCE.get(name, USUAL_TOLERANCE) * np.linalg.norm(expected), dataset


def test_a_finished_run_keeps_its_halves_and_can_be_extended():
    before = Outcome.of("finished")
    again = train("--resume", "--frc", design="finished/resolved", folder="finished")
    np.testing.assert_allclose(again.arrays["object"], before.arrays["object"], atol=1e-5)
    assert again.summary["frc"]["correlation"] == pytest.approx(
        before.summary["frc"]["correlation"], abs=1e-4
    )
    longer = train("--resume", "--epochs=12", design="finished/resolved", folder="finished")
    assert longer.summary["final"]["misfit"] < before.summary["final"]["misfit"]


@pytest.mark.slow
def test_a_first_run_keeps_its_stray_frame_and_gets_todays_mask():
    """Its scan has a marker in one frame, a beamstop and a stray position."""
    history = summary_of("dirty")["history"]
    ended = train("--resume", "--epochs=12", design="dirty/resolved", folder="dirty")
    assert ended.summary["history"][: len(history)] == history
    assert (ended.summary["num_frames"], ended.summary["cleaning"]["stray_frames"]) == (36, 0)
    assert not ended.arrays["mask"][7:10, 7:10].any()
    assert ended.summary["final"]["misfit"] < 0.5 * history[-1]["misfit"]
    assert train(design="dirty/resolved", folder="anew").summary["cleaning"]["stray_frames"] == 1
    assert (
        train("--resume", "--epochs=13", design="dirty/resolved", folder="dirty").summary["num_frames"] == 36
    )


def test_a_first_run_whose_counts_are_now_read_otherwise_goes_on_and_says_so():
    ended = train("--resume", "--set=data.dark=1", design="gradient/resolved", folder="gradient")
    assert "settings_changed" in codes(ended.summary)
    assert "counts changed" in refusal(
        "train", "--resume", "--set=data.dark=1", "--design=ml_2/resolved", "--base-path=ml_2"
    )


def test_ml_goes_on_although_todays_cleaning_has_raised_its_objective():
    ended = train("--resume", "--set=data.gain=0.3", "--epochs=8", design="ml/resolved", folder="ml")
    losses = [entry["loss"] for entry in ended.summary["history"]]
    assert losses[-1] < losses[-2] < losses[-3]


def test_a_series_of_the_second_release_opens_exports_and_resumes():
    for name in ("series", "finished_series"):
        shutil.copytree(RELEASE_2 / "series", name)
    for index in range(3):
        shutil.copy("scan.h5", f"scan_{index}.h5")
    Path("finished_series/ending_stack.h5").rename("finished_series/stack.h5")
    Path("finished_series/ending_summary.yaml").rename("finished_series/sum_train.yaml")
    theirs = ptyrecon.open_series("finished_series")
    np.testing.assert_array_equal(theirs.phase, arrays_of("finished_series/stack.h5")["phase"])
    theirs.export("tiff")
    np.testing.assert_array_equal(tifffile.imread("finished_series/export/phase.tif"), theirs.phase)

    settled = Path("series/scans", summary_of("series")["settled_on"], "recon.h5")
    before = settled.read_bytes()
    result = invoke("train", "--design=series/resolved", "--base-path=series", "--resume", "--device=cpu")
    assert result.exit_code == 0, result.output
    ours = ptyrecon.open_series("series")
    assert ours.names == theirs.names
    assert settled.read_bytes() == before
    # The other scans take today's steps, and stop far short of convergence.
    assert np.corrcoef(ours.phase.ravel(), theirs.phase.ravel())[0, 1] > 0.95

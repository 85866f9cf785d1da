"""A result belongs to the inputs that made it, an angle to its scan, and no scan spoils the others."""

import json
import os
import shutil
import signal
from pathlib import Path

import h5py
import numpy as np
import pytest
from running import all_output, codes, ranks, refusal, statuses, summary_of, wait_for_epoch
from specimens import particle, texture, write_design, write_scan
from test_nothing_lost import limited
from test_series import RUN_OUT_PX, TRAIN, assert_same_stack, result_times, train_series

import ptyrecon
from ptyrecon.analysis.series.strays import far_away
from ptyrecon.io.formats.parts import files_of

pytestmark = pytest.mark.xdist_group("series_inputs")

ANGLES_DEG = {"p_0": 0, "p_1": 45, "p_2": 90, "p_3": 135}
SERIES = {"files": "p_*.h5", "purpose": "tomography", "angles": "angles.txt"}


def write_projection(index, phase_rad=None, seed=0, **options):
    phase_rad = particle(45 * index, RUN_OUT_PX[index]) if phase_rad is None else phase_rad
    write_scan(f"p_{index}.h5", phase_rad, seed=index + seed, **options)
    with h5py.File(f"p_{index}.h5") as file:
        np.savetxt(f"motors_{index}.txt", file["positions"], fmt="%+.9e")
        return file["frames"].shape[1:]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        shape, *_ = [write_projection(index) for index in range(len(ANGLES_DEG))]
        np.save("mask.npy", np.ones(shape, bool))
        Path("angles.txt").write_text("\n".join(map(str, ANGLES_DEG.values())))
        data = {
            "frames": "frames",
            "positions": "motors_{number}.txt",
            "mask": {"file": "mask.npy"},
        }
        write_design(series=SERIES, data=data)
        train_series()
    return folder


@pytest.fixture
def finished(original):
    """A copy, in the working folder."""
    shutil.copytree(original, ".", dirs_exist_ok=True)
    return ptyrecon.open_series(original / "run")


def redone_by_resume():
    before = result_times()
    train_series("--resume")
    return sorted(name for name, time in result_times().items() if time != before[name])


def angles_in(series):
    return dict(zip(series.names, series.angles_deg, strict=True))


def keep_frames(index, count):
    with h5py.File(f"p_{index}.h5", "r+") as file:
        file["frames"] = file.pop("frames")[:count]
    np.savetxt(f"motors_{index}.txt", np.loadtxt(f"motors_{index}.txt")[:count])


@pytest.mark.slow
def test_each_scan_keeps_its_angle_when_files_go_and_come_back(finished):
    for name in ("p_0", "p_2"):
        Path(f"{name}.h5").rename(name)
        series = train_series("--resume")
        assert angles_in(series).items() < ANGLES_DEG.items()
        assert name not in series.names
        assert codes(series.summary) == ["scans_absent", "no_volume"]
    Path("angles.txt").write_text("0\n46\n91\n136")
    assert "unclear which is whose" in refusal(*TRAIN, "--resume")
    Path("angles.txt").write_text("45\n135")
    assert angles_in(train_series("--resume")) == {"p_1": 45, "p_3": 135}
    Path("angles.txt").write_text("0\n45\n90\n135")
    for name in ("p_0", "p_2"):
        Path(name).rename(f"{name}.h5")
    assert redone_by_resume() == []
    assert_same_stack(ptyrecon.open_series("run"), finished)


@pytest.mark.slow
def test_a_scan_is_redone_if_its_frames_or_its_table_change_behind_the_same_size_and_date(finished):
    assert redone_by_resume() == []
    before = {path: path.stat() for path in (Path("p_1.h5"), Path("motors_3.txt"))}
    with h5py.File("p_1.h5", "r+") as file:
        file["frames"][5] += 1
    np.savetxt("motors_3.txt", np.loadtxt("motors_3.txt") * 1.001, fmt="%+.9e")
    for path, status in before.items():
        assert path.stat().st_size == status.st_size
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert redone_by_resume() == ["p_1", "p_3"]


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["mask.npy", "motors_0.txt"])
def test_a_series_is_settled_anew_if_the_input_of_its_first_scan_changes(finished, changed):
    if changed == "mask.npy":
        np.save(changed, ~np.eye(*np.load(changed).shape, 5, bool))
    else:
        np.savetxt(changed, np.loadtxt(changed) * 1.001)
    assert redone_by_resume() == list(ANGLES_DEG)
    assert_same_stack(ptyrecon.open_series("run"), train_series("--base-path=run", "--overwrite"))


@pytest.mark.slow
def test_a_scan_that_has_a_result_but_never_ended_nor_saved_its_checkpoint_is_redone(finished):
    for name in ("checkpoint", ".claim"):
        shutil.rmtree(f"run/scans/p_2/{name}")
    assert redone_by_resume() == ["p_2"]
    assert_same_stack(ptyrecon.open_series("run"), finished)


def test_notes_that_have_only_a_size_are_trusted(finished):
    for path in Path("run").glob("scans/*/.claim/note.json"):
        note = json.loads(path.read_text())
        path.write_text(json.dumps({key: note[key] for key in ("entry", "stamp", "is_settling", "attempt")}))
    with h5py.File("run/shared.h5", "r+") as file:
        settled = json.loads(file.pop("settled")[()])
        del settled["identity"]
        file["settled"] = json.dumps(settled)
    assert redone_by_resume() == []


def test_an_input_includes_the_files_that_it_links_to():
    for name in ("linked.h5", "part.h5", "other.h5"):
        with h5py.File(name, "w") as file:
            file["data"] = np.ones((2, 4, 4))
    layout = h5py.VirtualLayout((2, 4, 4), float)
    layout[:] = h5py.VirtualSource("part.h5", "data", (2, 4, 4))
    with h5py.File("linked.h5", "r+") as file:
        file.create_virtual_dataset("virtual", layout)
        file["back"] = h5py.ExternalLink("master.h5", "entry")
    with h5py.File("master.h5", "w") as file:
        file["entry/data"] = h5py.ExternalLink("/moved/since/linked.h5", "virtual")
    assert [path.name for path in files_of(Path("master.h5"))] == ["master.h5", "linked.h5", "part.h5"]


@pytest.mark.parametrize(
    ("count", "cause"),
    [(1, "only one frame"), pytest.param(24, "of the others' height", marks=pytest.mark.slow)],
)
def test_a_scan_that_was_stopped_is_named_and_left_out(finished, count, cause):
    keep_frames(2, count)
    series = train_series("--resume")
    assert list(series.names) == ["p_0", "p_1", "p_3"]
    assert series.summary["alignment"]["method"] == "mass"
    warning, _ = series.summary["warnings"]  # and too few angles for a volume
    assert "p_2 is left out" in warning["message"]
    assert cause in warning["message"]


@pytest.mark.slow
def test_a_scan_of_another_place_is_named_and_left_out(finished):
    write_projection(2, texture(), unrecorded_px=(1e5, 0))
    series = train_series("--resume")
    assert "p_2" not in series.names
    assert series.phase.shape[1] < 1.2 * finished.phase.shape[1]
    assert series.summary["alignment"]["method"] == "mass"
    assert "lies 1 mm from them" in series.summary["warnings"][0]["message"]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("stray", [0, 2])
def test_a_stray_is_told_from_a_row_of_tiles_wherever_it_comes(axis, stray):
    corners_m = np.array([[[0, 0.9 * tile], [1, 0.9 * tile + 1]] for tile in range(9)])
    assert far_away(corners_m) == {}
    corners_m[stray, :, axis] -= 100
    assert list(far_away(corners_m)) == [stray]


@pytest.mark.slow
def test_a_stop_in_the_first_scan_gives_one_hint(finished):
    shutil.rmtree("run")
    with ranks(1, "--device=cpu", "--epochs=5000") as (process,):
        wait_for_epoch(folder="run/scans/p_0")
        process.send_signal(signal.SIGTERM)
        assert statuses([process]) == [75]
    [hint] = [line for line in all_output().splitlines() if "--base-path" in line]
    assert hint.endswith("/run")


@pytest.mark.slow
@pytest.mark.parametrize(("flag", "kept"), [("--overwrite", "replaced/series"), ("--resume", "kept (4)")])
def test_a_full_disk_ends_the_series_with_one_message_of_what_is_kept(finished, flag, kept):
    for index in (1, 2):
        write_projection(index, seed=10)
    status, [error] = limited(60_000, *TRAIN, "-v0", flag)
    assert status == 1
    assert "File too large" in error
    assert kept in error
    assert summary_of("run")["status"] == "failed"
    assert len(train_series("--resume").names) == 4

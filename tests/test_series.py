"""Whole series: against the truth, and broken, resumed or shared against one unbroken process."""

import csv
import shutil
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import pytest
import specimens
import tifffile
from detector import recording
from rsciio.hspy import file_reader
from running import all_output, codes, invoke, ranks, refusal, start, statuses, summary_of, wait_until
from specimens import DEFOCUS_M, ENERGY_EV, PIXEL_M, least_error, particle, truth_on, write_design, write_scan

import ptyrecon

pytestmark = pytest.mark.xdist_group("series")

ANGLES_DEG = [0, 36, 72, 108, 144]
RUN_OUT_PX = np.random.default_rng(5).normal(0, 1.2, (len(ANGLES_DEG), 2))
NAMES = [f"proj_{index}" for index in range(len(ANGLES_DEG))]
TRAIN = ("train", "--design=scan", "--base-path=run", "--device=cpu")


def write_projections(folder):
    for seed, (name, angle_deg) in enumerate(zip(NAMES, ANGLES_DEG, strict=True)):
        write_scan(folder / f"{name}.h5", particle(angle_deg, RUN_OUT_PX[seed]), seed=seed)
    rows = [f"{name}.h5,{angle_deg}" for name, angle_deg in zip(NAMES, ANGLES_DEG, strict=True)]
    (folder / "angles.csv").write_text("\n".join(["file,angle (deg)", *rows]))
    write_design(folder, series={"files": "proj_*.h5", "purpose": "tomography", "angles": "angles.csv"})


def train_series(*flags):
    result = invoke(*TRAIN, *flags)
    assert result.exit_code == 0, result.output
    return ptyrecon.open_series("run")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("series")
    write_projections(folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train_series()
    return ptyrecon.open_series(folder / "run")


def result_times(folder="run"):
    return {path.parent.name: path.stat().st_mtime_ns for path in Path(folder).glob("scans/*/recon.h5")}


def assert_same_scans(ours, theirs):
    for name in ours.names:
        np.testing.assert_allclose(ours.scan(name).object, theirs.scan(name).object, atol=1e-6)


def assert_same_stack(ours, theirs):
    assert ours.names == theirs.names
    np.testing.assert_allclose(ours.phase, theirs.phase, atol=1e-5)
    np.testing.assert_allclose(ours.shifts_px, theirs.shifts_px, atol=1e-5)


def test_the_shifts_are_the_stages_run_out_but_for_a_shift_of_the_volume(unbroken):
    left_px = specimens.misses_px(unbroken.shifts_px, RUN_OUT_PX, ANGLES_DEG)
    assert np.ptp(left_px[:, 0]) < 0.1
    assert abs(left_px[:, 1]).max() < 0.1
    assert unbroken.angles_deg == pytest.approx(ANGLES_DEG)
    assert (unbroken.summary["status"], codes(unbroken.summary)) == ("completed", ["no_volume"])
    assert "5 directions" in unbroken.summary["warnings"][0]["message"]
    assert (unbroken.summary["verdict"], unbroken.delta) == ("sound", None)


def test_every_projection_has_the_particles_mass_centred_on_the_middle_column(unbroken):
    columns = unbroken.phase.sum(1)  # (scans, x)
    np.testing.assert_allclose(columns.sum(1), particle().sum(), rtol=0.02)
    centres_px = columns @ np.arange(columns.shape[1]) / columns.sum(1)
    np.testing.assert_allclose(centres_px, (columns.shape[1] - 1) / 2, atol=0.15)


def test_summarize_and_the_page_name_every_scan(unbroken):
    rows = list(csv.DictReader(invoke("summarize", unbroken.folder, "--format=csv").stdout.splitlines()))
    assert [(row["name"], float(row["angle_deg"])) for row in rows] == [*zip(NAMES, ANGLES_DEG, strict=True)]
    page = (unbroken.folder / "report.html").read_text()
    assert all(name in page for name in NAMES)
    assert "http-equiv" not in page.replace('http-equiv="Content-Security-Policy"', "")


def test_a_stack_is_exported_with_its_angles_and_its_pixel(unbroken):
    for kind in ("nxtomo", "hspy", "mrc", "tiff"):
        unbroken.export(kind, "out")
    with h5py.File("out/stack.nx") as file:
        for entry, stack in (("entry0000", unbroken.phase), ("entry0001", unbroken.amplitude)):
            np.testing.assert_array_equal(file[f"{entry}/instrument/detector/data"], stack)
            assert file[f"{entry}/sample/rotation_angle"][()] == pytest.approx(ANGLES_DEG)
        pixel = file["entry0000/instrument/detector/x_pixel_size"]
        assert (pixel[()], pixel.attrs["units"]) == (pytest.approx(PIXEL_M, rel=1e-6, abs=0), "m")

    [signal] = file_reader("out/phase.hspy")
    assert [axis["scale"] for axis in signal["axes"]] == pytest.approx([36, 10, 10])
    for stack in (signal["data"], mrcfile.read("out/phase.mrc"), tifffile.imread("out/phase.tif")):
        np.testing.assert_array_equal(stack, unbroken.phase)
    assert np.loadtxt("out/phase.tlt") == pytest.approx(ANGLES_DEG)


@pytest.mark.slow
def test_killed_with_a_truncated_file_then_resumed_on_two_ranks_then_completed(unbroken):
    write_projections(Path())
    whole = Path("proj_3.h5").read_bytes()
    Path("proj_3.h5").write_bytes(whole[: len(whole) // 2])
    with ranks(1, "--device=cpu"):
        wait_until(Path("run/scans/proj_1/sum_train.yaml").exists, pause_s=0.01)
    before = result_times()
    assert "proj_4" not in before

    with ranks(2, "--device=cpu", "--resume") as processes:
        assert statuses(processes) == [0, 0]
    resumed = ptyrecon.open_series("run")
    assert list(resumed.names) == [name for name in NAMES if name != "proj_3"]
    warning, _ = resumed.summary["warnings"]
    assert warning["code"] == "scan_failed"
    assert "proj_3" in warning["message"]
    assert result_times()["proj_0"] == before["proj_0"]
    assert_same_scans(resumed, unbroken)

    Path("proj_3.h5").write_bytes(whole)
    before = result_times()
    assert_same_stack(train_series("--resume"), unbroken)
    assert before.items() < result_times().items()


@pytest.mark.slow
def test_files_that_arrive_later_are_added(unbroken):
    write_projections(Path())
    Path("proj_4.h5").rename("later")
    assert codes(train_series().summary) == ["scans_awaited", "no_volume"]
    before = result_times()
    Path("later").rename("proj_4.h5")
    assert_same_stack(train_series("--resume"), unbroken)
    assert before.items() < result_times().items()


@pytest.mark.slow
def test_tasks_that_know_nothing_of_each_other_share_the_scans(unbroken):
    write_projections(Path())
    outputs = [Path(f"rank{task}.out") for task in range(3)]
    for output in outputs:
        output.touch()
    assert statuses([start(*TRAIN, "--resume", output=output) for output in outputs]) == [0, 0, 0]
    assert_same_stack(ptyrecon.open_series("run"), unbroken)
    said = "".join(output.read_text() for output in outputs)
    assert [said.count(f"{name}: completed") for name in NAMES] == [1] * len(NAMES)


@pytest.mark.slow
def test_a_rank_finishes_the_scans_of_one_that_died(unbroken):
    write_projections(Path())
    with ranks(2, "--device=cpu") as (first, second):
        wait_until(Path("run/scans/proj_2/sum_train.yaml").exists, pause_s=0.01)
        second.kill()
        assert statuses([first]) == [0]
    assert_same_stack(ptyrecon.open_series("run"), unbroken)


@pytest.mark.parametrize(
    ("flags", "words"),
    [((), "already holds a series"), (("--resume", "--set=model.probe.modes=3"), "model.probe.modes")],
)
def test_a_series_is_neither_replaced_nor_mixed_by_accident(unbroken, flags, words):
    shutil.copytree(unbroken.folder.parent, ".", dirs_exist_ok=True)
    before = result_times()
    assert words in refusal(*TRAIN, *flags)
    assert result_times() == before


def test_a_dry_run_of_a_series_writes_nothing():
    write_projections(Path())
    result = invoke(*TRAIN, "--dry-run")
    assert result.exit_code == 0
    assert "tomography" in result.output
    assert not Path("run").exists()


@pytest.mark.slow
def test_overwrite_starts_afresh(unbroken):
    shutil.copytree(unbroken.folder.parent, ".", dirs_exist_ok=True)
    Path("proj_4.h5").unlink()
    assert list(train_series("--overwrite", "--epochs=15").names) == NAMES[:4]
    assert sorted(result_times()) == NAMES[:4]
    assert not Path("run/replaced").exists()


@pytest.mark.slow
def test_a_scan_of_noise_is_left_out_even_if_it_is_the_first():
    write_projections(Path())
    with h5py.File("proj_0.h5", "r+") as file:
        file["frames"][:] = np.random.default_rng(0).permutation(file["frames"][()])
    series = train_series()
    assert (series.summary["settled_on"], list(series.names)) == ("proj_1", NAMES[1:])
    assert "wrong_scans" in codes(series.summary)


@pytest.mark.slow
def test_the_spectrum_follows_the_absorption_across_pixel_sizes():
    scales = [1.0, 1.05, 1.1]
    edges = [1.0, 4.0, 2.0]
    for seed, (scale, edge) in enumerate(zip(scales, edges, strict=True)):
        pixel_m = PIXEL_M / scale
        phase_rad = particle(shift_px=RUN_OUT_PX[seed], pixel_m=pixel_m)
        middle_px = specimens.MIDDLE_PX * (scale - 1)
        write_scan(f"energy_{seed}.h5", phase_rad, pixel_m, seed=seed, edge=edge, moved_px=[middle_px] * 2)
    energies = [f"{ENERGY_EV * scale} eV" for scale in scales]
    write_design(series={"files": "energy_*.h5", "purpose": "spectroscopy", "energies": energies})
    series = train_series()

    assert series.pixel_m == pytest.approx([PIXEL_M / scales[-1]] * 2)
    with h5py.File("run/stack.h5") as file:
        region = file["spectrum_region"][()].astype(bool)
    mean_rad = series.phase[0][region].mean()
    assert series.spectrum == pytest.approx(-2 * specimens.ABSORPTION * mean_rad * np.array(edges), rel=0.03)
    assert np.ptp(series.phase, axis=0)[series.scanned.all(0)].std() < 0.03
    written = np.loadtxt("run/spectrum.csv", delimiter=",", skiprows=1, usecols=-1)
    assert written == pytest.approx(series.spectrum, rel=1e-4)


@pytest.mark.slow
def test_two_scans_with_their_own_probes_and_an_unrecorded_offset_make_one_object():
    truth_rad = specimens.texture()
    write_scan("tile_0.h5", truth_rad)
    write_scan(
        "tile_1.h5", truth_rad, unrecorded_px=(2.6, 7.3), seed=1, moved_px=(0, 18), defocus_m=1.2 * DEFOCUS_M
    )
    write_design(series={"files": "tile_*.h5", "purpose": "stitch"})
    series = train_series()
    assert series.shifts_px[1] == pytest.approx([-2.6, -7.3], abs=0.7)  # a probe's own centre is free too

    def error_of(result):
        truth = truth_on(truth_rad, result.scanned.shape, result.pixel_m, result.origin_m)
        where = result.scanned.astype(bool)
        plane = np.column_stack([np.ones(where.sum()), np.argwhere(where)])
        slopes = np.linalg.lstsq(plane, (truth - result.projected_phase)[where], rcond=None)[0]
        levelled = result.projected_phase.copy()
        levelled[where] += plane @ slopes
        return least_error(levelled, truth, where)

    stitched = ptyrecon.open_result("run")
    first = series.scan("tile_0")
    assert stitched.scanned.sum() > 1.3 * first.scanned.sum()
    assert error_of(stitched) < 1.2 * error_of(first)


def stacked():
    return [entry["name"] for entry in summary_of("run")["scans"] if entry.get("in_stack")]


@pytest.mark.parametrize("size", [1, 2])
def test_a_live_series_takes_each_scan_as_it_is_completed(unbroken, size):
    origin = unbroken.folder.parent
    for name in ("scan.hpar.yaml", "angles.csv"):
        shutil.copy(origin / name, ".")
    with ranks(size, "--live", "--device=cpu") as processes:
        wait_until(lambda: "Waiting for the first scan" in all_output())
        for index, name in enumerate(NAMES):
            content = (origin / f"{name}.h5").read_bytes()
            Path(f"{name}.h5").write_bytes(content[: len(content) // 2])
            if index in (1, 3):
                wait_until(lambda done=NAMES[:index]: Path("run/stack.h5").exists() and stacked() == done)
                assert list(ptyrecon.open_series("run").names) == NAMES[:index]
                assert summary_of("run")["status"] == "running"
            with Path(f"{name}.h5").open("ab") as file:
                file.write(content[len(content) // 2 :])
        assert statuses(processes) == [0] * size, all_output()
    followed = ptyrecon.open_series("run")
    assert codes(followed.summary) == codes(unbroken.summary)
    assert_same_stack(followed, unbroken)


def test_a_live_series_ends_when_no_more_scans_come(unbroken):
    for name in ("scan.hpar.yaml", "angles.csv"):
        shutil.copy(unbroken.folder.parent / name, ".")
    flags = ("--live", "--set=live_timeout=0.3 s")
    assert "no scan came in 0.3 s" in refusal(*TRAIN, *flags)
    assert not Path("run").exists()
    for name in NAMES[:2]:
        shutil.copy(unbroken.folder.parent / f"{name}.h5", ".")
    followed = train_series(*flags)
    assert list(followed.names) == NAMES[:2] and "scans_awaited" in codes(followed.summary)


def test_a_scan_whose_writer_died_has_a_result_from_the_frames_that_came(unbroken):
    origin = unbroken.folder.parent
    for name in ("scan.hpar.yaml", "angles.csv", "proj_0.h5"):
        shutil.copy(origin / name, ".")
    shutil.copy(origin / "proj_1.h5", "scan.h5")
    with recording(holds=[70], is_allocated=True):
        wait_until(Path("held_at_70").exists)
    Path("live.h5").rename("proj_1.h5")
    train_series("--live", "--set=live_timeout=0.3 s")
    assert summary_of("run/scans/proj_1")["num_frames"] == 70

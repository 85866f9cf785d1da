"""Whole tilt series: their volumes against the truth, and the joint fit shared, stopped or refused."""

import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import mrcfile
import numpy as np
import pytest
import tifffile
from running import all_output, codes, invoke, ranks, refusal, sets, slow, statuses, summary_of, wait_until
from scans import PIXEL_M, WAVELENGTH_M
from specimens import ABSORPTION, misses_px, particle, particle_voxels, volume_error, write_design, write_scan

import ptyrecon

pytestmark = pytest.mark.xdist_group("volume")

ANGLES_DEG = np.arange(13) * 180 / 13  # so that three sectors are one scan short
RUN_OUT_PX = np.random.default_rng(5).normal(0, 1, (len(ANGLES_DEG), 2))
DELTA = particle_voxels(40) * -WAVELENGTH_M / (2 * np.pi * PIXEL_M)
TRAIN = ("train", "--design=scan", "--base-path=run")
# It tells the ranks when the joint fit is some steps into an epoch.
STOP_IN_JOINT_FIT = """
import os, signal
from ptyrecon.series.joint import fitting
def step_done(self, progress, steps):
    if (progress.epochs_done, progress.step) == (7, 2):
        os.kill(os.getpid(), signal.SIGTERM)
fitting._Log.step_done = step_done
"""


def write_series(folder, counts=lambda _: 1e6, options=None, **keys):
    for seed, angle_deg in enumerate(ANGLES_DEG):
        phase_rad = particle(angle_deg, RUN_OUT_PX[seed])
        facts = {"attributes": {"angle_deg": angle_deg}, "seed": seed, "counts": counts(seed)}
        write_scan(folder / f"proj_{seed}.h5", phase_rad, **facts, **options or {})
    write_design(folder, series={"files": "proj_*.h5", "purpose": "tomography"}, search=False, **keys)


def train_series(*flags, device="cpu"):
    result = invoke(*TRAIN, f"--device={device}", *flags)
    assert result.exit_code == 0, result.output
    return ptyrecon.open_series("run")


@pytest.fixture(scope="module")
def sparse(tmp_path_factory):
    """Its beam also fades, by a third."""
    folder = tmp_path_factory.mktemp("sparse")
    write_series(folder, counts=lambda index: 1e6 * 0.975**index, options={"keep": 0.3})
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train_series()
    return ptyrecon.open_series(folder / "run")


@pytest.fixture
def scans_done(sparse):
    shutil.copytree(sparse.folder.parent, ".", dirs_exist_ok=True)
    shutil.rmtree("run/joint")
    Path("run/volume.h5").unlink()


def assert_same_volume(ours, theirs, tolerance=1e-4):
    assert ours.summary["volume"]["method"] == "joint"
    for name in ("delta", "beta"):
        assert abs(getattr(ours, name) - getattr(theirs, name)).max() < tolerance * theirs.delta.max()
    np.testing.assert_allclose(ours.shifts_px, theirs.shifts_px, atol=10 * tolerance)


def test_scans_that_are_too_sparse_alone_give_the_volume_together(sparse):
    volume = sparse.summary["volume"]
    assert (volume["method"], sparse.summary["verdict"]) == ("joint", "sound")
    assert "overlap" in volume["joint_reason"]
    error, mass = volume_error(sparse.delta, DELTA)
    assert error < 0.05
    assert mass == pytest.approx(1, abs=0.01)
    assert sparse.beta.sum() == pytest.approx(ABSORPTION * DELTA.sum(), rel=0.1)
    assert sparse.voxel_m == pytest.approx([PIXEL_M] * 3, rel=1e-6, abs=0)
    assert misses_px(sparse.shifts_px, RUN_OUT_PX, ANGLES_DEG).std() < 0.05


def test_the_volume_is_shown_and_exported(sparse):
    page = (sparse.folder / "report.html").read_text()
    assert len(re.findall("<figcaption>δ ", page)) == 3
    assert "Fourier shell correlation" in page
    assert "method joint" in invoke("summarize", sparse.folder).stdout
    for kind in ("tiff", "mrc"):
        sparse.export(kind, "out")
    for name in ("delta", "beta"):
        np.testing.assert_array_equal(tifffile.imread(f"out/{name}.tif"), getattr(sparse, name))
        with mrcfile.open(f"out/{name}.mrc") as file:
            np.testing.assert_array_equal(file.data, getattr(sparse, name))
            assert file.is_volume() and file.voxel_size.tolist() == pytest.approx([PIXEL_M * 1e10] * 3)


def test_stopped_on_three_ranks_and_resumed_on_one(sparse, scans_done):
    with ranks(3, "--device=cpu", "--resume", preludes={1: STOP_IN_JOINT_FIT}) as processes:
        assert set(statuses(processes)) == {ptyrecon.messages.ExitStatus.INTERRUPTED}, all_output()
    assert summary_of("run")["status"] == "interrupted"
    with h5py.File("run/volume.h5") as file:
        assert file.attrs["method"] == "two_step"
    result = invoke(*TRAIN, "--device=cpu", "--resume")
    assert "joint epoch 8/" in result.output and "joint epoch 7/" not in result.output
    assert_same_volume(ptyrecon.open_series("run"), sparse)


@pytest.mark.slow
@pytest.mark.parametrize("size", [3, 5])
def test_any_number_of_ranks_gives_the_same_volume(sparse, size):
    for path in sparse.folder.parent.glob("*.*"):
        shutil.copy(path, ".")
    with ranks(size, "--device=cpu") as processes:
        assert statuses(processes) == [0] * size, all_output()
    assert_same_volume(ptyrecon.open_series("run"), sparse)


@pytest.mark.slow
def test_rank_0_fits_the_volume_alone_if_another_has_died(sparse, scans_done):
    shutil.rmtree("run/scans/proj_9")
    with ranks(2, "--device=cpu", "--resume", "--startup-timeout=10") as (first, second):
        wait_until(lambda: "13 scans." in all_output())
        second.send_signal(signal.SIGKILL)
        assert statuses([first]) == [0], all_output()
    assert_same_volume(ptyrecon.open_series("run"), sparse)


@pytest.mark.slow
def test_a_gpu_gives_the_same_volume(sparse, scans_done, gpu):
    assert_same_volume(train_series("--resume", device="cuda"), sparse, tolerance=2e-3)


@pytest.mark.slow
def test_without_the_joint_fit_or_room_for_it_the_two_steps_stand(sparse, scans_done):
    for assignment, warned in (("series.joint=false", False), ("memory_budget=20 MB", True)):
        series = train_series("--resume", *sets(assignment))
        assert (series.summary["volume"]["method"], series.summary["verdict"]) == ("two_step", "doubtful")
        assert ("no_joint_fit" in codes(series.summary)) == warned
        assert volume_error(series.delta, DELTA)[0] > 1.5 * volume_error(sparse.delta, DELTA)[0]


@pytest.mark.slow
def test_a_joint_fit_that_predicts_worse_is_not_kept(scans_done, monkeypatch):
    monkeypatch.setattr("ptyrecon.engines.voxel_step.PRIOR_WEIGHT", 60)
    summary = train_series("--resume").summary
    assert summary["volume"]["method"] == "two_step"
    assert "no_joint_fit" in codes(summary)


@pytest.mark.slow
def test_a_specimen_that_changed_is_not_called_sound(scans_done):
    for index in range(1, len(ANGLES_DEG), 2):
        phase_rad = particle(ANGLES_DEG[index], pixel_m=1.08 * PIXEL_M)
        write_scan(
            f"proj_{index}.h5", phase_rad, attributes={"angle_deg": ANGLES_DEG[index]}, seed=index, keep=0.3
        )
    summary = train_series("--resume").summary
    assert (summary["verdict"], "poor_joint_fit" in codes(summary)) == ("doubtful", True)


@pytest.mark.slow
def test_a_finished_joint_fit_is_kept_until_a_scans_input_changes(sparse):
    shutil.copytree(sparse.folder.parent, ".", dirs_exist_ok=True)
    assert "joint epoch" not in invoke(*TRAIN, "--device=cpu", "--resume").output
    assert_same_volume(ptyrecon.open_series("run"), sparse)
    with h5py.File("proj_5.h5", "r+") as file:
        file["positions"][3] += 0.1 * PIXEL_M
    assert "joint epoch 1/" in invoke(*TRAIN, "--device=cpu", "--resume").output


@pytest.mark.slow
def test_a_damaged_checkpoint_or_volume_is_made_anew(sparse):
    shutil.copytree(sparse.folder.parent, ".", dirs_exist_ok=True)
    for path in (Path("run/joint/checkpoint/state.npz"), Path("run/volume.h5")):
        path.write_bytes(path.read_bytes()[:5000])
    assert ptyrecon.open_series("run").export("nxtomo")
    assert_same_volume(train_series("--resume"), sparse)


@pytest.mark.slow
def test_scans_need_not_be_stored_in_one_type():
    write_series(Path(), counts=lambda index: 4e6 if index else 1e6, options={"keep": 0.3})
    with h5py.File("proj_0.h5", "r+") as file:
        file["narrow"] = file["frames"][()].astype(np.uint16)
        del file["frames"]
        file.move("narrow", "frames")
    with h5py.File("proj_1.h5") as file:
        assert file["frames"][()].max() > 2**16
    assert volume_error(train_series().delta, DELTA)[0] < 0.06


@pytest.mark.slow
def test_the_joint_fit_settles_on_a_specimen_that_leaves_the_scans():
    write_series(Path(), options={"rows": 6})
    result = invoke(*TRAIN, "--device=cpu", *sets("series.joint=true"))
    assert "blew up" not in result.output
    assert summary_of("run")["volume"]["joint_gain"] > 0.5
    assert "specimen_cut" in codes(summary_of("run"))


@pytest.mark.slow
def test_angles_over_a_narrow_range_are_doubted(scans_done):
    angles = [f"{angle_deg / 3} deg" for angle_deg in ANGLES_DEG]
    assert "narrow_angles" in codes(train_series("--resume", *sets(f"series.angles={angles}")).summary)


@pytest.mark.slow
def test_corrected_angles_take_away_a_volume_that_they_do_not_make(sparse):
    shutil.copytree(sparse.folder.parent, ".", dirs_exist_ok=True)
    series = train_series("--resume", *sets(f"series.angles={['7 deg'] * len(ANGLES_DEG)}"))
    assert codes(series.summary).count("no_volume") == 1
    assert (len(series.names), series.delta) == (len(ANGLES_DEG), None)


@pytest.mark.slow
def test_overwrite_leaves_nothing_of_a_joint_fit(sparse):
    shutil.copytree(sparse.folder.parent, ".", dirs_exist_ok=True)
    train_series("--overwrite", *sets("series.files=proj_[12].h5"))
    assert not {"replaced", "joint", "volume.h5"} & {path.name for path in Path("run").iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        {"train_conf": {"epochs": 20, "refine": ["object", "probe", "positions", "flux", "background"]}},
        {"model": {"probe": {"defocus": "auto", "modes": 2}}, "precision": "float64"},
    ],
)
def test_the_joint_fit_takes_the_scans_model_on_two_ranks(keys):
    write_series(Path(), **keys)
    with ranks(2, "--device=cpu", *sets("series.joint=true")) as processes:
        assert statuses(processes) == [0, 0], all_output()
    series = ptyrecon.open_series("run")
    error, _ = volume_error(series.delta, DELTA)
    shutil.rmtree("run/joint")
    assert series.beta is not None  # read before it is replaced
    assert_same_volume(train_series("--resume", *sets("series.joint=true")), series)
    assert error < 0.06


@pytest.mark.parametrize(
    ("assignments", "words"),
    [
        (["memory_budget=20 MB"], r"series.joint.* voxels needs [\d.]+ MB"),
        (["model.object={slices: 2, thickness: 1 um}"], "one slice"),
        (["series.purpose=stitch"], "for tomography"),
    ],
)
def test_a_joint_fit_that_cannot_be_done_is_refused_before_any_work(assignments, words):
    write_scan("proj_0.h5", particle(), attributes={"angle_deg": 0})
    write_design(series={"files": "proj_*.h5", "purpose": "tomography", "joint": True})
    for flags in ((), ("--dry-run",)):
        assert re.search(words, refusal(*TRAIN, *flags, *sets(*assignments)))
    assert not Path("run").exists()


@pytest.mark.parametrize("angles", [[f"{45 * index} deg" for index in range(2)], slow(None)])
def test_the_shipped_design_simulates_its_own_scans(angles):
    series = ptyrecon.reconstruct_series(
        ptyrecon.load_design("tomo", overrides={"series.angles": angles} if angles else {}), device="cpu"
    )
    assert series.summary["verdict"] == "sound"
    assert not np.allclose(series.phase[0], series.phase[1], atol=0.05)
    if not angles:  # its ball has 0.8 of 2.5 rad across 0.6 of the scan
        delta = 0.8 * 2.5 * 1.55e-10 / (2 * np.pi * 0.6 * 15 * 130e-9)
        assert np.median(series.delta[series.delta > delta / 2]) == pytest.approx(delta, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "method", "most"),
    [
        ("", "two_step", 0.015),
        ("--tilt 1.5 --run-out 3", "two_step", 0.018),
        ("--keep 0.15", "joint", 0.05),
        ("--photons 1e3", "joint", 0.12),
    ],
)
def test_a_series_from_an_independent_simulator(shared, flags, method, most):
    tool = [sys.executable, shared / "tools/make_tomography.py", "."]
    subprocess.run([*tool, "--seed=7", *flags.split()], check=True)
    Path("series.hpar.yaml").rename("scan.hpar.yaml")
    summary = train_series().summary
    _, error, _, mass = subprocess.check_output([*tool, "--score=run/volume.h5"]).split()
    assert (summary["volume"]["method"], summary["verdict"]) == (method, "sound")
    assert float(error) < most
    assert float(mass) == pytest.approx(1, abs=0.01)
    if method == "two_step":
        assert summary["alignment"]["axis_tilt_deg"] == pytest.approx(1.5 * bool(flags), abs=0.1)

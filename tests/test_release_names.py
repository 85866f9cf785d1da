"""Every command, flag, design key, summary key and Python name of the first release, in use.

Nothing here may be removed or renamed: programs that were written against the release rely on it.
"""

import csv
import io
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml
from running import Outcome, invoke, summary_of, train
from scans import make_scan

import ptyrecon

MEASURED = """
Defaults: {short: &short {epochs: 2}}
seed: 3
precision: float64
batch_size: 4
const_local_batch: true
frames_per_epoch: 30
checkpoint_interval: 5 min
memory_budget: 1 GB
data_path: inputs
base_path: outputs
facility_conf: {beamline: {seed: 4}}
data:
  file: scan.h5
  frames: frames
  positions: {file: motors.csv, columns: [sam_y, sam_x]}
  position_unit: nm
  position_axes: [y, x]
  zero_frequency: center
  mask: {file: extra.h5, dataset: mask}
  mask_marks: bad
  find_bad_pixels: false
  dark: {file: extra.h5, dataset: dark}
  gain: 2
  center: [12, 12]
  crop: [20, 20]
  bin: 1
  region: [[0, 0.9], [0, 1]]
  stride: 1
  skip: [5]
  validation_fraction: 0.1
geometry: {radiation: photon, wavelength: 1 A, object_pixel: [10 nm, 10 nm], scan_rotation: 0 deg}
model:
  object: {kind: potential, slices: 2, thickness: 1 um}
  probe: {modes: 2, file: scan.h5, dataset: probe}
train_conf:
  engine: gradient
  epochs: 1
  noise: poisson
  refine: [object, probe, positions, flux, background]
  decay_epochs: 1
  lr: {object: 0.9, probe: 0.8}
  precondition: true
  regularize: {smooth: 0.001, tv: true, depth: true}
  network: {width: 2, depth: 1}
  stages: [*short, {engine: ml, noise: gaussian}, {engine: neural, noise: amplitude}]
truth: {file: scan.truth.h5}
"""
RAW = """
data:
  file: inputs/scan.raw
  raw: {shape: [64, 24, 24], dtype: uint32, offset: 8, gap: 0}
  scan_shape: [8, 8]
  position_axes: auto
  center: auto
geometry: {energy: 300 kV, angular_pixel: [2 mrad, 2 mrad], scan_step: [1.35 A, 1.35 A], scan_rotation: auto}
model: {probe: {defocus: auto, semiangle: 12 mrad}}
train_conf: {engine: dm, epochs: 2}
"""
NEAR = """
data: {file: inputs/scan.h5, frames: frames, positions: {dataset: positions}}
geometry:
  {radiation: photon, energy: 12 keV, propagation: near, distance: 1 mm, detector_pixel: [1 um, 1 um],
   focus_to_sample: 0.01 mm}
train_conf: {epochs: 1}
"""
PATTERN = """
simulate:
  scan_shape: [5, 5]
  frame_shape: [24, 24]
  counts_per_frame: 100000
  scan_jitter: 0.2
  validation_fraction: 0.1
  object: {pattern: grains, phase: 0.5 rad, absorption: 0.1, slices: 2, thickness: 2 nm}
  probe: {modes: 2, semiangle: 15 mrad, defocus: 5 nm}
geometry: {energy: 300 kV, angular_pixel: [3 mrad, 3 mrad], scan_step: [0.8 A, 0.8 A]}
model: {probe: {defocus: 5 nm}}
train_conf: {epochs: 1}
"""
CRYSTAL = """
simulate:
  crystal: PTO3.xtl
  scan_shape: [4, 4]
  frame_shape: [24, 24]
  dose: 1e5 e/A2
  object: {thickness: 4.2 A}
  probe: {semiangle: 15 mrad}
geometry: {energy: 300 kV, angular_pixel: [3 mrad, 3 mrad], scan_step: [0.8 A, 0.8 A]}
train_conf: {epochs: 1}
truth: {crystal: PTO3.xtl, thickness: 4.2 A}
"""
SUMMARY_KEYS = {
    "": """format_version status design facility exp_name launcher backend device world_size local_batch_size
        global_batch_size num_frames epochs_planned epochs_done data_id final timing calibration cleaning
        refinement warnings frc history""",
    "final": "misfit val_loss val_misfit chi2 nrmse resolution_m resolution_limit",
    "timing": "load_s train_s comm_s frames_per_s",
    "calibration": "probe_scale",
    "cleaning": """center crop bin mean_dark gain unchosen_frames masked_pixels marked_pixels empty_frames""",
    "refinement": "defocus_m affine scan_scale scan_turn_deg jitter_rms_px flux_rms background_counts",
    "frc": "frequency_per_m correlation threshold",
}
HISTORY_KEYS = "epoch engine frames loss misfit val_loss val_misfit nrmse train_s"
ROW_KEYS = """run status val_loss misfit nrmse resolution_m train_s world_size epochs_done warnings data_id
    error comparable"""


@pytest.fixture(autouse=True)
def inputs(own_folder_and_no_launcher):
    folder = Path("inputs")
    folder.mkdir()
    scan = make_scan()
    scan.write(folder)
    np.savetxt(
        folder / "motors.csv", 1e9 * scan.positions_m, delimiter=",", header="sam_y,sam_x", comments=""
    )
    with h5py.File(folder / "extra.h5", "w") as file:
        file.update(mask=np.eye(24) * (np.arange(24) < 4), dark=np.zeros((24, 24)))
    (folder / "scan.raw").write_bytes(bytes(8) + scan.frames.tobytes())
    Path("PTO3.xtl").write_bytes((Path(__file__).parents[1] / "designs/PTO3.xtl").read_bytes())
    designs = {"measured": MEASURED, "raw": RAW, "near": NEAR, "pattern": PATTERN, "crystal": CRYSTAL}
    for name, text in designs.items():
        Path(f"{name}.hpar.yaml").write_text(text)


def succeeds(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def assert_has(found, names):
    assert set(names.split()) <= set(found)


def test_the_keys_of_a_measured_scan_and_what_its_run_writes():
    succeeds("train", "--design", "measured", "--facility", "beamline", "--frc", "--device", "cpu")
    run = Outcome.of("outputs/measured")
    for section, keys in SUMMARY_KEYS.items():
        assert_has(run.summary[section] if section else run.summary, keys)
    assert_has(run.summary["history"][0], HISTORY_KEYS)
    assert [entry["engine"] for entry in run.summary["history"]] == ["gradient", "gradient", "ml", "neural"]
    assert "photon_error" in run.summary["history"][2]
    assert all({"code", "message"} <= warning.keys() for warning in run.summary["warnings"])
    assert (run.summary["format_version"], run.summary["history"][0]["frames"]) == (1, 30)

    assert_has(run.arrays, "object phase probe positions recorded_positions flux background used")
    assert_has(run.attributes, "pixel_m origin_m")
    assert (run.arrays["object"].shape[0], run.arrays["probe"].shape) == (2, (2, 20, 20))
    with h5py.File("outputs/measured/recon.h5") as file:
        assert_has(file.attrs, "format_version radiation propagation wavelength_m")
        assert file["phase"].attrs["unwrapped"] == 1
    resolved = yaml.safe_load(Path("outputs/measured/resolved.hpar.yaml").read_bytes())
    assert (resolved["seed"], resolved["data"]["gain"]) == (4, 2)


def test_the_keys_of_a_raw_electron_scan_with_auto_geometry():
    run = train(design="raw")
    assert_has(run.summary["calibration"], "center position_axes scan_rotation_deg defocus_m")
    assert_has(run.summary["timing"], "calibrate_s")
    assert_has(run.summary["cleaning"], "hot_pixels dead_pixels")
    assert_has(run.summary["history"][0], "fourier_error photon_error exit_error")
    assert "projected_potential" in run.arrays


def test_the_keys_of_the_near_field_and_of_an_earlier_start():
    first = train(design="near")
    assert first.attributes["pixel_m"] == pytest.approx([1e-6 / 101] * 2, rel=1e-6, abs=0)
    again = train("--set=model.start_from=run/recon.h5", "--epochs=0", design="near", folder="again")
    np.testing.assert_allclose(again.arrays["phase"], first.arrays["phase"], atol=1e-5)


@pytest.mark.parametrize(("design", "frames"), [("pattern", 25), ("crystal", 16)])
def test_the_keys_of_a_simulation(design, frames):
    summary = train(design=design).summary
    assert summary["num_frames"] == frames
    assert "nrmse" in summary["final"]


@pytest.mark.parametrize(
    ("data_name", "exp_name", "base_path", "frames", "verbosity"),
    [
        ("--data-name", "--exp-name", "--base-path", "--num-glob-samp", "--verbosity"),
        ("--dataName", "--expName", "--basePath", "--numGlobSamp", "-v"),
        ("--dataName", "--expName", "--basePath", "-n", "-v"),
    ],
)
def test_the_flags_of_train(data_name, exp_name, base_path, frames, verbosity):
    command = ["train", "--design", "inputs/scan", "--facility", "local", "--device", "cpu"]
    command += [data_name, "scan", exp_name, "named", frames, 10, verbosity, 0, "--set", "seed=1"]
    command += ["--startup-timeout", 60, "--step-timeout", 60]
    assert succeeds(*command, "--epochs", 1) == ""
    succeeds(*command, "--epochs", 2, "--resume")
    assert [entry["frames"] for entry in summary_of("runs/named")["history"]] == [10, 10]
    succeeds(*command, "--epochs", 1, "--overwrite")
    assert summary_of("runs/named")["epochs_done"] == 1
    succeeds(*command, base_path, "exact")
    assert summary_of("exact")["exp_name"] == "named"
    plan = succeeds(*command, "--dry-run", "--world-size", 2, "--stop-after", 100)
    assert yaml.safe_load(plan)["frames_per_epoch"] == 10
    assert "# world_size: 2" in plan


@pytest.mark.parametrize(
    "facility", ["local", "perlmutter", "corigpu", "frontier", "polaris", "summit", "summitlogin", "crusher"]
)
def test_the_facilities_and_shipped_designs(facility):
    for design in ("demo", "pto3"):
        assert "runs" in ptyrecon.load_design(design, facility=facility).to_dict()["base_path"]


def test_the_other_commands():
    assert ptyrecon.__version__ in succeeds("--version")
    assert succeeds("-h") == succeeds("--help")
    for flags in ((), ("--overwrite",)):
        succeeds(
            "simulate",
            "--design",
            "pattern",
            "--out",
            "made",
            "--facility",
            "local",
            "--set",
            "seed=1",
            *flags,
        )
        succeeds(
            "inspect", "made.h5", "--write-design", "my", "--picture", "my.png", "--set", "seed=1", *flags
        )
    assert all(Path(name).exists() for name in ("made.truth.h5", "my.hpar.yaml", "my.png"))

    train(design="made")
    assert "completed" in succeeds("summarize", "run", "--format", "table")
    assert_has(json.loads(succeeds("summarize", "run", "--format", "json"))[0], f"{ROW_KEYS} settings")
    assert_has(next(csv.DictReader(io.StringIO(succeeds("summarize", "run", "--format", "csv")))), ROW_KEYS)
    for kind in ("tiff", "cxi"):
        succeeds("export", "run", "--to", kind, "--out", "exported")
    files = "phase.tif amplitude.tif probe_amplitude.tif probe_phase.tif projected_potential.tif recon.cxi"
    assert_has([path.name for path in Path("exported").iterdir()], files)


def test_a_failed_run_names_its_error(monkeypatch):
    def full_disk(*_, **__):
        raise OSError("the disk is full")

    monkeypatch.setattr(h5py.Group, "__setitem__", full_disk)
    assert invoke("train", "--design=inputs/scan", "--base-path=run").exit_code == 1
    assert summary_of("run")["status"] == "failed"
    assert "the disk is full" in summary_of("run")["error"]


def test_the_python_names():
    assert_has(ptyrecon.__all__, "Design InputError Result __version__ load_design open_result reconstruct")
    design = ptyrecon.load_design(design="measured", facility="beamline", overrides={"data.skip": [6]})
    assert isinstance(design, ptyrecon.Design)
    assert (design.name, design.to_dict()["data"]["skip"]) == ("measured", [6])
    result = ptyrecon.reconstruct(
        design=design, folder="run", resume=False, overwrite=True, frc=False, device="cpu", verbosity=0
    )
    opened = ptyrecon.open_result(run=result.folder)
    assert isinstance(opened, ptyrecon.Result)
    stored = Outcome.of("run")
    for name in ("object", "phase", "probe", "flux", "background"):
        np.testing.assert_array_equal(getattr(opened, name), stored.arrays[name])
    np.testing.assert_array_equal(opened.positions_m, stored.arrays["positions"])
    assert opened.pixel_m == tuple(stored.attributes["pixel_m"])
    assert opened.origin_m == tuple(stored.attributes["origin_m"])
    assert opened.summary == stored.summary
    assert opened.export(to="cxi", folder="exported") == [Path("exported/recon.cxi")]
    with pytest.raises(ptyrecon.InputError):
        ptyrecon.open_result("inputs")

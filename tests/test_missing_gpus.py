"""A job with GPUs that torch cannot use. The builds of torch and the device files are pretended."""

import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from running import codes, invoke, refusal, summary_of
from scans import make_scan
from specimens import particle, write_design, write_scan

import ptyrecon
from ptyrecon.cluster import missing_gpus
from ptyrecon.cluster.missing_gpus import why_gpus_are_unused

JOB = {"SLURM_JOB_ID": "12"}
GIVEN = JOB | {"SLURM_GPUS_ON_NODE": "4"}
TRAIN = ("train", "--design=scan", "--base-path=run", "--epochs=0")
ANNOUNCEMENT = "Running on CPUs, not GPUs."
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update your driver."


@pytest.fixture(autouse=True)
def machine(own_folder_and_no_launcher, monkeypatch):
    """Without GPUs, and with a CPU-only torch, until the test calls this for another."""
    devices = Path("dev").absolute()
    devices.mkdir()
    monkeypatch.setattr(missing_gpus, "DEVICE_FOLDER", devices)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for name in [name for name in os.environ if name.endswith("_VISIBLE_DEVICES")]:
        monkeypatch.delenv(name)

    def pretend(*files, cuda=None, hip=None, complaint="No GPUs are available\nand more"):
        for name in files:
            (devices / name).touch()
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "init", mock.Mock(side_effect=RuntimeError(complaint)))

    pretend()
    return pretend


@pytest.fixture
def given_gpus(machine, monkeypatch):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "4")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SLURM_GPUS_ON_NODE", "4"),
        ("SLURM_JOB_GPUS", "0"),
        ("SLURM_STEP_GPUS", "2,3"),
        ("CUDA_VISIBLE_DEVICES", "0"),
        ("CUDA_VISIBLE_DEVICES", "GPU-8932f937"),
        ("CUDA_VISIBLE_DEVICES", "MIG-8932f937"),
        ("ROCR_VISIBLE_DEVICES", "4"),
        ("HIP_VISIBLE_DEVICES", "0,1"),
    ],
)
def test_a_variable_that_gives_gpus_is_cited(name, value):
    assert f"({name}={value})" in why_gpus_are_unused({name: value})


@pytest.mark.parametrize(
    "env",
    [
        {},
        JOB,
        {"SLURM_GPUS_ON_NODE": "0"},
        {"SLURM_JOB_GPUS": ""},
        *[{"CUDA_VISIBLE_DEVICES": value} for value in ("", "-1", "-1,0", "NoDevFiles")],
    ],
)
def test_variables_that_give_none(env):
    assert why_gpus_are_unused(env) is None


@pytest.mark.parametrize("job", ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"])
def test_a_facility_counts_only_inside_a_job(job):
    assert "facility" in why_gpus_are_unused({job: "12"}, facility_has_gpus=True)
    assert why_gpus_are_unused({}, facility_has_gpus=True) is None


@pytest.mark.parametrize(("file", "maker"), [("nvidia3", "NVIDIA"), ("kfd", "AMD")])
def test_device_files_count_unless_the_cards_are_hidden_or_barred(machine, monkeypatch, file, maker):
    machine(file)
    assert f"has an {maker} GPU" in why_gpus_are_unused({})
    assert why_gpus_are_unused({"CUDA_VISIBLE_DEVICES": ""}) is None
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert why_gpus_are_unused({}) is None


def test_a_driver_without_a_card_is_no_sign(machine):
    machine("nvidiactl", "nvidia-uvm")
    assert why_gpus_are_unused({}) is None


@pytest.mark.parametrize(
    ("files", "build", "cause", "cure"),
    [
        ([], {}, "is a CPU-only build", "or a ROCm build for AMD's"),
        (["kfd"], {}, "is a CPU-only build", "Install a ROCm build"),
        (["kfd"], {"cuda": "12.8"}, "is a CUDA build, and the cards are AMD's", "Install a ROCm build"),
        (["nvidia0"], {"hip": "6.4"}, "is a ROCm build, and the cards are NVIDIA's", "Install a CUDA build"),
        (["nvidia0"], {"cuda": "13.0", "complaint": OLD_DRIVER}, "built for CUDA 13.0", "CUDA 12.4 or older"),
        (["nvidia0", "kfd"], {"hip": "6.4"}, "(No GPUs are available)", "rocm-smi"),
        ([], {"cuda": "12.8"}, "(No GPUs are available)", "nvidia-smi"),
    ],
)
def test_the_cause_and_the_cure(machine, files, build, cause, cure):
    machine(*files, **build)
    reason = why_gpus_are_unused(GIVEN)
    assert cause in reason
    assert cure in reason


def test_a_variable_that_hides_the_jobs_gpus_is_the_cause_if_the_build_heeds_it(machine):
    machine("nvidia0", cuda="12.8")
    assert "CUDA_VISIBLE_DEVICES='-1' hides" in why_gpus_are_unused(GIVEN | {"CUDA_VISIBLE_DEVICES": "-1"})
    assert "hides" not in why_gpus_are_unused(GIVEN | {"HIP_VISIBLE_DEVICES": "-1"})


def test_auto_warns_once_in_the_log_and_in_the_summary_and_cpu_does_not(given_gpus):
    make_scan().write()
    result = invoke(*TRAIN, "--verbosity=0")
    assert result.exit_code == 0
    assert result.stderr.count(ANNOUNCEMENT) == 1
    assert ANNOUNCEMENT in Path("run/train.log").read_text().splitlines()[0]
    assert codes(summary_of("run"))[0] == "gpus_unused"

    assert ANNOUNCEMENT not in invoke(*TRAIN, "--resume", "--device=cpu").output
    assert "gpus_unused" not in codes(summary_of("run"))


def test_the_warning_comes_before_the_frames_are_opened(given_gpus):
    make_scan().write()
    Path("scan.h5").write_text("not a scan")
    assert refusal(*TRAIN).startswith(f"Warning: {ANNOUNCEMENT}")


def test_cuda_is_refused_with_the_cause(machine):
    make_scan().write()
    machine("kfd", cuda="12.8")
    assert "the cards are AMD's. Install a ROCm build" in refusal(*TRAIN, "--device=cuda")


@pytest.mark.parametrize(
    ("flags", "env", "warns"),
    [
        (["--facility=frontier"], JOB, True),
        (["--facility=frontier"], {}, False),  # a login node
        (["--facility=frontier", "--device=cpu"], JOB, False),
        (["--facility=perlmutter"], JOB, False),  # one of its nodes without GPUs
        (["--facility=perlmutter"], GIVEN, True),
    ],
)
def test_a_dry_run(flags, env, warns):
    make_scan().write()
    with mock.patch.dict(os.environ, env):
        result = invoke(*TRAIN, "--dry-run", *flags)
    assert result.exit_code == 0
    assert (ANNOUNCEMENT in result.stderr) == warns


def test_python_warns_by_the_facility_alone(monkeypatch, capsys):
    make_scan().write()
    monkeypatch.setenv("PBS_JOBID", "12")
    design = ptyrecon.load_design(
        "scan", facility="polaris", overrides={"train_conf.stages": [{"epochs": 0}]}
    )
    assert "gpus_unused" in codes(ptyrecon.reconstruct(design, folder="run", verbosity=0).summary)
    assert ANNOUNCEMENT in capsys.readouterr().err


def test_a_series_warns_in_its_own_log_and_summary(given_gpus):
    for seed in range(2):
        write_scan(Path(f"scan_{seed}.h5"), particle(0, (0, 0)), seed=seed)
    write_design(
        Path(), series={"files": "scan_*.h5", "purpose": "tomography", "angles": ["0 deg", "90 deg"]}
    )
    result = invoke(*TRAIN, "--epochs=1")  # empty objects cannot be aligned
    assert result.exit_code == 0, result.output
    assert ANNOUNCEMENT in Path("run/train.log").read_text().splitlines()[0]
    assert codes(ptyrecon.open_series("run").summary).count("gpus_unused") == 1

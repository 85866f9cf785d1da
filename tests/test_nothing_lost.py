"""A user's files, earlier runs and finished fits survive wrong folders, full disks, closed terminals."""

import os
import pty
import shutil
import signal
from pathlib import Path

import h5py
import matplotlib.image
import numpy as np
import pytest
import tifffile
from running import (
    Outcome,
    all_output,
    assert_same_run,
    invoke,
    ranks,
    refusal,
    slow,
    start,
    statuses,
    summary_of,
    train,
    wait_for_epoch,
)
from scans import make_scan

DM = "--set=train_conf.stages=[{engine: dm, epochs: 2}]"
TRAIN = ("train", "--design=scan", "--base-path=run", "--device=cpu")


@pytest.fixture(autouse=True)
def scan(own_folder_and_no_launcher):
    make_scan().write()


def contents(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {str(path): path.read_bytes() for path in files}


def put(name):
    """A user's file, which is much like what a run would write under that name."""
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".h5":
        shutil.copy("scan.h5", path)
    elif path.suffix == ".png":
        matplotlib.image.imsave(path, np.eye(800, 1200))
    elif path.suffix == ".tif":
        tifffile.imwrite(path, np.eye(9, dtype="f4"), imagej=True, metadata={"unit": "micron"})
    else:
        path.write_text("2026-03-01 10:00:00,123 INFO Epoch 1\n\x06misfit\n")
    return path


@pytest.mark.parametrize(
    "name",
    [
        "report.html",
        "recon.png",
        "recon.h5",
        "train.log",
        "sum_train.yaml",
        "resolved.hpar.yaml",
        ".lock",
        "tb",
        "checkpoint",
        "checkpoint/state.npz",
        "checkpoint/frames-raw/1.tif",
        "checkpoint/half-done/notes.txt",
    ],
)
@pytest.mark.parametrize("flags", [(), ("--overwrite",), ("--resume",)])
def test_a_user_s_file_in_the_way_is_refused(name, flags):
    mine = put(f"run/{name}")
    before = mine.read_bytes()
    assert f"run/{name.split('/')[0]}" in refusal(*TRAIN, *flags)
    assert mine.read_bytes() == before


def test_a_user_s_files_among_a_run_s_stay():
    train(DM, draw=True)
    mine = [put(f"run/{name}") for name in ("checkpoint/frames-raw/1.tif", ".notes.replaced", "export/a.tif")]
    mine.append(curves := Path("run/tb/events.out.tfevents.1"))
    curves.write_text("mine")
    train(DM, "--resume", "--epochs=3")
    train("--overwrite")
    assert all(path.exists() for path in mine)
    assert len(list(Path("run/tb").iterdir())) == 1
    put("run/report.html")
    assert "report.html is in the way" in refusal(*TRAIN, "--overwrite")


def test_a_user_s_curves_stay_though_they_are_named_like_ours():
    mine = put("run/tb/events.out.tfevents.1")
    train("--overwrite")
    assert mine.exists()


@pytest.mark.parametrize(
    ("key", "setting"),
    [
        ("data.positions.file", "data.positions={file: run/recon.h5, dataset: positions}"),
        ("data.mask.file", "data.mask={file: link.h5, dataset: mask}"),
        ("model.probe.file", "model.probe={file: run/recon.h5, dataset: probe, defocus: null}"),
        ("model.probe.file", "model.probe={file: r*/recon.h5, dataset: probe, defocus: null}"),
        ("model.start_from", "model.start_from=run"),
    ],
)
def test_no_input_can_be_an_output(key, setting):
    train()
    Path("link.h5").symlink_to("run/recon.h5")
    before = contents()
    assert f"{key}: " in refusal(*TRAIN, "--overwrite", f"--set={setting}")
    assert contents() == before


def test_the_scan_is_not_replaced_by_its_result():
    put("run/recon.h5")
    assert "is an input" in refusal(*TRAIN, "--overwrite", "--data-name=run/recon.h5")
    assert Path("run/recon.h5").read_bytes() == Path("scan.h5").read_bytes()


def test_a_resolved_design_that_is_run_again_stays_as_it_was_edited():
    train()
    edited = Path("run/resolved.hpar.yaml").read_text() + "# my notes\n"
    Path("run/resolved.hpar.yaml").write_text(edited)
    for flag in ("--resume", "--overwrite"):
        assert train(flag, "--epochs=3", design="run/resolved").summary["epochs_done"] == 3
        assert Path("run/resolved.hpar.yaml").read_text() == edited


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("phase.tif", ("export", "run", "--to=tiff", "--out=.")),
        ("recon.cxi", ("export", "run", "--to=cxi", "--out=.")),
        ("look.png", ("inspect", "scan.h5", "--picture=look.png")),
    ],
)
def test_other_commands_replace_only_their_own_files(name, command):
    train()
    put(name)
    before = contents()
    assert name in refusal(*command)
    assert contents() == before
    Path(name).unlink()
    assert [invoke(*command).exit_code for _ in range(2)] == [0, 0]


def test_the_exports_of_a_replaced_run_are_marked():
    train()
    invoke("export", "run", "--to=tiff")
    train("--overwrite")
    assert not Path("run/export").exists()
    assert Path("run/export-outdated/phase.tif").exists()
    assert not list(Path("run").rglob("*.replaced"))


def test_the_resolution_is_kept_while_the_result_is_the_same():
    first = train("--frc").summary
    again = train("--resume").summary
    assert again["final"]["resolution_m"] == pytest.approx(first["final"]["resolution_m"], rel=1e-6, abs=0)
    assert again["frc"].keys() == first["frc"].keys()
    assert "resolution_m" not in train("--resume", "--epochs=3").summary["final"]


def test_a_name_that_is_not_utf8_is_refused():
    name = os.fsdecode(b"caf\xe9")
    assert start("train", "--design=scan", "--exp-name", name, output="out").wait() == 2
    assert Path("out").read_text().splitlines() == [
        "Error: the run's name, caf\\udce9, is not UTF-8 text. Choose another --exp-name."
    ]
    assert start("train", "--design=scan", f"--base-path={name}/run", output="out", draw=True).wait() == 0


def limit_of(size_bytes):
    return f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({size_bytes}, {size_bytes}))"


def limited(size_bytes, *arguments, draw=False):
    """The status and the errors of a command that may write no file above that size."""
    ours, theirs = pty.openpty()  # to which the limit does not apply
    process = start(*arguments, output=os.ttyname(theirs), prelude=limit_of(size_bytes), draw=draw)
    status = process.wait(timeout=120)
    os.write(theirs, b"\n")
    os.set_blocking(ours, False)
    with os.fdopen(ours, "rb") as terminal, os.fdopen(theirs, "wb"):
        output = terminal.read().decode()
    assert "Traceback" not in output, output
    leftovers = [path for path in Path().rglob(".*") if path.suffix in (".partial", ".replaced")]
    assert leftovers == []
    return status, [line for line in output.splitlines() if line.startswith(("Error:", "Warning: A check"))]


def test_a_result_is_saved_though_its_checkpoint_is_not():
    whole = train(DM, folder="whole")
    for flag in ("--resume", "--overwrite"):
        status, (error,) = limited(150_000, *TRAIN, "-v0", DM, flag)
        assert status == 1
        assert "run/checkpoint/state.npz: File too large" in error
        assert not list(Path("run").glob("checkpoint/*"))
        assert_same_run(Outcome.of("run"), whole)
    assert "state.npz" in summary_of("run")["error"]


def test_ranks_go_on_when_one_cannot_write_its_part_of_a_checkpoint():
    flags = ("--device=cpu", DM, "--set=checkpoint_interval=0.001 s")
    with ranks(2, *flags, preludes={1: limit_of(150_000)}) as processes:
        assert statuses(processes) == [1, 1], all_output()
    assert all_output().count("Error:") == all_output().count("A checkpoint could not") == 1
    assert summary_of("run")["status"] == "completed"
    assert not list(Path("run").glob("checkpoint/*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "size_bytes", [0, 300, 20_000, 150_000, *map(slow, (60, 900, 1500, 4000, 60_000, 250_000))]
)
@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
def test_a_full_disk_costs_no_earlier_result(size_bytes, flag):
    train(DM, draw=True)
    before = contents("run")
    status, errors = limited(size_bytes, *TRAIN, "-v0", DM, "--epochs=3", flag, draw=size_bytes > 150_000)
    assert (status in (1, 2), len(errors)) == (True, 1), errors
    assert "run/" in errors[0] and "File too large" in errors[0]
    after = contents("run")
    if after["run/recon.h5"] != before["run/recon.h5"]:
        assert Outcome.of("run").summary["epochs_done"] == 3
    elif flag == "--overwrite":
        assert after == before
    if flag == "--resume":
        assert len(list(Path("run/checkpoint").glob("frames-*"))) == 1
        assert train(DM, "--epochs=3", "--resume").summary["status"] == "completed"


@pytest.mark.slow
@pytest.mark.parametrize("size_bytes", [0, 2000, 8000])
@pytest.mark.parametrize(
    "command",
    [
        ("export", "run", "--to=tiff", "--out=out"),
        ("export", "run", "--to=cxi", "--out=out"),
        ("simulate", "--design=demo", "--set=simulate.scan_shape=3", "--out=out/scan", "--overwrite"),
        ("inspect", "scan.h5", "--picture=out/look.png"),
    ],
)
def test_a_full_disk_gives_other_commands_one_message(command, size_bytes):
    train("--epochs=1")
    for _ in range(2):  # into a new folder, and over earlier files
        before = contents()
        status, (error,) = limited(size_bytes, *command)
        assert (status, contents()) == (2, before)
        assert "cannot write out/" in error and "File too large" in error
        assert invoke(*command).exit_code == 0


def test_a_closed_terminal_stops_the_run_with_its_work_saved():
    ours, theirs = pty.openpty()
    process = start(*TRAIN, "--epochs=100000", output=os.ttyname(theirs), variables={"TERM": "xterm"})
    wait_for_epoch()
    os.close(theirs)
    os.close(ours)
    process.send_signal(signal.SIGHUP)
    assert process.wait(timeout=60) == 75
    assert "Stopped by SIGHUP" in Path("run/train.log").read_text()
    with h5py.File("run/recon.h5") as file:
        assert np.ptp(file["phase"]) > 0.1


def test_under_nohup_it_goes_on():
    nohup = "import signal; signal.signal(signal.SIGHUP, signal.SIG_IGN)"
    process = start(*TRAIN, "--epochs=100000", output="out", prelude=nohup)
    wait_for_epoch()
    process.send_signal(signal.SIGHUP)
    wait_for_epoch(summary_of("run")["epochs_done"] + 5)
    process.send_signal(signal.SIGTERM)
    assert process.wait(timeout=60) == 75
    assert "Stopped by SIGTERM" in Path("out").read_text()

import errno
import fcntl
import os
import pty
import shutil
import subprocess
import sys
import tarfile
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from matplotlib.image import imread
from running import COMMAND, assert_same_run, invoke, refusal, start, summary_of, train
from scans import make_scan

from ptyrecon.io import lock
from ptyrecon.messages import InputError

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def scan(own_folder_and_no_launcher):
    make_scan().write()


def test_what_a_run_leaves():
    summary = train(
        "--set=train_conf.stages=[{epochs: 1}, {epochs: 9}]", "--epochs=2", "-n", 21, draw=True
    ).summary
    names = {
        "sum_train.yaml",
        "recon.h5",
        "recon.png",
        "report.html",
        "tb",
        "resolved.hpar.yaml",
        "train.log",
        "checkpoint",
        ".lock",
    }
    assert {path.name for path in Path("run").iterdir()} == names
    expected = {
        "format_version": 1,
        "status": "completed",
        "design": "scan",
        "facility": "local",
        "exp_name": "run",
    }
    expected |= {"world_size": 1, "num_frames": 64, "epochs_done": 3, "launcher": "none", "backend": "none"}
    assert expected.items() <= summary.items()
    assert [(entry["epoch"], entry["frames"]) for entry in summary["history"]] == [(1, 21), (2, 21), (3, 21)]
    assert summary["timing"].keys() == {"load_s", "train_s", "comm_s", "frames_per_s", "sent_bytes_per_step"}
    assert "epoch 3/3" in Path("run/train.log").read_text()
    assert imread("run/recon.png")[..., :3].std() > 0.1


def test_the_resolved_design_runs_again_from_anywhere(tmp_path, monkeypatch):
    first = train("--set=data.validation_fraction=0.1", "--set=seed=5", "--numGlobSamp=40", folder="a $b/run")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert_same_run(train(design=tmp_path / "a $b/run/resolved"), first, 0)


def test_an_earlier_run_is_never_overwritten_unasked():
    quick = ("train", "--design=scan", "--epochs=0")
    for flags in ([], [], ["--expName=named", "--dataName=scan"], ["--basePath=exact"]):
        assert invoke(*quick, *flags).exit_code == 0
    assert {path.name for path in Path("runs").iterdir()} == {"scan", "scan-2", "named"}
    Path("exact/notes.txt").touch()
    before = Path("exact/recon.h5").read_bytes()
    assert "already holds a run" in refusal(*quick, "--exp-name=named")
    assert "already holds a run" in refusal(*quick, "--base-path=exact")
    refusal(*quick, "--base-path=exact", "--overwrite", "--set=data.frames=absent")
    assert Path("exact/recon.h5").read_bytes() == before
    assert train("--overwrite", folder="exact").summary["epochs_done"] == 2
    assert Path("exact/notes.txt").exists()


def test_a_folder_in_use_is_refused():
    Path("run").mkdir()
    held = lock.FolderLock(Path("run"))
    assert f"in use by process {os.getpid()}" in refusal(
        "train", "--design=scan", "--base-path=run", "--resume"
    )
    held.release()
    train("--resume")


def test_a_lease_stands_in_where_the_file_system_has_no_locks(monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "no locks")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    monkeypatch.setattr(lock, "RENEWAL_S", 0.05)
    monkeypatch.setattr(lock, "LEASE_S", 1.5)
    Path(lock.LOCK_NAME).write_text("process 1 on a dead node; 0\n")
    held = lock.FolderLock(Path())
    with pytest.raises(InputError, match="in use by"):
        lock.FolderLock(Path())
    held.release()
    lock.FolderLock(Path()).release()


def test_summarize_shows_names_as_text_without_torch():
    name = "[bold red]x[/oops] $\\bad$ \x1b[2J"
    run = train(f"--exp-name={name}", draw=True)
    script = "import sys; from ptyrecon.cli import main; main(standalone_mode=False);"
    script += "assert 'torch' not in sys.modules"
    output = subprocess.check_output([sys.executable, "-c", script, "summarize", "run"], text=True)
    assert name.replace("\x1b", "\\x1b") in output
    assert "completed, 2 of 2 epochs" in output
    assert f"misfit {run.summary['final']['misfit']:.4g}" in output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "is not a run"),
        ("{", "cannot read"),
        ("format_version: 2", "Upgrade"),
        ("format_version: 1", "damaged"),
    ],
)
def test_summarize_refuses_what_is_no_summary(text, message):
    if text:
        Path("sum_train.yaml").write_text(text)
    assert message in refusal("summarize", ".")


def test_a_terminal_gets_a_bar_and_a_pipe_plain_lines():
    piped = invoke("train", "--design=scan").stdout
    assert "epoch 2/2" in piped
    assert "\x1b" not in piped
    assert invoke("train", "--design=scan", "-v0").stdout == ""
    ours, theirs = pty.openpty()
    process = start("train", "--design=scan", output=os.ttyname(theirs), variables={"TERM": "xterm"})
    shown = os.read(ours, 4096)  # by now it has the terminal open
    os.close(theirs)
    with suppress(OSError):  # how a closed terminal says that it has no more
        while part := os.read(ours, 4096):
            shown += part
    os.close(ours)
    assert process.wait() == 0
    assert "━" in shown.decode()


def install_from_the_source_archive(tmp_path):
    """Into site/."""

    def build(kind, source):
        script = f"from setuptools import build_meta; build_meta.build_{kind}({str(tmp_path)!r})"
        subprocess.run([sys.executable, "-c", script], cwd=source, check=True, capture_output=True)

    build("sdist", ROOT)
    with tarfile.open(next(Path().glob("*.tar.gz"))) as archive:
        archive.extractall("source", filter="data")
    build("wheel", next(Path("source").iterdir()))
    with zipfile.ZipFile(next(Path().glob("*.whl"))) as wheel:
        wheel.extractall("site")


def test_a_wheel_built_without_a_compiler_has_every_file(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", "false")
    install_from_the_source_archive(tmp_path)
    modules = {path.relative_to(ROOT) for path in (ROOT / "ptyrecon").rglob("*.py")}
    assert all(Path("site", module).exists() for module in modules)
    assert (
        Path("site/ptyrecon/batch/perlmutter.sh").exists() and Path("site/ptyrecon/designs/PTO3.xtl").exists()
    )


@pytest.mark.slow
def test_a_wheel_built_from_the_source_archive_runs_the_demo(tmp_path):
    install_from_the_source_archive(tmp_path)
    assert list(Path("site/ptyrecon/kernels/cpu").glob("_kernel*.so")) or not shutil.which("cc")
    command = [*COMMAND, "train", "--design=demo", "--facility=perlmutter", "--epochs=4"]
    subprocess.run(command, cwd="site", check=True)  # the working folder comes first on Python's path
    assert summary_of("site/runs/ptyrecon/demo")["final"]["nrmse"] < 0.1

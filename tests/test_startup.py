"""What keeps a short run short. benchmarks/startup.py times it."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from pkgutil import resolve_name
from unittest import mock

from running import train
from scans import make_scan

SLOW_TO_IMPORT = {
    "gemmi",
    "matplotlib.pyplot",
    "mrcfile",
    "scipy.optimize",
    "scipy.signal",
    "skimage",
    "tifffile",
    "torch._dynamo",
    "torch.utils.tensorboard",
    "zarr",
}


def test_a_plain_run_writes_everything_without_the_slow_imports(own_folder_and_no_launcher):
    make_scan().write()
    command = [sys.executable, "-X", "importtime", "-m", "ptyrecon", "train", "--design=scan"]
    ended = subprocess.run([*command, "--base-path=run", "--device=cpu"], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    modules = {line.rpartition("|")[2].strip() for line in ended.stderr.splitlines()}
    # A package that `importlib` loads is listed only by its parts.
    packages = {module.rpartition(".")[0] for module in modules}
    assert "torch" in modules
    assert not (modules | packages) & SLOW_TO_IMPORT
    assert "open report.html first" in ended.stdout
    assert {"recon.h5", "recon.png", "report.html", "tb"} <= {path.name for path in Path("run").iterdir()}


def test_leaving_early_keeps_the_status_the_output_and_exit_handlers(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    script = """
import atexit, sys
from ptyrecon.cli import main

@main.command()
def end():
    atexit.register(print, "handled")
    sys.exit(75)

main(["end"])
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (75, "handled\n")


def test_a_design_is_loaded_once_and_its_scan_opened_once():
    scan = make_scan()
    scan.frames = scan.frames * 7  # a gain, whose cure changes the design
    scan.write(search="auto")
    watched = ("design.loading._read", "data.scan_file.open_scan_file", "io.formats._open_file")
    with ExitStack() as patches:
        spies = [
            patches.enter_context(mock.patch(f"ptyrecon.{name}", wraps=resolve_name(f"ptyrecon.{name}")))
            for name in watched
        ]
        run = train("--set=data.center=auto", "--set=data.gain=auto")
    assert {"center", "gain"} <= run.summary["calibration"].keys()
    assert [spy.call_count for spy in spies] == [1, 1, 1]

"""Made the folders beside it. It needs commit 2be4110 on Python's path, and is never run by the tests.

The single runs are of release_1's scans. Each holds `ending.h5`, the result that the release reached when it
resumed that run; the series holds `ending_stack.h5`.
"""

import json
import os
import shutil
import sys
import tempfile
from itertools import count
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
from click.testing import CliRunner

from ptyrecon.cli import main
from ptyrecon.cluster.signals import StopRequest

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from scans import make_scan  # noqa: E402

PICTURES = shutil.ignore_patterns("recon.png", "report.html", "train.log", "tb", ".lock")
# The stages of each run, and the number of whole epochs after which it is stopped.
RUNS = {
    "gradient": ("[{epochs: 6, refine: [object, probe, positions, flux, background, blur]}]", 3),
    "dm": ("[{epochs: 3}, {engine: dm, epochs: 3}]", 4),
    "ml": ("[{epochs: 3}, {engine: ml, epochs: 4}]", 5),
    "neural": ("[{epochs: 3}, {engine: neural, epochs: 3, network: {width: 2, depth: 1}}]", 4),
}
SERIES = "{files: scan_*.h5, purpose: spectroscopy, energies: [12.398 keV, 12.399 keV, 12.4 keV]}"


def train(name, *flags, design="scan"):
    command = ["train", f"--design={design}", f"--base-path={name}", "--device=cpu", *flags]
    return CliRunner().invoke(main, command, catch_exceptions=False).exit_code


def stop_once(is_far_enough, name, *flags, design="scan"):
    for polls in count(3):
        shutil.rmtree(name, ignore_errors=True)
        asked = count(-polls)
        with mock.patch.object(StopRequest, "__bool__", lambda _, asked=asked: next(asked) > 0):
            assert train(name, *flags, design=design) == 75
        if is_far_enough():
            return


def progress_of(run):
    with np.load(f"{run}/checkpoint/state.npz") as arrays:
        return json.loads(arrays["manifest"].tobytes())["progress"]


def keep(name):
    """Copy a folder here, without its pictures and with relative paths."""
    shutil.rmtree(HERE / name, ignore_errors=True)
    shutil.copytree(name, HERE / name, ignore=PICTURES)
    for path in (HERE / name).glob("shared.h5"):
        with h5py.File(Path(name, path.name)) as old, h5py.File(path, "w") as new:
            new.attrs.update(old.attrs)
            new.update(
                probe=old["probe"][()], settled=old["settled"].asstr()[()].replace(str(Path.cwd()), ".")
            )
    for design in (HERE / name).rglob("resolved.hpar.yaml"):
        up = os.path.relpath(HERE, design.parent)
        design.write_text(
            design.read_text().replace(f"{Path.cwd()}/runs", "runs").replace(str(Path.cwd()), up)
        )


with tempfile.TemporaryDirectory(prefix="release_2") as scratch:
    os.chdir(scratch)
    make_scan((16, 16), (6, 6), step_px=2).write(precision="float64", batch_size=6)
    shutil.copy(HERE.parent / "release_1/scan.h5", ".")
    for name, (stages, epochs_done) in RUNS.items():
        flags = (
            "--set=train_conf.refine=[object, probe, positions, flux, background]",
            "--set=data.validation_fraction=0.1",
            f"--set=train_conf.stages={stages}",
        )

        def is_inside_epoch(name=name, epochs_done=epochs_done):
            progress = progress_of(name)
            return len(progress["history"]) == epochs_done and (progress["step"] or name == "ml")

        stop_once(is_inside_epoch, name, *flags)
        keep(name)
        assert train(name, *flags, "--resume") == 0
        shutil.copy(f"{name}/recon.h5", HERE / name / "ending.h5")

    for index in range(3):
        shutil.copy("scan.h5", f"scan_{index}.h5")
    flags = (
        f"--set=series={SERIES}",
        "--set=data.file=null",
        "--set=geometry.radiation=photon",
        "--set=precision=float32",
        "--epochs=4",
    )
    stop_once(lambda: len(list(Path("series").glob("scans/*/recon.h5"))) == 2, "series", *flags)
    keep("series")
    assert train("series", *flags, "--resume") == 0
    shutil.copy("series/stack.h5", HERE / "series/ending_stack.h5")
    shutil.copy("series/sum_train.yaml", HERE / "series/ending_summary.yaml")

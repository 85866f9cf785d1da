"""Made the run folders beside it. It needs commit 06d928d on Python's path, and is never run by the tests.

Each stopped run also holds `ending.h5`, the result that the release reached when it resumed that run.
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
import yaml
from click.testing import CliRunner
from scipy import ndimage

from ptyrecon.cli import main
from ptyrecon.cluster.signals import StopRequest

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
from scans import make_scan  # noqa: E402

KEPT = ("recon.h5", "sum_train.yaml", "resolved.hpar.yaml", "checkpoint")
NETWORK = "network: {width: 2, depth: 1}"
ELECTRONS = (
    "--set=data.file=drifting.h5",
    "--set=geometry.radiation=electron",
    "--set=model.object={slices: 2, thickness: 0.1 um}",
    "--set=train_conf.refine=[object, probe]",
)
# The stages and other flags of each run, and the number of whole epochs after which it is stopped.
RUNS = {
    "finished": ("[{epochs: 4}]", ("--frc", "--set=precision=float32", "--set=data.center=auto"), None),
    "gradient": ("[{epochs: 6}]", (), 3),
    "dm": ("[{epochs: 3}, {engine: dm, epochs: 3}]", (), 4),
    "ml": ("[{epochs: 3}, {engine: ml, epochs: 4}]", (), 5),
    "neural": (f"[{{epochs: 3}}, {{engine: neural, epochs: 3, {NETWORK}}}]", (), 4),
    "electrons": ("[{epochs: 5}]", ELECTRONS, 2),
    "dirty": ("[{epochs: 4}]", ("--set=data.file=dirty.h5", "--set=train_conf.refine=[object, probe]"), 2),
}


def write_scans():
    flux = np.random.default_rng(1).normal(1, 0.05, 36)
    scan = make_scan((16, 16), (6, 6), counts=1e5, step_px=2, flux=flux, background=2)
    scan.write(precision="float64", batch_size=6)
    drifts_px = np.indices((6, 6)).reshape(2, -1).T / 5 - 0.5
    drifting = [ndimage.shift(*pair, order=1) for pair in zip(scan.frames, 2 * drifts_px, strict=True)]
    with h5py.File("drifting.h5", "w") as file:
        file.update(frames=drifting, positions=scan.positions_m)
    # What later releases clean in another way: a marker in one frame, a beamstop and a stray position.
    scan.frames[3, 2, 5] = 2**32 - 1
    scan.frames[:, 7:10, 7:10] = 0
    scan.positions_m[0] -= 1.5e-7
    with h5py.File("dirty.h5", "w") as file:
        file.update(frames=scan.frames, positions=scan.positions_m)


def train(name, *flags):
    everything = "--set=train_conf.refine=[object, probe, positions, flux, background]"
    common = ("--set=data.validation_fraction=0.1", "--set=truth.file=scan.truth.h5", everything)
    command = ["train", "--design=scan", f"--base-path={name}", "--device=cpu", *common, *flags]
    return CliRunner().invoke(main, command, catch_exceptions=False).exit_code


def stop_inside_epoch(name, flags, epochs_done):
    """Stop ever later, until the run has taken a step beyond so many epochs. `ml` takes no steps."""
    for polls in count(3):
        shutil.rmtree(name, ignore_errors=True)
        asked = count(-polls)
        with mock.patch.object(StopRequest, "__bool__", lambda _, asked=asked: next(asked) > 0):
            assert train(name, *flags) == 75
        with np.load(f"{name}/checkpoint/state.npz") as arrays:
            progress = json.loads(arrays["manifest"].tobytes())["progress"]
        if len(progress["history"]) == epochs_done and (progress["step"] or name == "ml"):
            return


def keep(name):
    """Copy a run here, without its pictures and with relative paths."""
    target = HERE / name
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(name, target)
    for path in target.iterdir():
        if path.name not in KEPT:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
    design = target / "resolved.hpar.yaml"
    text = design.read_text().replace(f"{Path.cwd()}/runs", "runs").replace(str(Path.cwd()), "..")
    assert yaml.safe_load(text)["data"]["file"].startswith("../")
    design.write_text(text)


with tempfile.TemporaryDirectory() as scratch, mock.patch("ptyrecon.report.figure.write_figure"):
    os.chdir(scratch)
    write_scans()
    for file_name in ("scan.h5", "scan.truth.h5", "drifting.h5", "dirty.h5"):
        shutil.copy(file_name, HERE)
    for name, (stages, others, epochs_done) in RUNS.items():
        flags = (f"--set=train_conf.stages={stages}", *others)
        if epochs_done is None:
            assert train(name, *flags) == 0
            keep(name)
            continue
        with mock.patch("ptyrecon.report.page.write_report"):
            stop_inside_epoch(name, flags, epochs_done)
        keep(name)
        assert train(name, *flags, "--resume") == 0
        shutil.copy(f"{name}/recon.h5", HERE / name / "ending.h5")

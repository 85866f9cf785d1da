import json
import random
import signal
import time
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from running import (
    EXACT,
    Outcome,
    all_output,
    assert_same_run,
    codes,
    invoke,
    ranks,
    refusal,
    slow,
    statuses,
    summary_of,
    train,
    wait_for_epoch,
)
from scans import make_scan

from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.loading import read_share
from ptyrecon.design.schema import DesignValues
from ptyrecon.partition.lanes import Partition
from ptyrecon.train import frame_store

LONG = (*EXACT, "--epochs=40")
RESUME = ("train", "--design=scan", "--base-path=run", "--resume")


@pytest.fixture(autouse=True)
def scan(own_folder_and_no_launcher):
    (scan := make_scan()).write()
    return scan


def manifest():
    with np.load("run/checkpoint/state.npz", allow_pickle=False) as arrays:
        assert not any(arrays[name].dtype.kind in "cO" for name in arrays)
        return json.loads(arrays["manifest"].tobytes())


@pytest.mark.parametrize(
    ("before", "blow", "after"),
    [slow(1, signal.SIGUSR1, 3), (2, signal.SIGTERM, 1), slow(1, signal.SIGINT, 1)],
)
def test_stopped_and_resumed_on_other_ranks_equals_unbroken(before, blow, after):
    with ranks(before, *LONG) as processes:
        wait_for_epoch(3)
        processes[-1].send_signal(blow)  # one rank's signal is enough
        assert statuses(processes) == [75] * before, all_output()
    assert summary_of("run")["status"] == "interrupted"
    assert manifest()["format_version"] == 5
    # This would be a batch of 4 for each rank, were the run's own not kept.
    resumed = (*LONG, "--resume", "--set=batch_size=4", "--set=const_local_batch=true")
    if after == 1:
        train(*resumed)
    else:
        with ranks(after, *resumed) as processes:
            assert statuses(processes) == [0] * after, all_output()
    assert_same_run(Outcome.of("run"), train(*LONG, folder="unbroken"))


def test_a_stop_at_any_point_resumes_exactly(monkeypatch, device):
    """Mid-epoch, in validation, between stages, after a setback and in the final pass."""
    flags = (
        *EXACT,
        "--set=train_conf.stages.0={epochs: 1, lr: {probe: 60}}",
        "--set=batch_size=27",
        f"--device={device}",
    )
    unbroken = train(*flags, folder="unbroken")
    assert unbroken.summary["warnings"]
    monkeypatch.setattr("ptyrecon.run.preparation.read_share", without_stop)
    stops = []
    for polls in [2, 3, 1, 4, 5] * 20:
        countdown = iter(range(polls))
        monkeypatch.setattr(StopRequest, "__bool__", lambda _, left=countdown: next(left, None) is None)
        if invoke(*RESUME, *flags).exit_code == 0:
            break
        stops.append(manifest()["progress"])
    assert {progress["stage"] for progress in stops} == {0, 1}
    assert_same_run(Outcome.of("run"), unbroken, 0 if device.type == "cpu" else 1e-8)
    warnings = unbroken.summary["warnings"]
    if device.type != "cpu":  # its sums have no fixed order, so the evidence differs in its last digits
        warnings = [pytest.approx(each) for each in warnings]
    assert summary_of("run")["warnings"] == warnings


def without_stop(source, frames, stop, scratch):
    return read_share(source, frames, False, scratch)


def test_a_stop_during_a_blow_up_keeps_the_last_good_result(monkeypatch):
    good = train()
    monkeypatch.setattr("ptyrecon.run.preparation.read_share", without_stop)
    countdown = iter(range(20))
    monkeypatch.setattr(StopRequest, "__bool__", lambda _: next(countdown, None) is None)
    stopped = train("--resume", "--epochs=3", "--set=train_conf.lr={object: 1e5, probe: 1e5}", status=75)
    np.testing.assert_array_equal(stopped.arrays["object"], good.arrays["object"])


@pytest.mark.slow
def test_kills_at_random_moments_lose_nothing():
    flags, moments = (*LONG, "--resume", "--set=checkpoint_interval=0.001 s"), random.Random(0)
    for _ in range(3):
        done = summary_of("run")["epochs_done"] if Path("run").exists() else 0
        with ranks(1, *flags):
            wait_for_epoch(done + 1)
            time.sleep(moments.uniform(0, 0.1))
    assert 0 < len(manifest()["progress"]["history"]) < 42
    assert_same_run(train(*LONG, "--resume"), train(*LONG, folder="unbroken"), 0)
    assert len(list(Path("run/checkpoint").iterdir())) == 2


@pytest.mark.parametrize("blow", [signal.SIGUSR1, signal.SIGINT])
def test_a_signal_stops_a_run_with_a_checkpoint(blow):
    with ranks(1, "--device=cpu", "--epochs=100000") as processes:
        wait_for_epoch()
        processes[0].send_signal(blow)
        assert statuses(processes) == [75], all_output()
    summary = summary_of("run")
    assert summary["status"] == "interrupted"
    assert len(manifest()["progress"]["history"]) == summary["epochs_done"]


def test_stop_after():
    with ranks(1, "--epochs=100000", "--stop-after=1") as processes:
        assert statuses(processes) == [75]


def test_a_finished_run_can_be_extended():
    steady = ("--set=train_conf.decay_epochs=99", "--resume")
    train(*steady)
    assert_same_run(train(*steady, "--epochs=5"), train(*steady, "--epochs=5", folder="unbroken"), 0)
    assert "already come to epoch 5" in refusal(*RESUME, "--epochs=3")
    changed = train(*steady, "--epochs=6", "--set=train_conf.noise=gaussian").summary
    assert codes(changed) == ["settings_changed"]


def test_a_changed_scan_or_model_is_refused_by_name(scan):
    train()
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    for change, message in {
        "model.probe.modes=2": "model.probe.modes changed from 1 to 2",
        "model.object.kind=potential": "model.object.kind changed from complex to potential",
        "geometry.scan_rotation=1 deg": "the positions changed",
        "geometry.object_pixel=11 nm": "object pixel",
        "precision=float64": "precision changed",
        "data.validation_fraction=0.1": "data.validation_fraction changed",
    }.items():
        assert message in refusal(*RESUME, "--set", change)
    scan.frames[[3, 4]] = scan.frames[[4, 3]]
    scan.write()
    assert "the frames' counts changed" in refusal(*RESUME)
    assert before == {path: path.read_bytes() for path in before}


@pytest.mark.parametrize("pattern", ["state.npz", "frames-*/exit_waves.npy"])
def test_a_damaged_checkpoint_is_refused(pattern):
    train("--set=train_conf.engine=dm")
    (path,) = Path("run/checkpoint").glob(pattern)
    path.write_bytes(path.read_bytes()[:-100])
    assert "is damaged" in refusal(*RESUME, "--set=train_conf.engine=dm")


def test_a_result_without_a_checkpoint_is_not_started_over():
    train()
    Path("run/checkpoint/state.npz").unlink()
    assert "no checkpoint" in refusal(*RESUME)


def test_a_write_that_fails_leaves_the_last_checkpoint_whole():
    steady = "--set=train_conf.decay_epochs=99"
    train(steady)
    prelude = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))"
    with ranks(1, steady, "--device=cpu", "--resume", "--epochs=4", preludes={0: prelude}) as processes:
        assert statuses(processes) == [1]
    assert "File too large" in summary_of("run")["error"]
    assert len(manifest()["progress"]["history"]) == 2
    assert_same_run(
        train(steady, "--resume", "--epochs=4"), train(steady, "--epochs=4", folder="unbroken"), 0
    )


def test_per_frame_state_from_any_ranks_reads_on_any(monkeypatch, scan):
    monkeypatch.setattr(frame_store, "CHUNK_BYTES", 200)
    design = DesignValues(data={"file": "x", "validation_fraction": 0.2}, batch_size=5)
    waves = torch.randn(64, 3, 4, 2)

    def stores(name, world_size):
        partition = Partition.of(design, scan.positions_m, world_size)
        for rank in reversed(range(world_size)):
            yield frame_store.FrameStore(Path(name), partition, rank), waves[partition.frames_of(rank)]

    for name, world_size in (("one", 1), ("seven", 7)):
        for store, own in stores(name, world_size):
            if not store.folder.exists():
                store.create({"waves": own})
            store.write({"waves": own})
        np.testing.assert_array_equal(np.load(f"{name}/waves.npy"), waves[np.load(f"{name}/frame.npy")])
    for store, own in stores("seven", 3):
        store.read_into({"waves": (found := torch.zeros_like(own))})
        assert torch.equal(found, own)


def test_start_from_takes_over_object_probe_and_positions_once(scan):
    scan.positions_m = scan.positions_m[:, ::-1] * [1, -1]
    scan.write()
    turned = "--set=geometry.scan_rotation=90 deg"
    first = train(turned, "--epochs=5", folder="first")
    start = (turned, "--set=model={start_from: first/recon.h5, probe: {defocus: null}}")
    same = train(*start, "--epochs=0")
    np.testing.assert_array_equal(same.arrays["positions"], first.arrays["positions"])
    np.testing.assert_allclose(same.arrays["object"], first.arrays["object"], atol=1e-5)
    assert same.summary["final"]["misfit"] == pytest.approx(first.summary["final"]["misfit"], rel=1e-3)
    assert same.summary["warnings"] == []

    other = "--set=model={object: {kind: potential, slices: 3, thickness: 30 nm}, probe: {modes: 2}}"
    richer = train(*start, other, "--set=precision=float64", "--epochs=1", folder="richer")
    assert richer.summary["history"][0]["misfit"] < first.summary["history"][0]["misfit"] / 3

    assert "differs from this scan in its pixel" in refusal(
        "train", "--design=scan", *start, "--set=geometry.object_pixel=9 nm"
    )
    assert "is an input, but would be replaced" in refusal(
        "train", "--design=scan", *start, "--base-path=first", "--overwrite"
    )
    with h5py.File("first/recon.h5", "a") as file:
        file.attrs["format_version"] = 2
    assert "Upgrade" in refusal("train", "--design=scan", *start)


def test_a_resumed_run_keeps_its_mask_and_frames_under_other_rules_of_screening(monkeypatch):
    scan = make_scan()
    scan.frames[:, 3, 4] = 10**6
    scan.frames[20] *= 50
    scan.positions_m[0] -= 4e-7
    scan.write()
    flags = ("--resume", "--set=precision=float64", "--set=train_conf.stages.0.decay_epochs=9")
    unbroken = train(*flags, "--epochs=4", folder="unbroken")
    assert {"hot_pixels", "burst_frames", "stray_positions"} <= set(codes(unbroken.summary))
    train(*flags, "--epochs=2")
    for name in ("bad_pixels.HOT_FACTOR", "bad_frames.BURST_FACTOR", "bad_frames.STRAY_GAP"):
        monkeypatch.setattr(f"ptyrecon.data.screening.{name}", 1e9)
    monkeypatch.setattr("ptyrecon.data.screening.bad_pixels.MAX_STUCK_SHARE", 0)
    assert codes(train(*flags, "--epochs=0", folder="anew").summary).count("hot_pixels") == 0
    assert_same_run(train(*flags, "--epochs=4"), unbroken)

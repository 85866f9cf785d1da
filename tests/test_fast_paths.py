"""The compiled update and replayed steps, against the plain path."""

import pytest
import torch
from running import assert_same_run, train
from scans import make_scan
from torch.fx.experimental.proxy_tensor import make_fx

from ptyrecon.engines import gradient
from ptyrecon.kernels.cpu.library import why_not_compiled
from ptyrecon.physics.patches import IndexedPatches

UNCOMPILED = why_not_compiled(torch.float32)
UNKNOWNS = "[object, probe, positions, flux, background, beam_shift]"
REFINED = f"--set=train_conf={{refine: {UNKNOWNS}, regularize: {{tv: true}}}}"


@pytest.mark.skipif(UNCOMPILED is not None, reason=str(UNCOMPILED))
@pytest.mark.parametrize("kind", ["complex", "potential"])
@pytest.mark.parametrize("slices", [1, 3])
def test_a_compiled_run_equals_a_plain_one(kind, slices, monkeypatch):
    make_scan((24, 32), (7, 8)).write()
    flags = (
        f"--set=model.object={{kind: {kind}, slices: {slices}, thickness: 1 um}}",
        "--set=batch_size=30",
        "--set=train_conf.noise=poisson",
        "--epochs=2",
    )
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    compiled = train(*flags)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PTYRECON_KERNEL", "plain")
    assert_same_run(compiled, train(*flags, folder="plain"), 2e-3)


class Traced:
    """Like a CUDA graph, it repeats the same operations on the same tensors and runs none of the Python."""

    def __init__(self):
        self.replays = 0

    def __call__(self, work):
        graph = make_fx(work)()

        def replay():
            self.replays += 1
            graph()

        return replay


@pytest.mark.slow
def test_replayed_steps_equal_plain_ones(monkeypatch):
    make_scan((12, 14), (4, 4), step_px=2).write()
    flags = (
        REFINED,
        "--set=precision=float64",
        "--set=batch_size=5",
        "--epochs=3",
        "--set=train_conf.decay_epochs=9",
    )
    plain = train(*flags, folder="plain")
    monkeypatch.setattr(gradient, "recorder_for", lambda _: recorder)
    monkeypatch.setattr("ptyrecon.physics.patches.ViewPatches", IndexedPatches)
    recorder = Traced()
    replayed = train(*flags)
    assert_same_run(replayed, plain, 1e-10)
    assert recorder.replays > 15 and replayed.summary["warnings"] == plain.summary["warnings"]


def refusing(work):
    raise RuntimeError("operation not permitted when stream is capturing")


@pytest.mark.parametrize("recorder", [refusing, lambda work: lambda: None])
def test_a_recording_that_fails_or_is_wrong_gives_way(recorder, monkeypatch):
    make_scan().write()
    plain = train(folder="plain")
    monkeypatch.setattr(gradient, "recorder_for", lambda _: recorder)
    assert_same_run(run := train(), plain, 0)
    assert [warning["code"] for warning in run.summary["warnings"]].count("gpu_fallback") == 1

"""Two corrections that the product has never heard of, each written once and in torch alone."""

import re
from unittest import mock

import numpy as np
import pytest
import toy_physics
from running import Outcome, all_output, assert_same_run, invoke, ranks, statuses, train
from scans import make_scan

from ptyrecon.cluster.signals import StopRequest
from ptyrecon.design.stages import REFINABLE
from ptyrecon.model.corrections import KINDS

TRUE_LEAK = 0.15
TRUE_SLANTS = np.random.default_rng(0).normal(0, 0.3, 64)
REFINED = "--set=train_conf.refine=[object, probe, leak, slant]"
EXACT = (
    REFINED,
    "--device=cpu",
    "--set=precision=float64",
    "--set=batch_size=7",
    "--set=data.validation_fraction=0.1",
    "--set=train_conf.stages=[{epochs: 2}, {engine: ml, epochs: 2}, "
    "{engine: neural, epochs: 1, network: {width: 2, depth: 0}}]",
)


@pytest.fixture(autouse=True)
def toy_scan(own_folder_and_no_launcher):
    scan = make_scan(is_noisy=False)
    frames = scan.frames * np.exp(TRUE_SLANTS[:, None, None] * np.fft.fftshift(np.fft.fftfreq(24)))
    frames = (1 - TRUE_LEAK) * frames + TRUE_LEAK * np.roll(frames, 3, 1)
    scan.frames = np.random.default_rng(1).poisson(frames)
    scan.write()
    with mock.patch.dict(KINDS), mock.patch("ptyrecon.design.stages.REFINABLE", list(REFINABLE)):
        toy_physics.register()
        yield


@pytest.mark.parametrize("stages", ["[{epochs: 15}]", "[{engine: ml, epochs: 60}]"])
def test_they_are_fitted_saved_and_taken_over(stages):
    # A first guess from the mean frame would hold the leak already, and ml would leave it there.
    run = train(
        f"--set=train_conf.stages={stages}", REFINED, "--set=model.probe={defocus: null, dataset: probe}"
    )
    assert run.arrays["leak"] == pytest.approx(TRUE_LEAK, rel=0.05)
    assert (run.arrays["slant"] - TRUE_SLANTS).std() < 0.3 * TRUE_SLANTS.std()
    assert run.summary["final"]["chi2"] < 2, "it is 13 without them"
    assert run.summary["refinement"]["leak"] == run.arrays["leak"]

    again = train("--set=model={start_from: run, probe: {defocus: null}}", "--epochs=0", folder="again")
    assert again.summary["final"]["misfit"] == pytest.approx(run.summary["final"]["misfit"], rel=0.05)


def test_two_ranks_equal_one():
    prelude = "import toy_physics; toy_physics.register()"
    with ranks(2, *EXACT, preludes={0: prelude, 1: prelude}) as processes:
        assert statuses(processes) == [0, 0], all_output()
    alone = train(*EXACT, folder="alone")
    assert alone.arrays["leak"] > 0.01
    assert_same_run(Outcome.of("run"), alone, 1e-7)


def test_stopped_again_and_again_equals_unbroken():
    stops = 0
    while True:
        polls = iter(range(6))
        with mock.patch.object(StopRequest, "__bool__", lambda _, polls=polls: next(polls, None) is None):
            status = invoke("train", "--design=scan", "--base-path=run", "--resume", *EXACT).exit_code
        if status == 0:
            break
        stops += 1
        assert status == 75 and stops < 30
    assert stops > 3
    assert_same_run(Outcome.of("run"), train(*EXACT, folder="unbroken"), 1e-12)


@pytest.mark.parametrize(("device", "fast"), [("cpu", "compiled"), ("cuda", "CUDA")])
def test_no_fast_kernel_takes_them(device, fast):
    plan = invoke("train", "--design=scan", "--dry-run", f"--device={device}", REFINED).stdout
    assert re.search(r"# kernel: (.*)", plan)[1] == f"plain, because the {fast} kernel does not model leak"

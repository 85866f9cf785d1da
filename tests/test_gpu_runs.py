"""Whole runs on a GPU: a pretend one, which also counts their work, and a real one if there is one."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from pretend_gpu import GPU, Misuse, pretend_gpu
from running import Outcome, all_output, assert_same_run, codes, invoke, ranks, slow, statuses, train
from scans import make_scan

from ptyrecon.doctor.made_up import MadeUpScan, Steps, trainer_of
from ptyrecon.engines.preconditioners import depth_gain
from ptyrecon.engines.replay import why_no_graphs
from ptyrecon.engines.slow_modes import lost_frames
from ptyrecon.kernels.cuda import nvrtc
from ptyrecon.kernels.cuda.program import Program
from ptyrecon.live.lookout import Lookout, Sighting

COMMON = (
    "--set=batch_size=22",
    "--set=data.validation_fraction=0.1",
    "--set=model.probe.modes=2",
    "--set=train_conf.noise=poisson",
    "--set=train_conf.decay_epochs=9",
    "--epochs=2",
)
SLICED = "--set=model.object={kind: potential, slices: 4, thickness: 2 um}"
TOLERANCE = 5e-3


def refining(*names):
    return f"--set=train_conf.refine=[object, probe, {', '.join(names)}]"


def write_scan():
    """One pixel is lost in all frames, and half a row in one."""
    scan = make_scan(scan_shape=(7, 7), background=0.5)
    scan.frames[:, 0, 0] = scan.frames[20, 3, :12] = 2**32 - 1
    scan.write()


def from_a_rough_result(*flags):
    """Flags. From an empty object runs would magnify their rounding, and most corrections would wait."""
    write_scan()
    train(*COMMON, *flags, "--set=batch_size=6", folder="rough")
    return (*COMMON, *flags, "--set=model={start_from: rough, probe: {defocus: null}}")


def train_on_gpu(*flags, **options):
    return train(*flags, "--device=cuda", folder="on_gpu", **options)


@pytest.mark.parametrize(
    "flags",
    [
        (refining("positions", "flux", "background"),),
        slow((SLICED, refining("thickness", "beam_shift"), "--set=train_conf.regularize={tv: true}")),
        ("--set=train_conf.engine=ml", refining("positions", "flux")),
        slow(("--set=train_conf.engine=dm",)),
        slow(("--set=train_conf.engine=neural",)),
        slow((SLICED, refining("tilt", "pixel_size"))),
        slow(("--set=model.probe.varying=2",)),
        slow((refining("blur"), "--set=model.detector.blur=0.5", "--set=data.saturation=9000")),
        slow(("--set=model.object.modes=2",)),
        slow(("--set=precision=float64", refining("positions"))),
        slow(("--frc",)),
    ],
)
def test_a_run_equals_one_on_the_cpu(flags, gpu):
    flags = (*from_a_rough_result(), *flags)
    ours = train_on_gpu(*flags)
    theirs = train(*flags)
    assert codes(ours.summary) == codes(theirs.summary)
    assert_same_run(ours, theirs, TOLERANCE)


@pytest.mark.slow
def test_a_padded_model(gpu):
    flags = from_a_rough_result("--set=model.detector.pad=2")
    assert_same_run(train_on_gpu(*flags), train(*flags), TOLERANCE)


@pytest.mark.slow
def test_streamed_frames_do_without_graphs(gpu, monkeypatch):
    write_scan()
    monkeypatch.setattr("ptyrecon.run.preparation.fits_frames", lambda *_: False)
    assert_same_run(train_on_gpu(*COMMON), train(*COMMON), TOLERANCE)
    assert "because the frames are streamed" in Path("on_gpu/train.log").read_text()


@pytest.mark.slow
def test_a_run_goes_on_from_a_gpu_on_a_cpu_and_back(gpu):
    write_scan()
    flags = (*COMMON, refining("positions"), "--resume")
    for epochs, device in ((2, "cuda"), (3, "cpu"), (4, "cuda")):
        run = train(*flags, f"--epochs={epochs}", f"--device={device}", folder="moved")
    assert_same_run(run, train(*flags, "--epochs=4"), TOLERANCE)


@pytest.mark.slow
def test_the_search_the_verdicts_trials_and_the_pictures(gpu):
    make_scan(scan_shape=(10, 10)).write()
    run = train_on_gpu("--search", "--epochs=8", draw=True)
    assert run.summary["search"] and "gpu_fallback" not in codes(run.summary)
    assert Path("on_gpu/recon.png").exists()


def test_the_default_multislice_run_keeps_its_kernel_and_records_each_step_once():
    make_scan(scan_shape=(4, 4)).write()
    flags = (SLICED, refining("positions"), "--set=batch_size=8", "--epochs=5")
    with pretend_gpu() as card:
        run = train_on_gpu(*flags)
    assert "gpu_fallback" not in codes(run.summary)
    assert "kernel CUDA" in Path("on_gpu/train.log").read_text()
    # Two halves of a step, each before the positions move, then until the warm-up ends, and after it.
    assert card.graphs == 6
    assert card.replays == 2 * 5 * 2 - card.graphs


def no_compiler(*_):
    raise OSError("libnvrtc.so.13: cannot open shared object file")


@pytest.mark.parametrize("cause", ["gradient by", "libnvrtc"])
def test_a_kernel_that_is_wrong_or_missing_gives_way(cause):
    write_scan()
    wrong = ("detector.cuh", "value = 2 * flux", "value = 2.01f * flux")
    with pretend_gpu(edit=wrong) as card, pytest.MonkeyPatch.context() as patches:
        if cause == "libnvrtc":
            patches.setattr(nvrtc, "cached_binary", no_compiler)
        run = train_on_gpu(*COMMON, "--epochs=1")
    (warning,) = (each for each in run.summary["warnings"] if each["code"] == "gpu_fallback")
    assert "The CUDA kernel" in warning["message"] and cause in warning["message"]
    assert card.replays and not card.ledger.launches["step_object"]
    assert_same_run(run, train(*COMMON, "--epochs=1"), TOLERANCE)


def test_a_kernel_that_faults_is_named(monkeypatch):
    def fault(*_):
        patches.setattr(torch.cuda, "synchronize", fault)  # as does every call from now on
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

    write_scan()
    with pretend_gpu(), monkeypatch.context() as patches:
        patches.setattr(Program, "launch", fault)
        for command in (("train", "--design=scan", "--base-path=run"), ("doctor",)):
            patches.setattr(torch.cuda, "synchronize", lambda *_: None)
            result = invoke(*command, "--device=cuda")
            assert result.exit_code == 1 and "the CUDA kernel faulted" in result.output, result.output


def test_a_failed_capture_restores_the_stream_and_is_not_tried_again():
    write_scan()
    flags = (*COMMON[:-1], "--set=train_conf.stages=[{epochs: 1}, {epochs: 1}]")
    with pretend_gpu() as card:
        card.spoils_captures = True
        run = train_on_gpu(*flags)
    assert card.current_stream is card.usual_stream
    assert codes(run.summary).count("gpu_fallback") == 1
    assert_same_run(run, train(*flags), TOLERANCE)


@pytest.mark.parametrize(
    ("hip", "rocm", "has_graphs"),
    [
        ("6.4.43482-0f2d60242", None, False),
        ("7.2.26015-fc0010cf6a", None, False),
        ("7.2.26015", "7.2.0", False),
        ("7.2.53211", "7.2.1", True),
        ("7.10.0", None, True),
    ],
)
def test_no_graphs_on_an_old_rocm(hip, rocm, has_graphs, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.version, "rocm", rocm, raising=False)
    assert (why_no_graphs() is None) == has_graphs


def test_the_log_says_what_an_amd_card_does_without(monkeypatch):
    write_scan()
    monkeypatch.setattr(torch.version, "hip", "6.4.43482")
    with pretend_gpu() as card:
        train_on_gpu(*COMMON, "--epochs=1")
    log = Path("on_gpu/train.log").read_text()
    assert "plain, because the GPU is AMD's" in log and "because before ROCm 7.2.1" in log
    assert not card.graphs


# With it, even these few slices count as thick, so that the ranks must agree on a gain.
THIN_LENGTH = 1.0
# Each rank's atomic sums take another order. At the end it saves all that it holds a copy of.
ON_A_PRETEND_GPU = f"""
import os, torch, pretend_gpu
from ptyrecon.train.trainer import Trainer
from ptyrecon.engines.preconditioners import depth_gain
depth_gain.USUAL_LENGTH = {THIN_LENGTH}
rank = int(os.environ["RANK"])
pretend_gpu.context = pretend_gpu.pretend_gpu(shuffle_seed=1 + 1000 * rank)
card = pretend_gpu.context.__enter__()
train = Trainer.train
def train_and_save(self):
    train(self)
    self.state.engine.before_saving()
    own = self.state.on_territory() if self.problem.model.territory.is_split else ()
    torch.save({{k: v.cpu() for k, v in self.state.tensors().items() if k not in own}}, f"state{{rank}}.pt")
Trainer.train = train_and_save
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        (SLICED, refining("positions"), "--set=object_split=true"),
        slow((SLICED, refining("positions"), "--set=object_split=false")),
        slow((refining("flux", "background", "beam_shift"), "--set=object_split=true")),
        slow(
            (SLICED, refining("tilt", "thickness"), "--set=model.probe.varying=2", "--set=object_split=false")
        ),
        slow(("--set=train_conf.engine=ml", refining("positions"), "--set=object_split=false")),
        ("--set=train_conf.engine=dm", "--set=object_split=true"),
        slow(("--set=train_conf.engine=neural",)),
    ],
)
def test_ranks_hold_the_same_bits_whatever_the_order_of_their_atomic_sums(flags, monkeypatch):
    monkeypatch.setattr(depth_gain, "USUAL_LENGTH", THIN_LENGTH)
    flags = (*from_a_rough_result(), *flags)
    with pretend_gpu():  # which skips if it cannot be built
        preludes = dict.fromkeys(range(2), ON_A_PRETEND_GPU)
    with ranks(2, *flags, "--device=cuda", preludes=preludes) as processes:
        assert statuses(processes) == [0, 0], all_output()
    first, second = (torch.load(f"state{rank}.pt") for rank in range(2))
    assert [name for name in first if not torch.equal(first[name], second[name])] == []
    assert SLICED not in flags or 1 < first["engine.depth_gain"] < depth_gain.MAX_GAIN
    assert ("object is split" in all_output()) == ("--set=object_split=true" in flags)
    assert_same_run(Outcome.of("run"), train(*flags, folder="alone"), TOLERANCE)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mishap", "is_warned"),
    [
        ("os.environ['PTYRECON_KERNEL'] = 'plain'", False),
        (
            "import ptyrecon.train.kernel_check as check; check.why_unsound = lambda *_: 'on rank 1 alone'",
            True,
        ),
        ("card.spoils_captures = True", True),
    ],
)
def test_what_befalls_one_rank_is_heeded_by_all(mishap, is_warned):
    write_scan()
    with pretend_gpu():
        preludes = {0: ON_A_PRETEND_GPU, 1: ON_A_PRETEND_GPU + mishap}
    with ranks(2, *COMMON, "--device=cuda", preludes=preludes) as processes:
        assert statuses(processes) == [0, 0], all_output()
    first, second = (torch.load(f"state{rank}.pt") for rank in range(2))
    assert all(torch.equal(first[name], second[name]) for name in first)
    assert codes(Outcome.of("run").summary).count("gpu_fallback") == is_warned


SMALL = MadeUpScan(window_px=64, scanned_px=60, frames_a_side=7, batch_size=1, modes=1, slices=2)
WITH_POSITIONS = replace(SMALL, refine=("object", "probe", "positions"))


@pytest.mark.slow
@pytest.mark.parametrize(("scan", "most"), [(SMALL, 25), (WITH_POSITIONS, 30)])
def test_a_step_is_a_few_launches_even_while_it_warms_up_and_never_waits(scan, most):
    with pretend_gpu() as card:
        steps = Steps(scan.problem(GPU), epoch_number=2)
        steps.take(2)
        card.ledger.clear()
        steps.take(1)
    assert card.ledger.launches["sink_phases"] == 1
    assert card.ledger.launches.total() <= most
    assert card.ledger.waits == 0


@pytest.mark.slow
def test_there_are_few_launches_between_two_epochs(monkeypatch):
    monkeypatch.setattr(lost_frames, "MIN_SPREAD_PX", np.inf)  # that search is passes over the frames
    scan = replace(WITH_POSITIONS, frames_a_side=3, batch_size=4, validation_fraction=0.1, epochs=5)
    with pretend_gpu() as card:
        gaps = card.launches_between_epochs(trainer_of(scan.problem(GPU)))
    assert any(gap["grid_sampler_2d"] for gap in gaps), "the scan and the object were warped together"
    assert np.max([gap.total() for gap in gaps]) <= 500


def test_the_pretend_gpu_refuses_what_a_real_one_would():
    with pretend_gpu() as card:
        on_gpu = torch.ones(3, device=GPU)
        for misuse in (
            on_gpu.numpy,
            lambda: on_gpu + torch.ones(3),
            lambda: torch.ones(()).add_(on_gpu.sum()),
        ):
            with pytest.raises(Misuse):
                misuse()
        card.ledger.recording = []
        for waiting in (on_gpu.tolist, lambda: float(on_gpu[0]), lambda: on_gpu[on_gpu > 0], on_gpu.cpu):
            with pytest.raises(Misuse):
                waiting()


def test_a_live_run_fits_its_patches_on_the_card(gpu, monkeypatch):
    make_scan(scan_shape=(6, 6)).write()
    sightings = iter([Sighting(20), Sighting(36, has_ended=True, is_complete=True, is_whole=True)])
    monkeypatch.setattr(Lookout, "look", lambda _: next(sightings))
    followed = train_on_gpu("--live", "--epochs=1").summary
    assert followed["final"]["misfit"] < 0.5 * train("--epochs=1").summary["final"]["misfit"]

"""The CUDA source against float64, through its real launch code: on the host, and on any real card."""

from dataclasses import replace

import pytest
import torch
from kernel_cases import FIXED, STATES, assert_close, by_autograd, make_case, run_kernel, with_states, without
from pretend_gpu import GPU, pretend_gpu
from running import slow

from ptyrecon.kernels import reference
from ptyrecon.kernels.cuda.kernel import ON_COUNTS, ON_WAVES, CudaKernel
from ptyrecon.physics import windows
from ptyrecon.physics.batch import curvature_of
from ptyrecon.physics.comparisons import FitCounts, FitWaves, ReflectWaves
from ptyrecon.physics.noise import NOISE_MODELS, poisson
from ptyrecon.train.kernel_check import why_unsound

TOLERANCE = 1e-4
# Each window costs a second or two to compile, so the quick tests share these.
ODD = (15, 22)
SMALLEST_ON_CHIP = (64, 64)
IN_LINES = (256, 256)
NOT_FUSED = ("object_modes", "blur", "point_spread")


def fused_case(window, slices=2, modes=2, frames=2):
    """With every effect that the CUDA source has."""
    return without(make_case(slices, modes, window, frames, is_rich=True), *NOT_FUSED)


def on_gpu(case, device):
    moved = case.to(device, torch.float32)
    return moved, moved.kernel(CudaKernel)


def assert_equals_autograd(case, noise, device, **options):
    ours, kernel = on_gpu(case, device)
    assert_close(run_kernel(ours, noise, kernel, **options), by_autograd(case, noise), TOLERANCE)


@pytest.mark.parametrize("noise", NOISE_MODELS)
@pytest.mark.parametrize("window", [ODD, SMALLEST_ON_CHIP, (128, 128), slow(IN_LINES), slow((200, 144))])
def test_every_fused_effect_at_once_equals_autograd(window, noise, gpu):
    assert_equals_autograd(fused_case(window), noise, gpu)


@pytest.mark.parametrize("window", [ODD, SMALLEST_ON_CHIP, (128, 128), IN_LINES])
def test_threads_and_blocks_may_run_in_the_other_order(window):
    with pretend_gpu(is_reversed=True):
        assert_equals_autograd(fused_case(window), "poisson", GPU)


@pytest.mark.parametrize("window", [ODD, SMALLEST_ON_CHIP, slow((128, 128)), slow(IN_LINES)])
@pytest.mark.parametrize(("slices", "modes", "is_real"), [(1, 1, False), (1, 2, True), slow(6, 6, False)])
def test_plainer_models_equal_autograd(window, slices, modes, is_real, gpu):
    assert_equals_autograd(make_case(slices, modes, window, frames=2, is_real=is_real), "poisson", gpu)


@pytest.mark.parametrize("window", [ODD, slow(SMALLEST_ON_CHIP)])
@pytest.mark.parametrize("name", sorted({*ON_WAVES, *ON_COUNTS} - FIXED))
def test_each_gradient_can_be_had_alone(window, name, gpu):
    assert_equals_autograd(fused_case(window), "poisson", gpu, names=[name])


@pytest.mark.parametrize("sampling", [None, ((5, 7), 1), ((7, 11), 2)])
def test_a_detector_that_blurs_or_has_other_pixels_is_left_to_torch(sampling, gpu):
    window = ODD if sampling is None or sampling[1] == 1 else (24, 24)
    case = without(make_case(2, 2, window, is_rich=True, sampling=sampling), "object_modes")
    assert_equals_autograd(case, "poisson", gpu)


@pytest.mark.parametrize("states", STATES)
def test_moments_colours_and_reflection_equal_autograd(states, gpu):
    case = with_states(fused_case(ODD), **states)
    assert_equals_autograd(case, "poisson", gpu)
    ours, kernel = on_gpu(case, gpu)
    gradients = replace(ours.gradients(["object"]), is_by_exponent=True)
    kernel.run(ours.shared, [ours.batch], FitCounts(NOISE_MODELS["poisson"]), gradients)
    by_exponent = by_autograd(case, "poisson")["object"] * case.shared["object"].conj()
    assert_close(gradients.summed, {"object": by_exponent}, TOLERANCE)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int32, torch.uint32, torch.float64])
def test_counts_of_any_stored_type(dtype, gpu):
    case = make_case(1, 2, ODD)
    most = min(3000, torch.iinfo(dtype).max) if not dtype.is_floating_point else 3000
    case = replace(case, batch=replace(case.batch, counts=case.batch.counts.int().clamp(max=most).to(dtype)))
    assert_equals_autograd(case, "poisson", gpu)


def test_uneven_chunks_and_batches_change_nothing(gpu, monkeypatch):
    monkeypatch.setattr(reference, "frames_per_chunk", lambda *_: 2)
    case = fused_case(ODD, frames=5)
    ours, kernel = on_gpu(case, gpu)
    found = run_kernel(ours, "poisson", kernel, batches=list(ours.batch.split(3)))
    assert_close(found, by_autograd(case, "poisson"), TOLERANCE)


def test_no_frames_give_zeros(gpu):
    ours, kernel = on_gpu(fused_case(ODD, frames=0), gpu)
    assert not any(part.any() for part in run_kernel(ours, "poisson", kernel).values())


@pytest.mark.parametrize("noise", NOISE_MODELS)
def test_a_dark_model_has_finite_gradients(noise, gpu):
    case = make_case(1, 1, ODD)
    ours, kernel = on_gpu(replace(case, shared=case.shared | {"object": 0 * case.shared["object"]}), gpu)
    assert all(part.isfinite().all() for part in run_kernel(ours, noise, kernel).values())


@pytest.mark.parametrize("window", [ODD, SMALLEST_ON_CHIP])
def test_counts_curvatures_and_the_gradient_by_the_exponent(window, gpu):
    case = fused_case(window)
    names = ["object", *ON_COUNTS, *map(curvature_of, ON_COUNTS)]
    found = []
    for each, kernel in (on_gpu(case, gpu), (case, case.kernel())):
        gradients = replace(each.gradients(names), is_by_exponent=kernel.gives_by_exponent)
        kernel.run(each.shared, [each.batch], FitCounts(poisson), gradients)
        counts = torch.cat([part for _, part in kernel.expected_counts(each.shared, each.batch)])
        found.append({"counts": counts, **gradients.summed, **gradients.by_row})
    found[1]["object"] = found[1]["object"] * case.shared["object"].conj()
    assert_close(*found, TOLERANCE)


@pytest.mark.parametrize("window", [ODD, SMALLEST_ON_CHIP])
def test_the_difference_map(window, gpu):
    case = make_case(1, 2, window, frames=3, is_real=True)
    kept = torch.randn(3, 2, *window, dtype=torch.complex128)
    found = []
    for each, kernel in (on_gpu(case, gpu), (case, case.kernel())):
        waves = kept.to(each.shared["probe"], copy=True)
        by_object = each.gradients(["object"])
        by_probe = each.gradients(["probe"])
        figures = kernel.run(each.shared, [each.batch], ReflectWaves(waves, 0.6, 3e4), by_object)
        kernel.run(each.shared, [each.batch], FitWaves(waves), by_probe)
        found.append({"figures": figures, "waves": waves} | by_object.summed | by_probe.summed)
    assert_close(*found, TOLERANCE)


@pytest.mark.parametrize("corner", [(-1, 0), (0, 16), (2**40, 0)])
def test_a_window_off_the_canvas_touches_no_memory_and_spoils_the_loss(corner, gpu):
    case = make_case(1, 1, ODD)
    case.batch.corners[3] = torch.tensor(corner)
    ours, kernel = on_gpu(case, gpu)
    assert run_kernel(ours, "poisson", kernel)["figures"][0].isnan()


def test_windows_are_located_as_by_torch(gpu):
    torch.manual_seed(0)
    recorded = windows.Windows(torch.randint(30, (200, 2)), torch.rand(200, 2) - 0.5, torch.tensor([29, 33]))
    frames = torch.randperm(200)[:150]
    moves_px = 20 * torch.randn(150, 2)
    moves_px[7, 1] = torch.nan
    _, kernel = on_gpu(make_case(1, 1, ODD), gpu)
    moved = windows.Windows(*(each.to(gpu) for each in recorded))
    for moves in ([], [moves_px]):
        found = kernel.locate(moved, frames.to(gpu), [each.to(gpu) for each in moves])
        for ours, right in zip(found, windows.locate(recorded, frames, moves), strict=True):
            assert torch.equal(ours.cpu(), right)


def test_a_card_with_little_shared_memory_takes_the_passes():
    with pretend_gpu(shared_bytes=32 * 1024) as card:
        assert_equals_autograd(fused_case(SMALLEST_ON_CHIP), "poisson", GPU)
    assert card.ledger.launches["pass_transmit"] and not card.ledger.launches["sweep_forward"]


def barrier_removed(file, before, barrier):
    return file, f"{before}\n    {barrier};", before


@pytest.mark.parametrize(
    "edit",
    [
        barrier_removed("fft.cuh", "put<Columns>(values, thread);", "__syncthreads()"),
        slow(barrier_removed("fft.cuh", "put<Combs>(values, thread);", "__syncthreads()")),
        slow(barrier_removed("fft.cuh", "put<Combs>(values, thread);", "__syncwarp()")),
        slow(barrier_removed("fft.cuh", "put<Runs>(values, thread);", "__syncwarp()")),
        slow(barrier_removed("fft.cuh", "&root.x);\n    }", "__syncthreads()")),
        slow(barrier_removed("basics.cuh", "= of_own_warp;", "__syncthreads()")),
        slow(barrier_removed("basics.cuh", "of_warps[warp];\n    }", "__syncthreads()")),
        slow(barrier_removed("in_lines.cuh", "SIGN * root.y};\n    }", "__syncthreads()")),
        slow(barrier_removed("in_lines.cuh", "&root.x);", "__syncthreads()")),
    ],
)
def test_no_barrier_can_be_left_out(edit):
    window = IN_LINES if edit[0] == "in_lines.cuh" else SMALLEST_ON_CHIP
    with pytest.raises(AssertionError, match="figures"):
        for is_reversed in (False, True):
            with pretend_gpu(is_reversed=is_reversed, edit=edit):
                assert_equals_autograd(fused_case(window), "poisson", GPU)


@pytest.mark.slow
def test_the_host_notices_a_thread_that_reaches_outside_its_memory():
    edit = ("optics.cuh", "y(i) < HEIGHT", "y(i) <= HEIGHT")
    with pretend_gpu(edit=edit), pytest.raises(RuntimeError, match="outside its memory"):
        assert_equals_autograd(fused_case(ODD), "poisson", GPU)


@pytest.mark.parametrize("imaginary", ["fmaf(a.x, b.y, a.y * b.x)", "fmaf(a.y, b.x, a.x * b.y)"])
def test_the_check_at_the_start_passes_under_either_order_of_fused_multiply_adds(imaginary):
    product = f"{{fmaf(a.x, b.x, -a.y * b.y), {imaginary}}}"
    with pretend_gpu(edit=("basics.cuh", "{a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}", product)):
        assert why_unsound(CudaKernel, SMALLEST_ON_CHIP, GPU) is None

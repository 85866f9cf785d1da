from dataclasses import dataclass, replace
from functools import partial

import pytest
import torch
from reference import plain_loss, plain_penalty, plain_waves

from ptyrecon.kernels import reference as kernel_module
from ptyrecon.kernels.cpu import kernel as native
from ptyrecon.kernels.cuda import FusedKernel
from ptyrecon.kernels.reference import Kernel
from ptyrecon.kernels.selector import best_kernel
from ptyrecon.model.regularizers import Penalty
from ptyrecon.physics.batch import Batch, Gradients
from ptyrecon.physics.detector import Detector
from ptyrecon.physics.noise import NOISE_MODELS
from ptyrecon.physics.optics import electron_wavelength_m, orthogonal_modes, photon_wavelength_m
from ptyrecon.physics.patches import IndexedPatches
from ptyrecon.physics.projection import Reflection

UNCOMPILED = native.why_plain_kernel((8, 8), torch.float32, is_near=False)
needs_compiler = pytest.mark.skipif(UNCOMPILED is not None, reason=str(UNCOMPILED))


@dataclass
class Case:
    transmission: torch.Tensor
    spectrum: torch.Tensor
    propagator: torch.Tensor
    batch: Batch
    good: torch.Tensor | None = None
    background: torch.Tensor | None = None
    near: torch.Tensor | None = None

    def to(self, device, dtype):
        def moved(item):
            if isinstance(item, Case | Batch):
                return type(item)(*map(moved, vars(item).values()))
            if item is None or not (item.is_complex() or item.is_floating_point()):
                return None if item is None else item.to(device)
            return item.to(device, dtype.to_complex() if item.is_complex() else dtype)

        return moved(self)

    def kernel(self, kind=Kernel):
        return kind(
            self.propagator, Detector(self.good, self.background), *[self.near] * (self.near is not None)
        )


def make_case(slices, modes, window, frames=5, is_real=False, is_near=False):
    """A real experiment has a mask, a background and a flux. The propagators are lopsided."""
    torch.manual_seed(0)

    def uniform(*shape):
        return torch.rand(shape, dtype=torch.float64)

    counts = (3000 * torch.rand(frames, *window) ** 12).to(torch.int32).to(torch.uint16)
    flux = uniform(frames) + 0.5 if is_real else None
    return Case(
        torch.randn(slices, window[0] + 12, window[1] + 15, dtype=torch.complex128),
        2 * torch.randn(modes, *window, dtype=torch.complex128),
        torch.exp(6j * uniform(*window)),
        Batch(counts, torch.randint(13, (frames, 2)), uniform(frames, 2) - 0.5, torch.randperm(frames), flux),
        *([(uniform(*window) > 0.2).double(), uniform(*window)] if is_real else [None, None]),
        torch.exp(6j * uniform(*window)) if is_near else None,
    )


def run_kernel(case, noise, kernel=None):
    kernel, rows = kernel or case.kernel(), len(case.batch)
    shapes = ((2, *case.propagator.shape), (rows, 2), (rows, 2))
    out = Gradients(
        *(torch.full_like(tensor, torch.nan) for tensor in (case.transmission, case.spectrum)),
        *(case.batch.shifts_px.new_full(shape, torch.nan) for shape in shapes),
    )
    state = (case.transmission, case.spectrum, [case.batch])
    sums = kernel.loss_and_gradients(*state, NOISE_MODELS[noise], out)
    by_frame = (out.shifts_px[case.batch.rows], out.log_flux[case.batch.rows, :1])
    forward = (kernel.evaluate(*state), kernel.loss(*state, NOISE_MODELS[noise])[None])
    return sums, out.transmission, out.probe_spectrum, out.background[0], *by_frame, *forward


def by_autograd(case, noise):
    batch, background = case.batch, 0 * case.propagator.real if case.background is None else case.background
    log_flux = 0 * batch.shifts_px[:, :1] if batch.flux is None else batch.flux.log()[:, None]
    unknowns = (case.transmission, case.spectrum, background, batch.shifts_px, log_flux)
    unknowns = transmission, spectrum, background, shifts_px, log_flux = [
        x.clone().requires_grad_() for x in unknowns
    ]
    waves = plain_waves(transmission, spectrum, case.propagator, batch.corners, shifts_px, case.near)
    model, counts = (
        log_flux.exp()[..., None] * waves.abs().square().sum(1) + background,
        batch.counts.double(),
    )
    if case.good is not None:
        model, counts = model[:, case.good > 0], counts[:, case.good > 0]
    assert (model > 3 * counts + 2).any() and (model + 0.02 < counts / 41).any(), "the straight parts too"
    (loss := plain_loss(noise, model, counts).sum()).backward()
    statistics = [((model.sqrt() - counts.sqrt()) ** 2).sum(), counts.sum()]
    deviance = 2 * (model - counts + (counts + 0.02) * ((counts + 0.02) / (model + 0.02)).log()).sum()
    gradients = [unknown.grad for unknown in unknowns]
    return torch.stack([loss, *statistics]), *gradients, torch.stack([deviance, *statistics]), loss[None]


def assert_close(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        scale = theirs.abs() if theirs.ndim == 1 else theirs.abs().max()
        assert ((ours.cpu() - theirs).abs() <= tolerance * scale).all()


@pytest.mark.parametrize("noise", NOISE_MODELS)
@pytest.mark.parametrize(("is_real", "is_near"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize(
    ("slices", "modes", "window"), [(1, 1, (16, 16)), (1, 3, (15, 15)), (3, 2, (12, 19))]
)
def test_adjoint_equals_autograd(noise, is_real, is_near, slices, modes, window, device):
    case = make_case(slices, modes, window, is_real=is_real, is_near=is_near)
    expected, there = by_autograd(case, noise), case.to(device, torch.float64)
    assert_close(run_kernel(there, noise), expected, 1e-10)
    (batched := there.kernel()).patch_type = IndexedPatches
    assert_close(run_kernel(there, noise, batched), expected, 1e-10)
    assert_close(run_kernel(case.to(device, torch.float32), noise), expected, 5e-4)


@needs_compiler
@pytest.mark.parametrize("noise", NOISE_MODELS)
@pytest.mark.parametrize(("is_real", "threads"), [(False, 1), (True, 3)])
@pytest.mark.parametrize(
    ("slices", "modes", "window"), [(1, 1, (8, 256)), (1, 3, (128, 56)), (3, 2, (48, 200))]
)
def test_the_compiled_kernel_equals_autograd(noise, is_real, threads, slices, modes, window, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(native, "CHUNK_BYTES", 1)
    case = make_case(slices, modes, window, is_real=is_real)
    single = case.to("cpu", torch.float32)
    compiled, state = (
        single.kernel(native.CompiledKernel),
        (single.transmission, single.spectrum, [single.batch]),
    )
    assert_close(run_kernel(single, noise, compiled), by_autograd(case, noise), 5e-4)
    modelled = [
        [torch.cat(parts) for parts in zip(*each.modelled(*state), strict=True)]
        for each in (compiled, single.kernel())
    ]
    assert_close(*modelled, 1e-5)
    outs = [Gradients(None, None, torch.empty(2, *window), None, torch.empty(5, 2)) for _ in range(2)]
    for kernel, out in zip((compiled, single.kernel()), outs, strict=True):
        kernel.loss_and_gradients(*state, NOISE_MODELS[noise], out)
    assert_close(*[(out.background[1], out.log_flux[:, 1]) for out in outs], 1e-4)


@needs_compiler
@pytest.mark.parametrize("is_fresh", [False, True])
def test_the_compiled_difference_map_equals_the_plain_one(is_fresh):
    case, found = make_case(1, 2, (24, 32), is_real=True).to("cpu", torch.float32), []
    state, kept = (
        (case.transmission, case.spectrum, [case.batch]),
        torch.randn(5, 2, 24, 32, dtype=torch.complex64),
    )
    for kind in (native.CompiledKernel, Kernel):
        waves, by_object, by_probe = kept.clone(), *map(torch.empty_like, state[:2])
        figures = case.kernel(kind).reflect_waves(*state, Reflection(waves, is_fresh, 3e4), by_object)
        case.kernel(kind).fit_waves(*state, waves, Gradients(probe_spectrum=by_probe))
        found.append((figures, waves, by_object, by_probe))
    assert_close(*found, 1e-4)


@needs_compiler
def test_the_compiled_kernel_never_leaves_the_canvas():
    case = make_case(1, 1, (8, 8)).to("cpu", torch.float32)
    case.batch.corners[3, 1] = 16
    with pytest.raises(IndexError):
        run_kernel(case, "poisson", case.kernel(native.CompiledKernel))


def fused_gradients(case, noise, fuse):
    kernel, out = (
        case.kernel(partial(FusedKernel, fuse=fuse)),
        Gradients(*map(torch.empty_like, (case.transmission, case.spectrum))),
    )
    sums = kernel.loss_and_gradients(
        case.transmission, case.spectrum, case.batch.split(3), NOISE_MODELS[noise], out
    )
    return (sums, out.transmission, out.probe_spectrum), [warning.code for warning in kernel.warnings]


@pytest.mark.parametrize("noise", NOISE_MODELS)
@pytest.mark.parametrize(("slices", "is_real"), [(1, False), (3, True)])
def test_the_fused_kernel_equals_autograd(noise, slices, is_real, device):
    case = make_case(slices, 2, (12, 19), is_real=is_real)
    found, warnings = fused_gradients(
        case.to(device, torch.float64), noise, torch.compile if device.type == "cuda" else lambda work: work
    )
    assert_close(found, by_autograd(case, noise)[:3], 1e-10)
    assert warnings == []


@pytest.mark.parametrize("fault", [lambda result: 1.01 * result, lambda result: 1 / 0])
def test_a_fused_kernel_that_is_wrong_or_fails_gives_way(fault):
    def spoilt(work):
        return (lambda *given: fault(work(*given))) if work.__name__ == "_to_probe" else work

    found, warnings = fused_gradients(case := make_case(2, 2, (12, 19)), "poisson", spoilt)
    assert_close(found, by_autograd(case, "poisson")[:3], 1e-10)
    assert warnings == ["gpu_fallback"]


def test_uneven_chunks_change_nothing(monkeypatch, device):
    case = make_case(2, 2, (12, 19), is_real=True)
    monkeypatch.setattr(kernel_module, "frames_per_chunk", lambda *_: 2)
    assert_close(run_kernel(case.to(device, torch.float64), "poisson"), by_autograd(case, "poisson"), 1e-10)


def test_no_frames_give_zeros(device):
    case = make_case(2, 2, (8, 8), frames=0).to(device, torch.float32)
    assert not any(
        part.any()
        for part in run_kernel(case, "poisson", case.kernel(lambda *given: best_kernel(*given, None)))
    )


@pytest.mark.parametrize("noise", NOISE_MODELS)
def test_a_dark_model_has_finite_gradients(noise, device):
    case = make_case(1, 1, (8, 8)).to(device, torch.float32)
    dark = replace(case, transmission=0 * case.transmission)
    for kernel in (dark.kernel(), best_kernel(dark.propagator, Detector(), None)):
        assert all(part.isfinite().all() for part in run_kernel(dark, noise, kernel))


def test_the_penalties_gradient_equals_autograd():
    torch.manual_seed(0)
    unknown, light = (
        0.02 * torch.randn(3, 7, 9, 2, dtype=torch.float64),
        torch.rand(7, 9, dtype=torch.float64),
    )
    weights, gradient = {"smooth": 3, "tv": 0.2, "depth": 0.7}, torch.zeros_like(unknown)
    value = Penalty(**weights).add_gradient_(unknown, light, gradient)
    (expected := plain_penalty(torch.view_as_complex(unknown.requires_grad_()), light, **weights)).backward()
    assert_close([value[None], gradient], [expected[None], unknown.grad], 1e-12)


def test_wavelengths_match_the_tables():
    assert photon_wavelength_m(8047.8) == pytest.approx(1.5406e-10, rel=1e-4, abs=0)  # copper Kα₁
    for energy_ev, wavelength_m in ((100e3, 3.7014e-12), (200e3, 2.5079e-12), (300e3, 1.9687e-12)):
        assert electron_wavelength_m(energy_ev) == pytest.approx(wavelength_m, rel=1e-4, abs=0)


def test_orthogonal_modes_keep_the_intensity():
    torch.manual_seed(0)
    modes = torch.randn(4, 9, 7, dtype=torch.complex128) + 1
    mixed = orthogonal_modes(modes)
    gram = mixed.flatten(1) @ mixed.flatten(1).mH
    torch.testing.assert_close(gram, gram.diagonal().diag())
    assert (gram.diagonal().real.diff() < 0).all()
    torch.testing.assert_close(mixed.abs().square().sum(0), modes.abs().square().sum(0))

"""The operators and the plain and the compiled kernel, against a plain forward model under autograd."""

from dataclasses import replace

import pytest
import torch
from kernel_cases import (
    FIXED,
    STATES,
    assert_close,
    by_autograd,
    make_case,
    rich_case,
    run_kernel,
    with_states,
)
from reference import plain_penalty

from ptyrecon.cluster.territory import Territory
from ptyrecon.engines.priors.regularizers import Penalty
from ptyrecon.kernels import reference as reference_module
from ptyrecon.kernels.base import INDIRECT
from ptyrecon.kernels.cpu import kernel as compiled_module
from ptyrecon.kernels.cpu.kernel import CompiledKernel
from ptyrecon.kernels.cpu.library import why_not_compiled
from ptyrecon.kernels.reference import ReferenceKernel
from ptyrecon.model.corrections import KINDS
from ptyrecon.physics import patches
from ptyrecon.physics.batch import curvature_of
from ptyrecon.physics.comparisons import FitWaves, ReflectWaves
from ptyrecon.physics.noise import NOISE_MODELS
from ptyrecon.physics.operator import Operator
from ptyrecon.physics.optics import electron_wavelength_m, orthogonal_modes, photon_wavelength_m

UNCOMPILED = why_not_compiled(torch.float32)
needs_compiler = pytest.mark.skipif(UNCOMPILED is not None, reason=str(UNCOMPILED))


def test_the_cases_hold_every_correction():
    held = {
        name
        for sampling in (None, ((4, 4), 2))
        for name in with_states(rich_case(sampling=sampling), moments=2).values
    }
    assert held == {"object", "probe", *KINDS} - set(INDIRECT)


@pytest.mark.parametrize("kind", [ReferenceKernel, pytest.param(CompiledKernel, marks=needs_compiler)])
@pytest.mark.parametrize(
    ("slices", "window", "changes"),
    [
        (3, (16, 24), {}),
        (1, (15, 22), {}),
        (2, (20, 18), {"is_near": True}),
        (2, (4, 62), {"is_near": True}),
        (2, (32, 24), {"sampling": ((16, 12), 1)}),
        (1, (18, 28), {"sampling": ((9, 14), 2)}),
        (2, (27, 36), {"sampling": ((5, 8), 3)}),
    ],
)
def test_every_effect_at_once_equals_autograd(kind, slices, window, changes, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    case = make_case(slices, 2, window, is_rich=True, **changes)
    dtype, tolerance = (torch.float64, 1e-10) if kind is ReferenceKernel else (torch.float32, 5e-4)
    ours = case.to("cpu", dtype)
    assert_close(run_kernel(ours, "poisson", ours.kernel(kind)), by_autograd(case, "poisson"), tolerance)


@pytest.mark.parametrize("kind", [ReferenceKernel, pytest.param(CompiledKernel, marks=needs_compiler)])
@pytest.mark.parametrize("states", STATES)
@pytest.mark.parametrize(
    ("slices", "window", "changes"),
    [
        (1, (16, 24), {}),
        (2, (15, 22), {"is_rich": True}),
        (3, (18, 28), {"is_rich": True, "sampling": ((7, 12), 2)}),
    ],
)
def test_moments_colours_and_reflection_equal_autograd(kind, states, slices, window, changes, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    case = with_states(make_case(slices, 2, window, **changes), **states)
    dtype, tolerance = (torch.float64, 1e-6) if kind is ReferenceKernel else (torch.float32, 5e-4)
    ours = case.to("cpu", dtype)
    assert_close(run_kernel(ours, "poisson", ours.kernel(kind)), by_autograd(case, "poisson"), tolerance)


@pytest.mark.parametrize("noise", NOISE_MODELS)
@pytest.mark.parametrize(("is_real", "is_near"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize(
    ("slices", "modes", "window"), [(1, 1, (16, 16)), (1, 3, (15, 15)), (3, 2, (12, 19))]
)
def test_adjoint_equals_autograd(noise, is_real, is_near, slices, modes, window, device, monkeypatch):
    case = make_case(slices, modes, window, is_real=is_real, is_near=is_near)
    expected = by_autograd(case, noise)
    assert_close(run_kernel(case.to(device, torch.float64), noise), expected, 1e-10)
    assert_close(run_kernel(case.to(device, torch.float32), noise), expected, 5e-4)
    monkeypatch.setattr(patches, "ViewPatches", patches.IndexedPatches)
    assert_close(run_kernel(case.to(device, torch.float64), noise), expected, 1e-10)


@pytest.mark.parametrize("name", [name for name, kind in KINDS.items() if kind.correction.operator])
def test_an_operator_works_without_its_written_adjoint(name, monkeypatch):
    monkeypatch.setattr(KINDS[name].correction.operator, "vjp", Operator.vjp)
    case = rich_case()
    assert_close(run_kernel(case, "poisson"), by_autograd(case, "poisson"), 1e-10)


@pytest.mark.parametrize("kind", [ReferenceKernel, pytest.param(CompiledKernel, marks=needs_compiler)])
@pytest.mark.parametrize("name", sorted({"object", "probe", *KINDS} - FIXED))
def test_each_gradient_can_be_had_alone(kind, name):
    case = rich_case()
    single = case.to("cpu", torch.float32)
    found = run_kernel(single, "poisson", single.kernel(kind), names=[name])
    assert_close(found, by_autograd(case, "poisson"), 5e-4)


@needs_compiler
@pytest.mark.parametrize("noise", NOISE_MODELS)
@pytest.mark.parametrize(("is_real", "threads"), [(False, 1), (True, 3)])
@pytest.mark.parametrize(
    ("slices", "modes", "window"), [(1, 1, (8, 256)), (1, 3, (128, 56)), (3, 2, (48, 200)), (2, 1, (100, 45))]
)
def test_the_compiled_kernel_equals_autograd(noise, is_real, threads, slices, modes, window, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(compiled_module, "CHUNK_BYTES", 1)
    case = make_case(slices, modes, window, is_real=is_real)
    single = case.to("cpu", torch.float32)
    assert_close(run_kernel(single, noise, single.kernel(CompiledKernel)), by_autograd(case, noise), 5e-4)


@needs_compiler
@pytest.mark.parametrize("window", [(94, 129), (127, 6), (5, 257), (121, 74)])
def test_the_compiled_kernel_serves_sides_with_large_prime_factors(window):
    case = make_case(2, 1, window)
    single = case.to("cpu", torch.float32)
    found = run_kernel(single, "poisson", single.kernel(CompiledKernel))
    assert_close(found, by_autograd(case, "poisson"), 5e-4)


@needs_compiler
def test_the_compiled_counts_and_curvatures_equal_the_plain_ones():
    case = make_case(2, 2, (21, 25), is_real=True).to("cpu", torch.float32)
    case.batch.own_values["flare"] = torch.rand(len(case.batch))
    curvatures = [
        curvature_of(name) for name, kind in KINDS.items() if kind.stepper and kind.stepper.has_curvature
    ]
    found = []
    for kernel in (case.kernel(CompiledKernel), case.kernel()):
        found.append(run_kernel(case, "poisson", kernel, names=[*case.values, *curvatures]))
        found[-1]["counts"] = torch.cat([part for _, part in kernel.expected_counts(case.shared, case.batch)])
        found[-1][curvature_of("background")] *= case.setup.good  # it means nothing at a bad pixel
    assert_close(*found, 1e-4)


@needs_compiler
@pytest.mark.parametrize(("kept_share", "window"), [(1, (24, 32)), (0, (24, 32)), (0.6, (21, 20))])
def test_the_compiled_difference_map_equals_the_plain_one(kept_share, window):
    case = make_case(1, 2, window, is_real=True).to("cpu", torch.float32)
    kept = torch.randn(5, 2, *window, dtype=torch.complex64)
    found = []
    for kernel in (case.kernel(CompiledKernel), case.kernel()):
        waves = kept.clone()
        by_object = case.gradients(["object"])
        by_probe = case.gradients(["probe"])
        figures = kernel.run(case.shared, [case.batch], ReflectWaves(waves, kept_share, 3e4), by_object)
        kernel.run(case.shared, [case.batch], FitWaves(waves), by_probe)
        found.append({"figures": figures, "waves": waves} | by_object.summed | by_probe.summed)
    assert_close(*found, 1e-4)


@needs_compiler
def test_the_compiled_kernel_never_leaves_the_canvas():
    case = make_case(1, 1, (8, 8)).to("cpu", torch.float32)
    case.batch.corners[3, 1] = 16
    with pytest.raises(IndexError):
        run_kernel(case, "poisson", case.kernel(CompiledKernel))


def test_uneven_chunks_change_nothing(monkeypatch, device):
    case = make_case(2, 2, (12, 19), is_real=True)
    monkeypatch.setattr(reference_module, "frames_per_chunk", lambda *_: 2)
    assert_close(run_kernel(case.to(device, torch.float64), "poisson"), by_autograd(case, "poisson"), 1e-10)


KERNELS = [ReferenceKernel, pytest.param(CompiledKernel, marks=needs_compiler)]


@pytest.mark.parametrize("kind", KERNELS)
def test_no_frames_give_zeros(kind):
    case = make_case(2, 2, (8, 8), frames=0, is_real=True).to("cpu", torch.float32)
    assert not any(part.any() for part in run_kernel(case, "poisson", case.kernel(kind)).values())


@pytest.mark.parametrize("kind", KERNELS)
@pytest.mark.parametrize("noise", NOISE_MODELS)
def test_a_dark_model_has_finite_gradients(noise, kind):
    case = make_case(1, 1, (8, 8)).to("cpu", torch.float32)
    dark = replace(case, shared=case.shared | {"object": 0 * case.shared["object"]})
    assert all(part.isfinite().all() for part in run_kernel(dark, noise, dark.kernel(kind)).values())


def test_the_penalties_gradient_equals_autograd():
    torch.manual_seed(0)
    unknown, light = (
        0.02 * torch.randn(3, 7, 9, 2, dtype=torch.float64),
        torch.rand(7, 9, dtype=torch.float64),
    )
    weights, gradient = {"smooth": 3, "tv": 0.2, "depth": 0.7}, torch.zeros_like(unknown)
    value = Penalty(**weights).add_gradient_(unknown, light, gradient, Territory.whole((7, 9), light.device))
    (expected := plain_penalty(torch.view_as_complex(unknown.requires_grad_()), light, **weights)).backward()
    torch.testing.assert_close((value, gradient), (expected.detach(), unknown.grad), rtol=1e-12, atol=1e-14)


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

import pytest
import torch

from ptyrecon.physics import kernel as kernel_module
from ptyrecon.physics.kernel import Batch, Gradients, Kernel
from ptyrecon.physics.noise import NOISE_MODELS
from ptyrecon.physics.optics import electron_wavelength_m, orthogonal_modes, photon_wavelength_m
from ptyrecon.physics.patches import IndexedPatches

CANVAS = (31, 37)


def plain_counts(transmission, spectrum, propagator, batch):
    height, width = propagator.shape
    k_y, k_x = (torch.fft.fftfreq(size, dtype=torch.float64) for size in (height, width))
    frames = []
    for (top, left), (shift_y, shift_x) in zip(batch.corners, batch.shifts_px, strict=True):
        ramp = torch.exp(-2j * torch.pi * (k_y[:, None] * shift_y + k_x * shift_x))
        wave = torch.fft.ifft2(spectrum * ramp, norm="ortho")
        for index, layer in enumerate(transmission):
            if index:
                wave = torch.fft.ifft2(torch.fft.fft2(wave) * propagator)
            wave = wave * layer[top : top + height, left : left + width]
        frames.append(torch.fft.fft2(wave, norm="ortho").abs().square().sum(0))
    return torch.stack(frames)


def plain_loss(name, model, counts):
    if name == "amplitude":
        return ((model + 1e-20).sqrt() - (counts + 1e-20).sqrt()) ** 2
    if name == "gaussian":
        residual, variance = model - counts, counts + 1
        assert (residual > 2 * variance).any(), "the straight part must be tested too"
        return torch.where(residual > 2 * variance, residual - variance, residual**2 / (4 * variance))
    model, counts = model + 0.02, counts + 0.02
    assert (model < counts / 41).any(), "the straight part must be tested too"
    curved = torch.maximum(model, counts / 41)
    return (curved - counts + counts * (counts / curved).log()) / 2 - 20 * (model - curved)


def make_case(slices, modes, window, frames=5):
    torch.manual_seed(0)
    transmission = torch.randn(slices, *CANVAS, dtype=torch.complex128)
    spectrum = 2 * torch.randn(modes, *window, dtype=torch.complex128)
    propagator = torch.exp(6j * torch.rand(window, dtype=torch.float64))  # lopsided, unlike a real one
    counts = (3000 * torch.rand(frames, *window) ** 12).to(torch.int32).to(torch.uint16)
    corners = torch.randint(CANVAS[0] - max(window), (frames, 2))
    return (
        transmission,
        spectrum,
        propagator,
        Batch(counts, corners, torch.rand(frames, 2, dtype=torch.float64) - 0.5),
    )


def run_kernel(case, good, noise, device, dtype=torch.float64, patch_type=None):
    transmission, spectrum, propagator = (tensor.to(device, dtype.to_complex()) for tensor in case[:3])
    batch = Batch(case[3].counts.to(device), case[3].corners.to(device), case[3].shifts_px.to(device, dtype))
    kernel = Kernel(propagator, None if good is None else good.to(device, dtype))
    kernel.patch_type = patch_type or kernel.patch_type
    out = Gradients(torch.full_like(transmission, torch.nan), torch.full_like(spectrum, torch.nan))
    sums = kernel.loss_and_gradients(transmission, spectrum, batch, NOISE_MODELS[noise], out)
    return sums, out.transmission, out.probe_spectrum, kernel.evaluate(transmission, spectrum, batch)


def by_autograd(case, good, noise):
    transmission, spectrum = (tensor.clone().requires_grad_() for tensor in case[:2])
    model, counts = plain_counts(transmission, spectrum, *case[2:]), case[3].counts.double()
    if good is not None:
        model, counts = model[:, good], counts[:, good]
    (loss := plain_loss(noise, model, counts).sum()).backward()
    statistics = [((model.sqrt() - counts.sqrt()) ** 2).sum(), counts.sum()]
    deviance = 2 * (model - counts + (counts + 0.02) * ((counts + 0.02) / (model + 0.02)).log()).sum()
    return (
        torch.stack([loss, *statistics]),
        transmission.grad,
        spectrum.grad,
        torch.stack([deviance, *statistics]),
    )


def assert_close(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        scale = theirs.abs() if theirs.ndim == 1 else theirs.abs().max()
        assert ((ours.cpu() - theirs).abs() <= tolerance * scale).all()


@pytest.mark.parametrize("noise", NOISE_MODELS)
@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize(
    ("slices", "modes", "window"), [(1, 1, (16, 16)), (1, 3, (15, 15)), (3, 2, (12, 19))]
)
def test_adjoint_equals_autograd(noise, is_masked, slices, modes, window, device):
    case = make_case(slices, modes, window)
    good = torch.rand(window) > 0.2 if is_masked else None
    expected = by_autograd(case, good, noise)
    assert_close(run_kernel(case, good, noise, device), expected, 1e-10)
    assert_close(run_kernel(case, good, noise, device, patch_type=IndexedPatches), expected, 1e-10)
    assert_close(run_kernel(case, good, noise, device, torch.float32), expected, 5e-4)


def test_uneven_chunks_change_nothing(monkeypatch, device):
    case = make_case(2, 2, (12, 19))
    monkeypatch.setattr(kernel_module, "frames_per_chunk", lambda *_: 2)
    assert_close(run_kernel(case, None, "poisson", device), by_autograd(case, None, "poisson"), 1e-10)


def test_no_frames_give_zeros(device):
    assert not any(
        part.any() for part in run_kernel(make_case(2, 2, (8, 8), frames=0), None, "poisson", device)
    )


@pytest.mark.parametrize("noise", NOISE_MODELS)
def test_a_dark_model_has_finite_gradients(noise, device):
    transmission, *others = make_case(1, 1, (8, 8))
    assert all(
        part.isfinite().all()
        for part in run_kernel((0 * transmission, *others), None, noise, device, torch.float32)
    )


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

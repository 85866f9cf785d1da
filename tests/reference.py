"""The forward model and the losses in plain torch, for autograd."""

import torch


def plain_waves(values, corners, propagator, near=None):
    """(frames, modes, y, x) at the detector. `values` holds the unknowns by name."""
    height, width = propagator.shape
    k_y, k_x = (torch.fft.fftfreq(size, dtype=torch.float64) for size in (height, width))
    frames = []
    for frame, (top, left) in enumerate(corners):
        shift_y, shift_x = values["positions"][frame]
        ramp = torch.exp(-2j * torch.pi * (k_y[:, None] * shift_y + k_x * shift_x))
        wave = torch.fft.ifft2(values["probe"] * ramp, norm="ortho")
        for index, layer in enumerate(values["object"]):
            if index:
                wave = torch.fft.ifft2(torch.fft.fft2(wave) * propagator)
            wave = wave * layer[top : top + height, left : left + width]
        if "beam_shift" in values:
            beam_y, beam_x = values["beam_shift"][frame]
            y = torch.arange(height, dtype=torch.float64)[:, None]
            x = torch.arange(width, dtype=torch.float64)
            wave = wave * torch.exp(2j * torch.pi * (beam_y * y / height + beam_x * x / width))
        wave = torch.fft.fft2(wave, norm="ortho")
        frames.append(wave if near is None else torch.fft.ifft2(wave * near / ramp, norm="ortho"))
    return torch.stack(frames)


def plain_counts(values, corners, propagator, near=None):
    counts = plain_waves(values, corners, propagator, near).abs().square().sum(1)
    if "flux" in values:
        counts = counts * values["flux"].exp()[:, None, None]
    return counts + values.get("background", 0)


def plain_loss(name, model, counts):
    if name == "amplitude":
        return ((model + 1e-20).sqrt() - (counts + 1e-20).sqrt()) ** 2
    if name == "gaussian":
        residual, variance = model - counts, counts + 1
        return torch.where(residual > 2 * variance, residual - variance, residual**2 / (4 * variance))
    model, counts = model + 0.005, counts + 0.005
    curved = torch.maximum(model, counts / 41)
    return (curved - counts + counts * (counts / curved).log()) / 2 - 20 * (model - curved)


def plain_penalty(unknown, light, smooth=0, tv=0, depth=0):
    """`unknown` is (slices, y, x) complex."""
    slopes = torch.stack([unknown.diff(dim=1)[:, :, :-1], unknown.diff(dim=2)[:, :-1]])
    squares = torch.view_as_real(slopes).square().sum((0, -1))
    flat = light[:-1, :-1] * (smooth * squares + tv * ((squares + 0.01**2).sqrt() - 0.01))
    return flat.sum() + depth * (light * torch.view_as_real(unknown.diff(dim=0)).square().sum(-1)).sum()

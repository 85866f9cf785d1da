"""The forward model and the losses in plain torch, for autograd."""

import torch


def _interpolated(waves, taps, colour):
    """Along the last axis, by a matrix for each line."""
    side = waves.shape[-1]
    places = (taps.first[colour, ..., None].long() + torch.arange(taps.weights.shape[-1])) % side
    matrices = torch.zeros(*places.shape[:2], side, dtype=torch.float64).scatter_add(
        2, places, taps.weights[colour]
    )
    return (matrices.to(waves.dtype) @ waves[..., None])[..., 0]


def _to_the_power(patch, strength):
    height, width = patch.shape[-2:]
    middle = patch[..., height // 4 : height - height // 4, width // 4 : width - width // 4]
    return (patch / middle.sum((-2, -1), keepdim=True).sgn().detach()) ** strength


def plain_waves(values, corners, setup):
    """(frames, waves, y, x) at the detector. `values` holds the unknowns by name."""
    moves_px = values["travel"].unbind(1) if "travel" in values else [0]
    states = []
    for colour, probe in enumerate(values["probe"].chunk(len(setup.colours))):
        for move_px in moves_px:
            own = values | {"probe": probe, "positions": values["positions"] + move_px}
            waves = _waves_of_state(own, corners, setup, colour) / len(moves_px) ** 0.5
            if grid := setup.detector_grid:
                waves = _interpolated(_interpolated(waves, grid.along_x, colour).mT, grid.along_y, colour).mT
            states.append(waves)
    return torch.cat(states, 1)


def _waves_of_state(values, corners, setup, colour):
    ratio, strength = setup.colours.ratios[colour], setup.colours.strengths[colour]
    height, width = setup.window
    k_y, k_x = (torch.fft.fftfreq(size, dtype=torch.float64) for size in (height, width))

    def phase_rad(bend_rad=(0, 0), shift_px=(0, 0)):
        bent = bend_rad[0] * k_y[:, None] ** 2 + bend_rad[1] * k_x**2
        return -bent - 2 * torch.pi * (k_y[:, None] * shift_px[0] + k_x * shift_px[1])

    specimens = values["object"][None]
    if "object_modes" in values:
        specimens = specimens * (1 + torch.view_as_complex(values["object_modes"]))
    frames = []
    for frame, (top, left) in enumerate(corners):
        ramp = torch.exp(1j * phase_rad(shift_px=values["positions"][frame]))
        spectrum = values["probe"].clone()
        if "probe_basis" in values:
            basis = torch.view_as_complex(values["probe_basis"])
            main = values["probe"][0]
            change = (values["probe_weights"][frame, :, None, None] * basis).sum(0)
            turn_rad = (change / main).imag * main.abs() ** 2 / (main.abs() ** 2 + setup.pupil_floor)
            spectrum[0] = change + main * (torch.exp(4j * torch.atan(turn_rad / 4)) - 1j * turn_rad)
        gap_rad = phase_rad(
            [ratio * rad for rad in setup.gap_rad], values["tilt"][frame] if "tilt" in values else (0, 0)
        )
        gap = torch.exp(1j * gap_rad * (values["thickness"].exp() if "thickness" in values else 1))
        wave = torch.fft.ifft2(spectrum * ramp, norm="ortho") / len(specimens) ** 0.5
        for index in range(setup.slices):
            if index:
                wave = torch.fft.ifft2(torch.fft.fft2(wave) * gap)
            patch = specimens[:, None, index, top : top + height, left : left + width]
            wave = wave * (patch if strength == 1 else _to_the_power(patch, strength))
        if "beam_shift" in values:
            beam_y, beam_x = setup.oversample * values["beam_shift"][frame] / ratio
            y = torch.arange(height, dtype=torch.float64)[:, None]
            x = torch.arange(width, dtype=torch.float64)
            wave = wave * torch.exp(2j * torch.pi * (beam_y * y / height + beam_x * x / width))
        wave = wave if setup.emphasis is None else wave * setup.emphasis
        wave = torch.fft.fft2(wave.flatten(0, 1), norm="ortho")
        if setup.near_rad is not None:
            wave = torch.fft.ifft2(wave * torch.exp(1j * phase_rad(setup.near_rad)) / ramp, norm="ortho")
        frames.append(wave)
    return torch.stack(frames)


def _gathering(frame_side, window_side, oversample):
    """(frame side, window side): 1 where a detector's pixel covers a frequency of the model."""
    matrix = torch.zeros(frame_side, window_side, dtype=torch.float64)
    for pixel in range(-(frame_side // 2), (frame_side + 1) // 2):
        for part in range(oversample):
            matrix[pixel, pixel * oversample + part - oversample // 2] = 1
    return matrix


def _convolved(counts, weights):
    middle_y, middle_x = (side // 2 for side in weights.shape)
    return sum(
        weight * counts.roll((y - middle_y, x - middle_x), (1, 2))
        for y, row in enumerate(weights)
        for x, weight in enumerate(row)
    )


def plain_counts(values, corners, setup):
    counts = plain_waves(values, corners, setup).abs().square().sum(1)
    along_y, along_x = map(_gathering, setup.frame_shape, setup.window, [setup.oversample] * 2)
    counts = along_y @ counts @ along_x.T
    if "flux" in values:
        counts = counts * values["flux"].exp()[:, None, None]
    if "blur" in values:
        taps = torch.exp(values["blur"].log() * torch.arange(-12, 13) ** 2)
        counts = _convolved(_convolved(counts, taps[None]), taps[:, None]) / taps.sum() ** 2
    if "point_spread" in values:
        counts = _convolved(counts, values["point_spread"])
    return counts + values.get("background", 0) + values.get("flare", torch.zeros(1))[:, None, None]


def plain_loss(name, model, counts):
    if name == "amplitude":
        return ((model + 1e-20).sqrt() - (counts + 1e-20).sqrt()) ** 2
    if name == "gaussian":
        residual, variance = model - counts, counts + 1
        return torch.where(residual > 2 * variance, residual - variance, residual**2 / (4 * variance))
    model, counts = model + 0.005, counts + 0.005
    most = 2 + 6 / counts.detach()
    curved = torch.maximum(model, counts / most)
    return (curved - counts + counts * (counts / curved).log() + (1 - most) * (model - curved)) / 2


def plain_penalty(unknown, light, smooth=0, tv=0, depth=0):
    """`unknown` is (slices, y, x) complex."""
    slopes = torch.stack([unknown.diff(dim=1)[:, :, :-1], unknown.diff(dim=2)[:, :-1]])
    squares = torch.view_as_real(slopes).square().sum((0, -1))
    flat = light[:-1, :-1] * (smooth * squares + tv * ((squares + 0.01**2).sqrt() - 0.01))
    return flat.sum() + depth * (light * torch.view_as_real(unknown.diff(dim=0)).square().sum(-1)).sum()

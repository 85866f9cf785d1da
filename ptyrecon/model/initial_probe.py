"""The probe that a run starts from. All of it is float64 on the host, and alike on every rank."""

import math
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from ptyrecon.data.beam import bright_level, with_gaps_filled
from ptyrecon.design.model_keys import ProbeModel
from ptyrecon.messages import InputError
from ptyrecon.physics.aberrations import pupil_factor
from ptyrecon.physics.colours import Colours
from ptyrecon.physics.optics import Optics, frequencies_per_m, power
from ptyrecon.physics.sampling import to_window

PUPIL_THRESHOLD = 0.1
EXTRA_MODE_AMPLITUDE = 0.15
MIN_SEEN_SHARE = 0.01
# A hidden probe is believed to be in counts if the frames hold a share of it within these.
SCATTERED_SHARES = (1e-4, 0.7)
ASSUMED_SCATTERED_SHARE = 0.02


def check_probe(settings: ProbeModel, optics: Optics) -> None:
    """Refuse what can be refused before any frame is read."""
    if optics.near_distance_m is not None:
        return
    if any(settings.defocus_yx_m) or getattr(settings.defocus, "text", "") == "auto":
        optics.wavelength_m("model.probe.defocus")
    if settings.aberrations:
        optics.wavelength_m("model.probe.aberrations")
    if settings.semiangle_rad:
        edge_rad = optics.wavelength_m("model.probe.semiangle") / (2 * min(optics.unpadded_pixel_m))
        if not edge_rad / max(optics.frame_shape) < settings.semiangle_rad < 2 * edge_rad:
            raise InputError(
                f"{settings.semiangle_rad.text} does not suit a detector that reaches "
                f"{1e3 * edge_rad:.3g} mrad in {max(optics.frame_shape) // 2} pixels. "
                "Check its unit and those of the geometry.",
                "model.probe.semiangle",
            )


def _pupil(settings: ProbeModel, optics: Optics, mean_frame: Tensor) -> Tensor:
    """The (y, x) spectrum of one mode: the bright part of the mean frame, aberrated and centred."""
    k_y, k_x = frequencies_per_m(optics.window, optics.beam_pixel_m)
    mean_frame = to_window(mean_frame, optics.window, optics.oversample)
    bright = mean_frame * (mean_frame > PUPIL_THRESHOLD * bright_level(mean_frame.numpy()))
    # Measuring angles from the beam's own axis keeps an off-centre beam's probe in the middle of its window.
    k_y, k_x = (k - (k * bright).sum() / bright.sum() for k in (k_y, k_x))
    amplitude = bright.sqrt()
    if settings.semiangle_rad:
        radius_per_m = settings.semiangle_rad / optics.wavelength_m("model.probe.semiangle")
        k_step = float(max(k_y[1, 0] - k_y[0, 0], k_x[0, 1] - k_x[0, 0]))
        amplitude = (0.5 + (radius_per_m - torch.hypot(k_y, k_x)) / k_step).clamp(0, 1).sqrt()
    spectrum = amplitude.to(torch.complex128)
    if any(settings.defocus_yx_m) or settings.beyond_defocus:
        wavelength_m = optics.wavelength_m("model.probe.defocus")
        spectrum *= pupil_factor(k_y, k_x, wavelength_m, settings.defocus_yx_m, settings.beyond_defocus)
    return torch.fft.fft2(torch.fft.fftshift(torch.fft.ifft2(spectrum)))


def with_modes(spectrum: Tensor, modes: int) -> Tensor:
    """Keep the strongest modes, or add weak ones: the strongest times y, x, y², xy and so on."""
    strongest_first = power(spectrum).sum((1, 2)).argsort(descending=True, stable=True)
    if len(spectrum) >= modes:
        return spectrum[strongest_first[:modes].sort().values]
    main = spectrum[strongest_first[0]]
    probe = torch.fft.ifft2(main, norm="ortho")
    y, x = ((torch.arange(size, dtype=torch.float64) - size // 2) / size for size in probe.shape)
    powers = ((degree - of_x, of_x) for degree in count(1) for of_x in range(degree + 1))
    extra = [probe * y[:, None] ** of_y * x**of_x for of_y, of_x in islice(powers, modes - len(spectrum))]
    candidates = torch.cat([spectrum, torch.fft.fft2(torch.stack(extra), norm="ortho")])
    basis, triangle = torch.linalg.qr(candidates.flatten(1).T)
    fresh = (basis * triangle.diagonal().sgn()).T[len(spectrum) :].reshape(-1, *main.shape)
    return torch.cat([spectrum, fresh * EXTRA_MODE_AMPLITUDE * torch.linalg.norm(main)])


def _focusing_rad(spectrum: Tensor, axis: int) -> Tensor:
    """(pixels,): the parabola in the phase of a (modes, y, x) spectrum along one of its last two axes."""
    lines = spectrum.movedim(axis, -1)
    orders = torch.fft.fftfreq(lines.shape[-1], 1 / lines.shape[-1], dtype=torch.float64)
    products = (lines.roll(-1, -1) * lines.conj()).sum((0, 1))
    weights = products.abs() / products.abs().sum()
    slopes_rad = (products * products[weights.argmax()].conj()).angle()
    offsets = orders - weights @ orders
    return (
        (weights * offsets)
        @ slopes_rad
        / (weights @ offsets**2).clamp(min=1)
        * (orders - weights @ orders - 0.5) ** 2
        / 2
    )


def in_colour(spectrum: Tensor, ratio: float) -> Tensor:
    """A (modes, y, x) spectrum at another wavelength, through optics of the same aperture and focus."""
    if ratio == 1:
        return spectrum
    for axis in (-2, -1):
        side = spectrum.shape[axis]
        orders = torch.fft.fftfreq(side, 1 / side, dtype=torch.float64)
        places = (torch.arange(side, dtype=torch.float64) - side // 2) / side
        focusing_rad = _focusing_rad(spectrum, axis)
        in_focus = torch.fft.ifft(spectrum.movedim(axis, -1) * torch.exp(-1j * focusing_rad))
        scaled = in_focus @ torch.exp(-2j * math.pi * ratio * places.outer(orders))
        scaled *= (ratio * orders).abs() <= side / 2
        centring_rad = -2 * math.pi * orders * (side // 2) / side
        spectrum = (scaled * torch.exp(1j * (ratio * focusing_rad + centring_rad))).movedim(-1, axis)
    return spectrum


def in_colours(spectrum: Tensor, colours: Colours) -> Tensor:
    """(colours, modes, y, x), which are together as bright as the (modes, y, x) spectrum."""
    spectra = [in_colour(spectrum, ratio) for ratio in colours.ratios]
    gains = [
        math.sqrt(weight) * spectrum.norm() / each.norm()
        for weight, each in zip(colours.weights, spectra, strict=True)
    ]
    return torch.stack([gain * each for gain, each in zip(gains, spectra, strict=True)])


def is_hidden(spectrum: Tensor, optics: Optics, good: Tensor) -> bool:
    """Whether a beamstop takes all of this probe, so that the frames hold only what the specimen scatters."""
    return bool((optics.frame_of(spectrum) * good).sum() < MIN_SEEN_SHARE * power(spectrum).sum())


def initial_probe(
    settings: ProbeModel, stored: np.ndarray | None, optics: Optics, mean_frame: Tensor, good: Tensor
) -> tuple[Tensor, float]:
    """The centred probe's (colours, modes, y, x) unitary FFT, and the factor that scales it to the counts.

    A `stored` probe may have those four axes already.
    """
    if stored is not None:
        spectrum = torch.fft.fft2(torch.from_numpy(stored), norm="ortho")
    elif (near := optics.near_propagator()) is not None:
        spectrum = (torch.fft.fft2(with_gaps_filled(mean_frame, good).sqrt(), norm="ortho") * near.conj())[
            None
        ]
    else:
        spectrum = _pupil(settings, optics, with_gaps_filled(mean_frame, good))[None]
    if not power(spectrum).sum() > 0:
        raise InputError("the first probe is dark. Check it and data.mask.", "model.probe")
    by_colour = spectrum if spectrum.ndim == 4 else in_colours(spectrum, optics.colours)
    spectrum = torch.stack([with_modes(each, settings.modes or len(each)) for each in by_colour])
    counts = float(mean_frame.sum())
    brightness = float(power(spectrum).sum())
    if not is_hidden(spectrum, optics, good):
        return spectrum, math.sqrt(counts / float((optics.frame_of(spectrum) * good).sum()))
    is_in_counts = SCATTERED_SHARES[0] < counts / brightness < SCATTERED_SHARES[1]
    return spectrum, 1.0 if is_in_counts else math.sqrt(counts / (ASSUMED_SCATTERED_SHARE * brightness))

"""The probe that a run starts from. All of it is float64 on the host, and alike on every rank."""

import math
from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from ptyrecon.data.beam import bright_level, with_gaps_filled
from ptyrecon.design.model_keys import ProbeModel
from ptyrecon.messages import InputError
from ptyrecon.model.coloured_probe import in_colours
from ptyrecon.physics.aberrations import pupil_factor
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
    if optics.near_distance_m is not None or optics.microscope:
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

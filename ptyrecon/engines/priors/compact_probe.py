"""The prior on the probe: it is dark wherever the frames cannot tell its light from their noise.

The pupil's phase shows only through what the specimen scatters. At a low dose it would fill with noise, which
spreads over the whole window.
"""

import torch
from torch.nn.functional import avg_pool2d, pad

from ptyrecon.data.scan import Scan
from ptyrecon.model.model import Model
from ptyrecon.physics.optics import power

LEAST_SCATTERED_SHARE = 1e-3  # below this, a scan's own estimate is mostly noise
MOST_NOISE_SHARE = 0.01  # of the envelope's peak. More would narrow the beam itself
REACH_PX = 2  # of the mean that stands for the probe's envelope


def scattered_share(scan: Scan) -> float:
    """Of the light, roughly: from how much more than by shot noise the frames differ."""
    is_lit = scan.mean_frame > 0
    mean = scan.mean_frame[is_lit]
    return max(0.0, float((scan.variance[is_lit] / mean - float(scan.is_counts)).sum() / mean.sum()))


def shrink_probe_noise_(model: Model, pace: float) -> None:
    """A Wiener filter on the waves. The pupil's brightness stays, as the frames show that directly."""
    experiment = model.experiment
    scan = experiment.scan
    seen_share = max(scattered_share(scan), LEAST_SCATTERED_SHARE)
    # The variance of one pixel of a wave: the inverse of all frames' Fisher information.
    noise = scan.count_size / (4 * seen_share * len(experiment.partition.training))
    waves = model.probe.waves()
    wrapped = pad(power(waves).sum(0)[None], 4 * (REACH_PX,), mode="circular")
    envelope = avg_pool2d(wrapped, 2 * REACH_PX + 1, stride=1)
    level = (MOST_NOISE_SHARE * envelope.max()).clamp(max=noise)
    filtered = torch.fft.fft2(waves * (envelope / (envelope + pace * level)), norm="ortho")
    spectra = model.probe.as_complex
    spectra.copy_(filtered * (power(spectra).sum(0) / power(filtered).sum(0).clamp(min=1e-30)).sqrt())

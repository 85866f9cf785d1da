"""The image that guides the network: an earlier result, less the detail that is mostly noise."""

import numpy as np
import torch
from torch import Tensor, nn

RINGS = 32
# Both are multiples of the guide's expected noise: what the filter takes away, and what training adds back.
FILTERED_VARIANCE = 1.0
DITHER = 0.7


def _ring_spectrum(images: Tensor, weights: Tensor) -> Tensor:
    """(2, y, x // 2 + 1): the power of (slices, 2, y, x) images of zero mean, averaged over slices and rings.

    It is taken where the (y, x) weights are large. White noise gives its variance.
    """
    along_y = torch.fft.fftfreq(images.shape[2])
    along_x = torch.fft.rfftfreq(images.shape[3])
    ring = (2 * RINGS * torch.hypot(along_y[:, None], along_x)).round().clamp(max=RINGS).long()
    density = torch.fft.rfft2(images * weights).abs().square().mean(0).flatten(1) / weights.square().sum()
    # On the host, as a GPU's sums have no fixed order, and every rank must find the same.
    sums = torch.zeros(2, RINGS + 1, dtype=images.dtype).index_add_(1, ring.flatten(), density.cpu())
    means = sums / torch.bincount(ring.flatten(), minlength=RINGS + 1).clamp(min=1)
    return means[:, ring].to(images.device)


def _filtered(images: Tensor, gains: Tensor) -> Tensor:
    return torch.fft.irfft2(torch.fft.rfft2(images) * gains, s=images.shape[2:])


class Guide(nn.Module):
    level: Tensor  # (slices, 2, 1, 1): the mean of each real-split part
    detail: Tensor  # (slices, 2, y, x): the rest
    dither: Tensor  # the same shape: fresh noise, like that which is left in the detail
    scales: Tensor  # (2,): the detail's RMS, and its noise before filtering

    def __init__(self, split: Tensor) -> None:
        super().__init__()
        slices, height, width, _ = split.shape
        shapes = {"level": (slices, 2, 1, 1), "detail": (slices, 2, height, width), "scales": (2,)}
        for name, shape in (shapes | {"dither": shapes["detail"]}).items():
            self.register_buffer(name, split.new_zeros(shape))

    @staticmethod
    def channels(slices: int) -> int:
        """Of `features`."""
        return 2 if slices == 1 else 4

    @property
    def noise(self) -> Tensor:
        return self.scales[1]

    def take(self, split: Tensor, lit: Tensor, noise: Tensor, random: np.random.Generator) -> None:
        """`lit` is (y, x), from 0 to 1, and `noise` the standard deviation of a well-lit pixel."""
        parts = split.movedim(-1, 1)
        detail = parts - self.level.copy_((parts * lit).sum((2, 3), keepdim=True) / lit.sum())
        contrast = ((detail.square() * lit).sum((1, 2, 3)).mean() / lit.sum()).sqrt().clamp(min=1e-6)
        noise = torch.minimum(noise, contrast)
        signal_to_noise = _ring_spectrum(detail, lit) / noise**2
        passed = signal_to_noise / (signal_to_noise + FILTERED_VARIANCE)
        self.detail.copy_(_filtered(detail, passed))
        white = torch.from_numpy(random.standard_normal(detail.shape)).to(detail)
        self.dither.copy_(_filtered(white, DITHER * noise * (signal_to_noise.clamp(max=1) * passed).sqrt()))
        self.scales.copy_(torch.stack([contrast, noise]))

    def dithered(self, random: np.random.Generator) -> Tensor:
        """With fresh noise in every step, the network learns to remove such noise and cannot rely on it."""
        return self.detail + self.dither.roll(random.integers(self.detail.shape[2:]).tolist(), (2, 3))

    def features(self, detail: Tensor) -> Tensor:
        """What the network sees of each slice: itself, and the mean of all slices if there are several."""
        seen = detail / self.scales.prod().sqrt()
        return seen if len(seen) == 1 else torch.cat([seen, seen.mean(0).expand_as(seen)], 1)

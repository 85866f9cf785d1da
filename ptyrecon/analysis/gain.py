"""Compares two models by their losses on the same held-out pixels."""

import math
from dataclasses import dataclass

import numpy as np

# A gain counts from so many standard errors on. A search makes dozens of comparisons.
SIGNIFICANCE = 3.0
LEAST_GAIN_PER_SIGNAL = 0.002
LEAST_GAINS = (0.002, 0.03)
# At a very high dose even a large gain is so small a share of the signal that no image would show it.
HARMLESS_SIGNAL_SHARE = 3e-4
MAX_HARMLESS_GAIN = 0.3

# For each ring-shaped zone of the detector, a loss for every frame. A zone that the model did not wholly fit
# has none, and does not count against it. A fit that failed has no zones.
Losses = list[list[float]]


@dataclass(frozen=True)
class Gain:
    value: float  # the share of the loss that a change takes away
    error: float  # its standard error

    def exceeds(self, least: float = 0.0) -> bool:
        return self.value > max(least, SIGNIFICANCE * self.error)

    def __str__(self) -> str:
        return f"{100 * self.value:.3g}% ± {100 * self.error:.2g}%"


def gain_of(losses: Losses, over: Losses) -> Gain:
    """Pairing the losses frame by frame cancels most of their noise."""
    if not losses or not over:
        return Gain(1.0 if losses else -1.0, 0.0)
    shared = [zones for zones in zip(over, losses, strict=True) if all(zones)]
    before, after = np.sum(shared, 0)
    total = before.sum() or 1.0
    value = 1 - after.sum() / total
    frames = len(before)
    variance = np.square((1 - value) * before - after).sum() * frames / max(1, frames - 1)
    return Gain(float(value), math.sqrt(variance) / float(total))


def least_gain(explained: float) -> float:
    """Two short fits differ by this much for no better reason than their paths, the more so at a high dose.

    `explained` is a fit's gain over the mean frame.
    """
    signal_to_noise = explained / max(1 - explained, 1e-6)
    by_chance = float(np.clip(LEAST_GAIN_PER_SIGNAL * signal_to_noise, *LEAST_GAINS))
    return max(by_chance, min(HARMLESS_SIGNAL_SHARE * signal_to_noise, MAX_HARMLESS_GAIN))

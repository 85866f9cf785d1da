"""A plot's axis: its range, its ticks, and where a value lies along it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

MAX_STEPS = 7
MARGIN = 0.05  # of the values' range, at each end


def _round_values(low: float, high: float, least_step: float) -> list[float]:
    rough_step = max((high - low) / MAX_STEPS, least_step)
    decade = 10.0 ** math.floor(math.log10(rough_step))
    step = next(digit * decade for digit in (1, 2, 5, 10) if digit * decade >= rough_step)
    return [index * step for index in range(math.ceil(low / step - 1e-6), math.floor(high / step + 1e-6) + 1)]


@dataclass(frozen=True)
class Axis:
    label: str = ""
    limits: tuple[float, float] | None = None  # at the left or bottom, and at the other end
    is_log: bool = False
    is_whole: bool = False  # its ticks are whole numbers
    is_reversed: bool = False  # where it finds its own limits
    named_ticks: Mapping[float, str] | None = None

    def _straight(self, values: ArrayLike) -> np.ndarray:
        values = np.asarray(values, float)
        values = np.where(np.isfinite(values), values, np.nan)
        return np.log10(np.where(values > 0, values, np.nan)) if self.is_log else values

    def holding(self, values: ArrayLike) -> "Axis":
        """With limits: its own if they span anything, or else some about these values."""
        if self.limits and 0 < abs(self.limits[1] - self.limits[0]) < math.inf:
            return self
        straight = self._straight(values)
        finite = straight[np.isfinite(straight)]
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        is_level = high - low <= 1e-9 * abs(high)
        margin = MARGIN * ((abs(high) or 1) if is_level else high - low)
        low, high = (10**end if self.is_log else end for end in (low - margin, high + margin))
        return replace(self, limits=(high, low) if self.is_reversed else (low, high))

    @property
    def span(self) -> float:
        assert self.limits
        return abs(self.limits[1] - self.limits[0])

    def shares(self, values: ArrayLike) -> np.ndarray:
        """From 0 at the first limit to 1 at the second."""
        assert self.limits
        start, end = self._straight(self.limits)
        return (self._straight(values) - start) / (end - start)

    def _in_each_decade(self, digits: Sequence[int]) -> list[float]:
        assert self.limits
        low, high = sorted(self.limits)
        decades = 10.0 ** np.arange(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        return [value for value in np.outer(decades, digits).ravel().tolist() if low <= value <= high]

    def ticks(self) -> Mapping[float, str]:
        assert self.limits
        if self.named_ticks is not None:
            return self.named_ticks
        values = _round_values(min(self.limits), max(self.limits), least_step=float(self.is_whole))
        if self.is_log and len(decades := self._in_each_decade([1])) >= 3:
            values = decades[:: math.ceil(len(decades) / MAX_STEPS)]
        elif self.is_log and len(thirds := self._in_each_decade([1, 2, 5])) >= 3:
            values = thirds
        return {value: f"{value:.12g}".replace("-", "−") for value in values}

    def grid(self) -> list[float]:
        lines = self._in_each_decade(range(1, 10)) if self.is_log else []
        return [*self.ticks(), *(lines if len(lines) <= 9 * MAX_STEPS else ())]

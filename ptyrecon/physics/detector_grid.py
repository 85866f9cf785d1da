"""Where the detector's pixels lie in the far field, if not on the FFT's own grid.

A colour's pattern is scaled by its wavelength, and a tilted surface's is curved (de Beurs et al., Opt. Lett.
47, 1949, 2022). The waves are interpolated to the pixels, first along x and then along y. Their intensity
would not do, as it varies twice as fast.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ptyrecon.physics.optics import Optics

FITTED_PLACES = 16


@dataclass(frozen=True)
class Interpolator:
    """Least-squares taps (Fessler and Sutton, IEEE Trans. Signal Process. 51, 560, 2003).

    Few taps dim a wave's rim. Emphasising the rim beforehand makes up for that.
    """

    taps: int
    held_share: float  # of the window's side. Within that, the waves are right to about 1%
    emphasis: float = 0.0

    def gains(self, from_middle: Tensor) -> Tensor:
        """At places in shares of the window."""
        return torch.exp(self.emphasis * from_middle**2)

    def weights(self, places: Tensor) -> Tensor:
        """(..., taps), for frequencies that lie so far beyond the first tap."""
        from_middle = (
            self.held_share / 2 * (torch.arange(FITTED_PLACES, dtype=torch.float64) + 0.5) / FITTED_PLACES
        )

        def waves(frequencies: Tensor) -> Tensor:
            phase_rad = 2 * math.pi * frequencies[..., None] * from_middle
            return torch.cat([phase_rad.cos(), phase_rad.sin()], -1)

        of_taps = waves(torch.arange(self.taps, dtype=torch.float64)) * self.gains(from_middle).repeat(2)
        return waves(places) @ torch.linalg.pinv(of_taps)


FOR_SCALING = Interpolator(taps=4, held_share=0.62, emphasis=8.5)
# A curved grid shears the waves between the two passes, so an emphasis would no longer fit.
FOR_CURVES = Interpolator(taps=12, held_share=0.82)


@dataclass(frozen=True)
class Taps:
    """An interpolation along the lines of (..., colours, waves, lines, pixels) spectra.

    If all lines are alike, the arrays have only one.
    """

    first: Tensor  # (colours, lines, pixels): the signed frequency under the first tap, as a float
    weights: Tensor  # (colours, lines, pixels, taps)

    @classmethod
    def at(cls, frequency_of: Callable[[Tensor], Tensor], side: int, interpolator: Interpolator) -> "Taps":
        """`frequency_of` takes (pixels,) places on a line to (colours, lines, pixels) signed frequencies."""
        pixels = torch.fft.fftfreq(side, 1 / side, dtype=torch.float64)
        frequencies = frequency_of(pixels)
        # A pixel gathers the light of all frequencies that it spans.
        spans = (frequency_of(pixels + 0.5) - frequency_of(pixels - 0.5)).clamp(min=0)
        gains = spans.sqrt() * (frequencies.abs() <= side / 2)
        first = frequencies.floor() - (interpolator.taps // 2 - 1)
        taps = first[..., None] + torch.arange(interpolator.taps)
        signs = 1 - 2 * (taps % 2)  # as the wave lies about the window's middle
        return cls(first, interpolator.weights(frequencies - first) * signs * gains[..., None])

    def _each(self, like: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Each tap's indices and weights."""
        first = self.first.long()[:, None]
        return [
            (((first + tap) % like.shape[-1]).expand(like.shape), weights[:, None])
            for tap, weights in enumerate(self.weights.unbind(-1))
        ]

    def apply(self, spectra: Tensor) -> Tensor:
        total = torch.zeros_like(spectra)
        for indices, weights in self._each(spectra):
            total += spectra.gather(-1, indices) * weights
        return total

    def transpose(self, back: Tensor) -> Tensor:
        total = torch.zeros_like(back)
        for indices, weights in self._each(back):
            total.scatter_add_(-1, indices, back * weights)
        return total


@dataclass(frozen=True)
class DetectorGrid:
    along_x: Taps  # of each row of the spectrum
    along_y: Taps  # of each of the detector's columns
    emphasis: Tensor | None = None  # (y, x): the factor on the exit waves that those taps count on

    @classmethod
    def of(cls, optics: Optics) -> "DetectorGrid | None":
        """In float64, on the host. None if it is the FFT's."""
        ratios = torch.tensor(optics.colours.ratios, dtype=torch.float64)[:, None, None]
        if optics.incidence_rad is not None:
            return cls._of_reflection(optics, optics.incidence_rad, ratios)
        if len(optics.colours) == 1:
            return None
        along_y, along_x = (
            Taps.at(lambda pixels: pixels / ratios, side, FOR_SCALING) for side in optics.window
        )
        by_row, by_column = (
            FOR_SCALING.gains(torch.arange(side).double() / side - 0.5) for side in optics.window
        )
        return cls(along_x, along_y, by_row.outer(by_column))

    @classmethod
    def _of_reflection(cls, optics: Optics, incidence_rad: float, ratios: Tensor) -> "DetectorGrid":
        """The detector faces the specular beam. Its places are tangents of the angles from that."""
        height, width = optics.window
        wavelength_m = optics.wavelength_m("geometry.incidence")
        step_y = wavelength_m / (height * optics.beam_pixel_m[0])
        step_x = wavelength_m / (width * optics.beam_pixel_m[1])
        rows, columns = (
            torch.fft.fftfreq(side, 1 / side).double().round()[:, None] for side in optics.window
        )
        slope = math.tan(incidence_rad)

        def along_x(pixels: Tensor) -> Tensor:
            tangents = step_x * pixels
            sines_y = step_y * rows * ratios
            cosines = ((1 - sines_y**2).clamp(min=0) / (1 + tangents**2)).sqrt()
            return (tangents * cosines - slope * (1 - cosines)) / (step_x * ratios)

        def along_y(pixels: Tensor) -> Tensor:
            cosines = (1 + (step_y * pixels) ** 2 + (step_x * columns) ** 2).rsqrt()
            return pixels * cosines / ratios

        return cls(Taps.at(along_x, width, FOR_CURVES), Taps.at(along_y, height, FOR_CURVES))

    def tensors(self) -> list[Tensor]:
        return [self.along_x.first, self.along_x.weights, self.along_y.first, self.along_y.weights]

    def to(self, device: torch.device, dtype: torch.dtype) -> "DetectorGrid":
        moved = [each.to(device, dtype) for each in self.tensors()]
        emphasis = None if self.emphasis is None else self.emphasis.to(device, dtype)
        return DetectorGrid(Taps(*moved[:2]), Taps(*moved[2:]), emphasis)

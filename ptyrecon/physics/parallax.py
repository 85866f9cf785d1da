"""A direct estimate of the scan's orientation and the defocus, from the bright field alone.

A weak object's frequency q lights the detector where the beam overlaps its copies at ±q, with fringes whose
direction gives the scan's orientation and whose spacing gives the defocus. Far from focus that is parallax;
in focus it is the swing of the centre of mass, which has no curl. Turning the scan by 180° and negating the
defocus gives the same score.
"""

import math

import numpy as np
import torch
from torch import Tensor

PUPIL_THRESHOLD = 0.2
MAX_FREQUENCIES = 4000
KEPT_FREQUENCIES = 700
MIN_REACH = 4  # in steps of frequency
MAX_PIXELS = 4000
MAX_FRINGE_SIDE = 256
DEFOCUS_STEPS = 64
CHUNK = 50


class BrightField:
    """The frames' bright field, Fourier transformed over the scan.

    Lengths are in units of the mean object pixel, and a `spread` is λ·defocus in those, along (y, x).
    """

    def __init__(
        self,
        frames: Tensor,
        mean_frame: Tensor,
        good: Tensor,
        level: float,
        positions: np.ndarray,
        pixel: np.ndarray,
        oversample: int = 1,
        reach_share: float = 1.0,
        foreshortening: float = 1.0,
    ) -> None:
        """`frames` is (frames, y, x), centred; `level` is the brightness of the beam; `pixel` is (y, x).

        `mean_frame` has no gaps, as the pupil has none. Only frequencies up to `reach_share` of the usual
        highest are used. The beam sees a reflecting surface shortened along x by `foreshortening`.
        """
        self._to_beam = torch.tensor([[1.0], [1 / foreshortening]])  # on a turn of frequencies
        is_lit = mean_frame > PUPIL_THRESHOLD * level
        self._step = torch.tensor(1 / (np.array(mean_frame.shape) * pixel), dtype=torch.float32)  # of k
        self._pupil = (mean_frame.clamp(max=level) * is_lit).sqrt().float()
        self._centre = is_lit.nonzero().float().mean(0)
        self.radius = float((self._k(is_lit.nonzero()).square().sum(1).mean() * 2).sqrt())
        is_lit &= good
        self._pixels = is_lit.nonzero()  # (pixels, 2)
        self.window = oversample * float(min(np.array(mean_frame.shape) * pixel))
        values = frames[:, is_lit].float()
        values = values / values.sum(1, keepdim=True).clamp(min=1e-30)
        values = (values - values.mean(0)) / values.mean(0).clamp(min=1e-30).sqrt()
        places = torch.from_numpy(positions - positions.mean(0)).float()
        spacing = 1 / max(float(np.ptp(positions, axis=0).max()), 2 / self.radius)
        reach = math.floor(min(1.5 * self.radius / spacing, math.sqrt(2 * MAX_FREQUENCIES / math.pi)))
        reach = max(min(reach, MIN_REACH), round(reach_share * reach))
        grid = torch.cartesian_prod(torch.arange(reach + 1), torch.arange(-reach, reach + 1))
        q = spacing * grid[(grid.square().sum(1) <= reach**2) & ((grid[:, 0] > 0) | (grid[:, 1] > 0))]
        phase = -2 * math.pi * q @ places.T
        spectra = torch.complex(phase.cos() @ values, phase.sin() @ values)
        strongest = spectra.abs().square().sum(1).argsort(descending=True, stable=True)[:KEPT_FREQUENCIES]
        self._q = q[strongest]  # (frequencies, 2)
        self._spectra = spectra[strongest]  # (frequencies, pixels)

    @property
    def score_noise(self) -> float:
        """What a search over pure noise reaches."""
        return 0.5 / min(len(self._pixels), MAX_PIXELS)

    def _k(self, pixels: Tensor) -> Tensor:
        return (pixels - self._centre) * self._step

    def spreads(self) -> np.ndarray:
        """From focus to a probe that overflows its window."""
        return np.linspace(0, 0.6 * self.window / self.radius, DEFOCUS_STEPS)

    def coarse_scores(self, turns: np.ndarray, spreads: np.ndarray) -> np.ndarray:
        """(turns, spreads): the power of the fringes that each pair predicts.

        `turns` is (turns, 2, 2), and `spreads` is (spreads, 2).
        """
        corner = self._pixels.amin(0)
        sides = (self._pixels.amax(0) - corner + 1).tolist()
        shape = torch.tensor([max(side, min(3 * side, MAX_FRINGE_SIDE)) for side in sides])
        rows, columns = (self._pixels - corner).T
        scores = torch.zeros(len(turns), len(spreads))
        for q, spectra in zip(self._q.split(CHUNK), self._spectra.split(CHUNK), strict=True):
            images = spectra.new_zeros(len(q), *shape.tolist())
            images[:, rows, columns] = spectra
            fringes = torch.view_as_real(torch.fft.ifft2(images)).square().sum(-1).flatten(1)
            per_spread = (
                torch.einsum("tij,qj->qti", self._to_beam * torch.from_numpy(turns).float(), q)
                * self._step
                * shape
            )
            y, x = (
                (per_spread[..., axis, None] * along).round().long() % shape[axis]
                for axis, along in enumerate(torch.from_numpy(spreads.T).float())
            )
            scores += fringes.gather(1, (y * shape[1] + x).flatten(1)).sum(0).view_as(scores)
        return scores.numpy()

    def score(self, turn: np.ndarray, spread: np.ndarray, frequencies: int = 250) -> float:
        """The share of the strongest frequencies' power that a weak object explains, less that of noise."""
        stride = math.ceil(len(self._pixels) / MAX_PIXELS)
        pixels = self._pixels[::stride]
        spectra = self._spectra[:frequencies, ::stride]
        q = self._q[:frequencies] @ (self._to_beam * torch.from_numpy(turn).float()).T
        k = self._k(pixels)
        last = torch.tensor(self._pupil.shape) - 1

        def pupil_at(offsets: Tensor) -> Tensor:
            grid = 2 * (pixels + offsets[:, None] / self._step) / last - 1
            return torch.grid_sampler(self._pupil[None, None], grid.flip(-1)[None], 0, 0, True)[0, 0]

        shift = q * torch.from_numpy(spread).float()
        slope = 2 * math.pi * shift @ k.T
        curve = math.pi * (shift * q).sum(1)
        aligned = spectra * torch.complex(slope.cos(), slope.sin())
        lower = pupil_at(-q)
        upper = pupil_at(q)
        turned = torch.exp(-1j * curve)
        first = (aligned * upper).sum(1) / turned
        second = (aligned * lower).sum(1) * turned
        norm = (lower.square() + upper.square()).sum(1)
        cross = 2 * (lower * upper).sum(1) * (2 * curve).cos()
        of_phase, of_absorption = (
            (first + sign * second).abs().square() / (norm + sign * cross + 1e-3 * norm.max() + 1e-30)
            for sign in (-1, 1)
        )
        return float((of_phase + of_absorption).sum() / spectra.abs().square().sum()) - 2 / len(pixels)

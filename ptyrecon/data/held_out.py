"""The pixels that a trial holds out of its fit, so that models can be judged on them.

Whole frames would not do: a held-out frame needs its own position, flux and weights, and fitting those to it
flatters the richer model. So every frame holds out a share of its pixels, and each frame different ones.
"""

import numpy as np
import torch
from torch import Tensor

from ptyrecon.physics.randomness import Stream, generator

PATTERNS = 12  # each pixel is held out in one of them


class HeldOutPixels:
    def __init__(
        self,
        frames: int,
        shape: tuple[int, int],
        tile_px: int,
        seed: int,
        device: torch.device,
        by_row: np.ndarray | None = None,
    ) -> None:
        """They are held out in square tiles. Where noise is correlated, these must be wider than it.

        Unless each frame is its own row, `by_row` gives each row's, or -1 where none is to be held out.
        """
        random = generator(seed, Stream.HELD_OUT_PIXELS)
        tiles = random.integers(PATTERNS, size=[-(-side // tile_px) for side in shape])
        pattern_by_pixel = tiles.repeat(tile_px, 0).repeat(tile_px, 1)[: shape[0], : shape[1]]
        is_fitted = pattern_by_pixel != np.arange(PATTERNS + 1)[:, None, None]  # the last has all
        self._is_fitted = torch.from_numpy(is_fitted).to(device, torch.float32)  # (patterns, y, x)
        patterns = random.permutation(frames) % PATTERNS
        if by_row is not None:
            patterns = np.where(by_row < 0, PATTERNS, patterns[by_row])
        self._pattern_by_row = torch.from_numpy(patterns).to(device)

    def is_fitted(self, rows: Tensor) -> Tensor:
        """(frames, y, x): 0 where a pixel is held out, and else 1."""
        return self._is_fitted.index_select(0, self._pattern_by_row.index_select(0, rows))

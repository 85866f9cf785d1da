"""The pixels and frames that a run fits. A checkpoint holds them, so a resumed run keeps them."""

import base64
import math
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Choice:
    """What is None is to be found by screening."""

    strays: tuple[int, ...] | None = None  # as the input counts them
    bursts: tuple[int, ...] | None = None  # among the others
    packed_good: str | None = None

    @classmethod
    def of(cls, strays: tuple[int, ...], bursts: np.ndarray, good: np.ndarray) -> "Choice":
        return cls(strays, tuple(bursts.tolist()), base64.b64encode(np.packbits(good).tobytes()).decode())

    def good(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """(y, x), binned and centred."""
        if self.packed_good is None:
            return None
        packed = np.frombuffer(base64.b64decode(self.packed_good), np.uint8)
        return np.unpackbits(packed, count=math.prod(shape)).reshape(shape).astype(bool)

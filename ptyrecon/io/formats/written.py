"""How far an array is written, if its writer may have made room for more."""

from collections.abc import Callable

import numpy as np

from ptyrecon.io.formats.views import marker_of


def is_written(frame: np.ndarray) -> bool:
    """One that is only allocated holds one value everywhere, apart from the markers in a detector's gaps."""
    values = frame[np.isfinite(frame) & (frame != marker_of(frame.dtype))]
    return bool(values.size and values.min() < values.max())


def count_written(total: int, has: Callable[[int], bool], known: int = 0, is_thorough: bool = False) -> int:
    """The frames up to the last one that it `has`. So many are `known` to be there.

    Steps that double pass over a shut shutter in few reads. A thorough count leaves nothing to chance.
    """
    while known < total:
        doubling = [known + 2**power - 1 for power in range((total - known).bit_length())]
        probes = range(known, total) if is_thorough else sorted({*doubling, total - 1})
        last = next(filter(has, reversed(probes)), None)
        if last is None:
            break
        known = last + 1
    return min(known, total)

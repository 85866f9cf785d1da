"""A camera's read noise, from its dark frames."""

import numpy as np
import scipy

from ptyrecon.io.formats import reading
from ptyrecon.io.formats.base import StoredArray

MAX_FRAMES = 32
MAX_PIXELS = 2**25
OUTLYING_CHANCE = 1e-4


def read_noise_of(darks: StoredArray | None, good: np.ndarray) -> float | None:
    """The sigma of a reading, in its stored unit. None unless there are several frames."""
    if darks is None or darks.num_frames < 2:
        return None
    count = min(darks.num_frames, MAX_FRAMES, max(2, MAX_PIXELS // good.size))
    with reading(darks.label, "data.dark"):
        readings = darks.read_frames(np.arange(count))[:, good].astype(float)
    readings = readings[:, np.isfinite(readings).all(0)]
    if not readings.size:
        return None
    variances = (readings - readings.mean(1, keepdims=True)).var(0, ddof=1)
    # Cosmic rays and hot pixels are left out.
    chi2 = scipy.stats.chi2(count - 1)
    most = np.quantile(variances, 0.9) * chi2.isf(OUTLYING_CHANCE) / chi2.ppf(0.9)
    return float(np.sqrt(variances[variances <= most].mean()))

"""What the projected phase says of its own worth."""

from collections.abc import Iterator

import numpy as np

from ptyrecon.io.large_images import bands
from ptyrecon.io.projection import Projection
from ptyrecon.messages import RunWarning

MAX_JUMP_SHARE = 0.002


def diagnose_unwrapping(projection: Projection) -> Iterator[RunWarning]:
    """A jump that is left marks a cut between vortices, beyond which the phase may be off by 2π."""
    jumps = scanned_px = 0
    for rows in bands(projection.scanned.shape):
        with_next = np.s_[rows.start : rows.stop + 1, :]
        phase_rad = projection.phase_rad[with_next]
        scanned = projection.scanned[with_next]
        along_y = (abs(np.diff(phase_rad, axis=0)) > np.pi) & scanned[1:] & scanned[:-1]
        along_x = (abs(np.diff(phase_rad, axis=1)) > np.pi) & scanned[:, 1:] & scanned[:, :-1]
        own = slice(rows.stop - rows.start)
        jumps += int(along_y.sum() + along_x[own].sum())
        scanned_px += int(scanned[own].sum())
    share = jumps / scanned_px
    if share > MAX_JUMP_SHARE:
        yield RunWarning(
            "unwrapping_unsure",
            f"The phase is too steep or too noisy to unwrap at {share:.2%} of the pixels, so parts of "
            "projected_phase may be off by 2π. Try more epochs, or finer pixels by model.detector.pad.",
            share,
        )

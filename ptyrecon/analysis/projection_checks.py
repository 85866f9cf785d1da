"""What the projected phase says of its own worth."""

from collections.abc import Iterator

import numpy as np

from ptyrecon.io.large_images import bands
from ptyrecon.io.projection import Projection
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import RunWarning

MAX_JUMP_SHARE = 0.002
# To show a bowl, empty space must tell every curvature at least this well, against the whole scan.
MIN_LEVERAGE = 0.3
MAX_DRIFT_SHARE = 0.2
SAMPLED_PIXELS = 20_000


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


def _curvature_terms(places: np.ndarray) -> np.ndarray:
    """(pixels, 3): y²/2, yx and x²/2, less their planes. `places` is (pixels, 2)."""
    y, x = places.T
    plane = np.column_stack([np.ones_like(y), y, x])
    terms = np.column_stack([y * y / 2, y * x, x * x / 2])
    return terms - plane @ np.linalg.lstsq(plane, terms, rcond=None)[0]


def rules_out_drift(result: Reconstruction, drift_px: float) -> bool:
    """A drift of the beam by so many detector pixels across the scan would bend the phase of empty space."""
    assert result.projection
    crop = result.projection.overview()
    if not crop.empty.any():
        return False
    stride = 1 + int(crop.scanned.sum()) // SAMPLED_PIXELS
    empty, scanned = (np.argwhere(mask)[::stride] for mask in (crop.empty, crop.scanned))
    sides_px = np.array(crop.scanned.shape)
    terms, everywhere = (_curvature_terms(pixels / sides_px) for pixels in (empty, scanned))
    leverages = np.linalg.eigvals(np.linalg.pinv(np.cov(everywhere.T)) @ np.cov(terms.T)).real
    if len(empty) < len(scanned) / 10 or not leverages.min() > MIN_LEVERAGE:
        return False
    of_yy, of_yx, of_xx = np.linalg.lstsq(terms, crop.phase_rad[tuple(empty.T)], rcond=None)[0]
    slopes_rad = abs(np.array([[of_yy, of_yx], [of_yx, of_xx]])).sum(1) / sides_px  # from corner to corner
    slopes_rad *= np.divide(result.pixel_m, crop.pixel_m)
    # A slope of 2π across the window moves the pattern by one pixel.
    return bool((slopes_rad * result.probe.shape[1:] / (2 * np.pi)).max() < MAX_DRIFT_SHARE * drift_px)

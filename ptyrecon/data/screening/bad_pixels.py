"""Finds detector pixels that cannot be believed, from their sums over a scan."""

from dataclasses import dataclass, field

import numpy as np

from ptyrecon.data.cleaning import MARKERS, NEGATIVES, SQUARES, SUMS
from ptyrecon.data.screening.peaks import has_flanks, has_twin
from ptyrecon.data.screening.seams import find_seams, seam_pixels
from ptyrecon.data.screening.shadows import find_shadows
from ptyrecon.data.source import FrameSource

# A gap nearly always holds its marker. A dark-subtracted pixel is negative only now and then.
GAP_SHARE = 0.9
# Oversampled diffraction has no peak this much above its second brightest neighbour.
HOT_FACTOR = 4.0
HOT_SIGMAS = 8.0
# Nor does a pixel stay at zero while its neighbours gather this many counts.
DEAD_NEIGHBOUR_COUNTS = 100
MIN_FRAMES = 9
MAX_STUCK_SHARE = 0.02
# A pixel that looks hot owing to no more than this share of the frames was only struck in those.
MAX_STRUCK_SHARE = 0.03
# In those frames it reaches at least this share of its typical excess.
STRIKE_LEVEL = 0.2


@dataclass
class Pixels:
    """All arrays are (y, x), centred and before binning."""

    on_detector: np.ndarray
    bad: dict[str, np.ndarray]  # by kind; no pixel is of two
    count_size: float = 1.0  # one photon or electron, in the frames' unit
    seams: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))  # rows and columns
    strike_levels: np.ndarray | None = None  # a frame has no count where it exceeds these

    @property
    def good(self) -> np.ndarray:
        return self.on_detector & ~np.any(list(self.bad.values()), axis=0)

    def add(self, kind: str, found: np.ndarray) -> None:
        self.bad[kind] = found & self.good


def _neighbours(image: np.ndarray) -> np.ndarray:
    """(8, y, x), sorted, with NaN last."""
    padded = np.pad(image, 1, constant_values=np.nan)
    height, width = image.shape
    offsets = [(y, x) for y in range(3) for x in range(3) if (y, x) != (1, 1)]
    return np.sort([padded[y : y + height, x : x + width] for y, x in offsets], axis=0)


def _blank_lines(sums: np.ndarray) -> np.ndarray:
    """(y, 1): rows with no count at all, next to which the nearest rows on both sides have many."""
    totals = sums.sum(1)
    lit = np.flatnonzero(totals)
    after = np.searchsorted(lit, np.arange(len(totals)))
    flanks = np.pad(totals[lit], 1)
    return ((totals == 0) & (np.minimum(flanks[after], flanks[after + 1]) > DEAD_NEIGHBOUR_COUNTS))[:, None]


def _count_size(sums: np.ndarray, squares: np.ndarray, good: np.ndarray) -> float:
    """One count is about the least of the pixels' sums of squares over their sums."""
    is_lit = good & (sums > 0)
    return float(np.percentile(squares[is_lit] / sums[is_lit], 5)) if is_lit.any() else 1.0


def _hot_and_dead(
    sums: np.ndarray, stuck: np.ndarray, good: np.ndarray, count: float
) -> tuple[np.ndarray, np.ndarray]:
    around = _neighbours(np.where(good, sums, np.nan).astype(np.float32))
    known = np.isfinite(around).sum(0)
    # Beside a gap, the second brightest may be among those that are missing.
    second = np.take_along_axis(around, np.where(known == 8, 6, known - 1).clip(min=0)[None], 0)[0]
    limits = HOT_FACTOR * second + HOT_SIGMAS * np.sqrt(count * second) + HOT_SIGMAS**2 * count
    hot = (known >= 3) & (sums > limits)
    hot |= stuck
    dead = (sums == 0) & (known >= 5) & (around[1] > DEAD_NEIGHBOUR_COUNTS * count)
    seen = np.where(good & ~hot, sums / count, 0)
    return hot, dead | _blank_lines(seen) | _blank_lines(seen.T).T


def _gaps(source: FrameSource, tallies: np.ndarray, frames: int) -> Pixels:
    cleaning = source.cleaning
    on_detector = cleaning.cropped(np.ones(cleaning.recorded_shape, bool))
    pixels = Pixels(on_detector, {"masked": np.zeros_like(on_detector)})
    if source.good is not None:
        pixels.add("masked", cleaning.cropped(~source.good))
    is_marked = tallies[MARKERS] >= GAP_SHARE * frames
    if source.frame_masks:  # which are read as markers
        pixels.bad["masked"] |= is_marked
    pixels.add("marked", is_marked | (tallies[NEGATIVES] >= GAP_SHARE * frames))
    return pixels


def find_bad_pixels(source: FrameSource, tallies: np.ndarray, frames: int) -> Pixels:
    pixels = _gaps(source, tallies, frames)
    if frames < MIN_FRAMES or not source.finds_bad_pixels:
        return pixels
    # As if no pixel had missed a frame.
    sums, squares = tallies[[SUMS, SQUARES]].clip(min=0) * (frames / (frames - tallies[MARKERS]).clip(min=1))
    count = pixels.count_size = _count_size(sums, squares, pixels.good)
    pixels.seams = find_seams(sums / count, pixels.good)
    pixels.add("seam", seam_pixels(pixels.seams, sums.shape))

    stuck = (sums > 0) & (squares * frames <= sums**2 * (1 + 1e-9)) & pixels.good
    stuck &= sums < frames * source.cleaning.saturated_counts()
    stuck &= stuck.mean() < MAX_STUCK_SHARE
    hot, dead = _hot_and_dead(sums, stuck, pixels.good, count)
    is_struck = hot & pixels.good & (sums**2 <= squares * max(2, MAX_STRUCK_SHARE * frames))
    if is_struck.any():
        pixels.strike_levels = np.where(is_struck, STRIKE_LEVEL * squares / sums.clip(min=count), np.inf)
    peaks = hot & pixels.good & ~stuck
    others = pixels.good & ~hot
    hot &= ~(is_struck | has_twin(sums, peaks, others) | has_flanks(sums / count, peaks, others))
    pixels.add("hot", hot)
    pixels.add("dead", dead)
    pixels.add("shadowed", find_shadows(sums / count, pixels.good & ~is_struck) & ~is_struck)
    return pixels

"""The frames of a whole tilt series as one scan. A rank reads only its own angles."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.counts import room_for, served_to
from ptyrecon.data.mask import lost_value
from ptyrecon.data.scan import Scan
from ptyrecon.data.screening.choice import Choice


@dataclass(frozen=True)
class Part:
    """One scan, screened as its own run had it."""

    scan: Scan
    used: np.ndarray  # its frames that were not left out
    places_px: np.ndarray  # (used, 2), on the joint canvas


class SeriesFrames:
    def __init__(
        self, rows: range, frame_shape: tuple[int, int], dtype: np.dtype, scratch: Path | None
    ) -> None:
        """`rows` are this rank's among all frames. With `scratch`, they go to a file in that folder."""
        self._rows = rows
        self._counts = room_for((len(rows), *frame_shape), dtype, scratch)
        self._lost_value = lost_value(dtype)
        self._filled = 0
        self._floor_counts = 0.0
        self._by_frame: list[np.ndarray] = []  # place, descan, wander, counts and recorded pixels
        # Sums over the frames: of each pixel's being good, of its mean, and of its variance.
        self._by_pixel = np.zeros((3, *frame_shape))

    def add(self, part: Part) -> None:
        """A pixel that is bad in this scan may be good in others, so it is lost to each of its frames."""
        scan = part.scan
        good = scan.good.numpy()
        stored = scan.counts.on_host(scan.rows_of(part.used))
        is_lost = ~good | (scan.is_marked[part.used, None, None] & (stored >= scan.lost_value))
        rows = self._filled + np.arange(len(part.used))
        self._counts[rows] = np.where(is_lost, self._lost_value, stored)
        self._filled += len(rows)
        self._by_pixel += len(rows) * np.array([good, scan.mean_frame, scan.variance])
        self._floor_counts = scan.floor_counts
        no_shifts_px = np.zeros((len(scan.totals), 2))
        shifts_px = [no_shifts_px if each is None else each for each in (scan.descan_px, scan.wander_px)]
        figures = np.column_stack([*shifts_px, scan.totals])[part.used]
        self._by_frame.append(np.column_stack([part.places_px, figures, (~is_lost).sum((1, 2))]))

    def joined(self, frames: int, ranks: Ranks, is_resident: bool) -> tuple[Scan, np.ndarray]:
        """On all ranks together. The scan, and its (all frames, 2) places."""
        own = np.array(self._rows)
        by_frame = np.zeros((frames, self._by_frame[0].shape[1]))
        by_frame[own] = np.concatenate(self._by_frame)
        places_px, descan_px, wander_px, rest = np.split(ranks.summed(by_frame), [2, 4, 6], axis=1)
        totals, recorded_px = rest.T
        visits, sums, variances = ranks.summed(self._by_pixel)
        good = visits > 0
        scan = Scan(
            frames=own,
            counts=served_to(ranks.device, self._counts, is_streamed=not is_resident),
            good=torch.from_numpy(good),
            mean_frame=torch.from_numpy(sums / visits.clip(min=1)),
            variance=torch.from_numpy(variances / visits.clip(min=1)),
            totals=totals,
            left_out=np.arange(0),
            checksum=0,  # the scans have their own
            choice=Choice(),
            numbers={},
            lost_px=good.sum() - recorded_px.astype(int),
            is_marked=recorded_px[own] < good.size,
            lost_value=float(self._lost_value),
            descan_px=descan_px if descan_px.any() else None,
            wander_px=wander_px if wander_px.any() else None,
            floor_counts=self._floor_counts,
        )
        return scan, places_px

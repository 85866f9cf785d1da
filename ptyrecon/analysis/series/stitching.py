"""Joins overlapping scans. Each has its own shift, plane of phase and scale of amplitude, which the
overlaps tell."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy import ndimage, sparse
from scipy.sparse import csgraph

from ptyrecon.analysis.series.alignment import Alignment, Loader, grid_over, resampled, with_pixel
from ptyrecon.analysis.series.registration import displacement
from ptyrecon.io.projection import Projection
from ptyrecon.io.stack import Grid

NEAR_SHARE = 0.25  # of a scan's side; scans that were recorded farther apart are compared only if need be
MIN_SCORE = 0.65  # unrelated textures reach 0.62 at their best shift
MAX_DISAGREEMENT_PX = 1.5
# A scan's say grows from its edge inwards over this share of its side.
FEATHER_SHARE = 0.25
RIDGE = 1e-9


@dataclass(frozen=True)
class _Link:
    first: int
    second: int
    shift_px: np.ndarray  # of the second against the first
    score: float


def _near_pairs(corners_m: np.ndarray) -> list[tuple[int, int]]:
    """From (scans, 2, 2)."""
    margins_m = NEAR_SHARE / 2 * np.ptp(corners_m, axis=1)
    lows_m = corners_m[:, 0] - margins_m
    highs_m = corners_m[:, 1] + margins_m
    is_near = (lows_m[:, None] < highs_m).all(2)
    return [(first, second) for first, second in np.argwhere(np.triu(is_near & is_near.T, 1)).tolist()]


def _links(
    scans: Sequence[Loader], pairs: list[tuple[int, int]], pixel_m: tuple[float, float]
) -> list[_Link]:
    links = []
    for first, second in pairs:
        match = displacement(with_pixel(scans[first](), pixel_m), with_pixel(scans[second](), pixel_m))
        if match.score >= MIN_SCORE:
            links.append(_Link(first, second, match.shift_px, match.score))
    return links


def _graph(links: list[_Link], count: int) -> sparse.csr_matrix:
    """The better a match, the shorter its edge."""
    lengths = sparse.lil_matrix((count, count))
    for link in links:
        lengths[link.first, link.second] = 2 - link.score
    return lengths.tocsr()


def _fitted_shifts_px(links: list[_Link], count: int) -> np.ndarray:
    """(scans, 2). Each group of joined scans stays where it was recorded, on average."""
    incidence = np.zeros((len(links) + 1, count))
    wanted_px = np.zeros((len(links) + 1, 2))
    for row, link in enumerate(links):
        incidence[row, [link.first, link.second]] = -1, 1
        wanted_px[row] = link.shift_px
    return np.linalg.lstsq(incidence, wanted_px, rcond=None)[0]


def align_tiles(scans: Sequence[Loader]) -> Alignment:
    count = len(scans)
    pixel_m = min(load().pixel_m for load in scans)
    corners_m = np.array([load().corners_m for load in scans])
    near = _near_pairs(corners_m)
    links = _links(scans, near, pixel_m)
    _, groups = csgraph.connected_components(_graph(links, count), directed=False)
    apart = {pair for pair in combinations(range(count), 2) if groups[pair[0]] != groups[pair[1]]}
    links += _links(scans, sorted(apart - set(near)), pixel_m)

    # The best matches set the layout, and all that agree with it then refine it.
    tree = csgraph.minimum_spanning_tree(_graph(links, count))
    rough_px = _fitted_shifts_px([link for link in links if tree[link.first, link.second]], count)
    links = [
        link
        for link in links
        if abs(rough_px[link.second] - rough_px[link.first] - link.shift_px).max() < MAX_DISAGREEMENT_PX
    ]
    shifts_px = _fitted_shifts_px(links, count)
    _, groups = csgraph.connected_components(tree, directed=False)
    shifts_px[groups == groups[0]] -= shifts_px[0].copy()
    unjoined = np.flatnonzero(groups != np.bincount(groups).argmax()).tolist()
    return Alignment(
        grid=grid_over(corners_m - (shifts_px * pixel_m)[:, None], pixel_m, corners_m[0, 0]),
        shifts_px=shifts_px,
        doubts=dict.fromkeys(unjoined, "not joined: it matches none of the others, and stays as recorded"),
        figures={"method": "overlaps", "overlaps": len(links)},
    )


class Mosaic:
    """Scans that have been aligned, levelled against each other."""

    def __init__(self, scans: Sequence[Loader], alignment: Alignment) -> None:
        self._scans = scans
        self._alignment = alignment
        self._grid = alignment.grid
        self._boxes = np.array([self._box_of(index) for index in range(len(scans))])  # (scans, 2, 2)
        self._planes, self._log_scales = self._fit_levels()

    def _box_of(self, index: int) -> np.ndarray:
        """The grid's first pixel in that scan, and the one after its last."""
        corners_px = (self._scans[index]().corners_m - self._grid.origin_m) / self._grid.pixel_m
        box = np.rint(corners_px - self._alignment.shifts_px[index]).astype(int) + np.array([[0], [1]])
        return box.clip(0, self._grid.shape)

    def _placed(self, index: int) -> tuple[Projection, np.ndarray]:
        """On its box of the grid, with the say that it has in each pixel."""
        start, stop = self._boxes[index]
        height, width = (stop - start).tolist()
        top_m, left_m = (self._grid.origin_m + start * self._grid.pixel_m).tolist()
        own = Grid((height, width), self._grid.pixel_m, (top_m, left_m))
        tile = resampled(self._scans[index](), own, self._alignment.shifts_px[index])
        inside_px = ndimage.distance_transform_edt(np.pad(tile.scanned, 1))[1:-1, 1:-1]
        return tile, (inside_px / (FEATHER_SHARE * min(own.shape))).clip(max=1) ** 2

    def _plane_terms(self, index: int, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """(y, x, 3) over a box of the grid: 1, and the place within that scan."""
        own_start, own_stop = self._boxes[index]
        pixels = np.moveaxis(np.mgrid[start[0] : stop[0], start[1] : stop[1]], 0, -1)
        return np.insert((pixels - (own_start + own_stop) / 2) / (own_stop - own_start), 0, 1, axis=-1)

    def _overlaps(self) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
        for first, second in combinations(range(len(self._scans)), 2):
            start = self._boxes[[first, second], 0].max(0)
            stop = self._boxes[[first, second], 1].min(0)
            if (start < stop).all():
                yield first, second, start, stop

    def _within(self, index: int, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """(3, y, x) over a box of the grid: that scan's phase, log-amplitude and say."""
        tile, say = self._placed(index)
        (top, left), (bottom, right) = (start, stop) - self._boxes[index, 0]
        return np.array([tile.phase_rad, np.log(tile.amplitude.clip(min=1e-3)), say])[
            :, top:bottom, left:right
        ]

    def _fit_levels(self) -> tuple[np.ndarray, np.ndarray]:
        """What to add to each scan: a (scans, 3) plane of phase, and a (scans,) log-amplitude."""
        count = len(self._scans)
        normal = np.zeros((3 * count, 3 * count))
        pulls = np.zeros((3 * count, 2))
        for first, second, start, stop in self._overlaps():
            ours = self._within(first, start, stop)
            theirs = self._within(second, start, stop)
            weights = (ours[2] * theirs[2] / (ours[2] + theirs[2] + 1e-30)).reshape(-1, 1)
            terms = [self._plane_terms(first, start, stop), -self._plane_terms(second, start, stop)]
            design = np.concatenate(terms, -1).reshape(-1, 6)
            unknowns = np.r_[3 * first : 3 * first + 3, 3 * second : 3 * second + 3]
            normal[np.ix_(unknowns, unknowns)] += design.T @ (weights * design)
            pulls[unknowns] += design.T @ (weights * (theirs - ours)[:2].reshape(2, -1).T)
        normal += (RIDGE * normal.max() + 1e-30) * np.eye(len(normal))
        planes = np.linalg.solve(normal, pulls[:, 0]).reshape(count, 3)
        return planes, np.linalg.solve(normal[::3, ::3], pulls[::3, 1])

    def tiles(self) -> Iterator[tuple[tuple[slice, slice], Projection, np.ndarray]]:
        """Each scan's box of the grid, its projection there, and its say."""
        for index, (start, stop) in enumerate(self._boxes):
            tile, say = self._placed(index)
            phase_rad = tile.phase_rad + self._plane_terms(index, start, stop) @ self._planes[index]
            amplitude = tile.amplitude * np.exp(self._log_scales[index])
            box = slice(start[0], stop[0]), slice(start[1], stop[1])
            yield box, replace(tile, phase_rad=phase_rad, amplitude=amplitude), say

    def blended(self) -> Projection:
        """It has no reference yet."""
        sums = np.zeros((3, *self._grid.shape))
        for box, tile, say in self.tiles():
            sums[:, *box] += [say * tile.phase_rad, say * tile.amplitude, say]
        scanned = sums[2] > 0
        phase_rad, amplitude = (sums[:2] / np.where(scanned, sums[2], 1)).astype(np.float32)
        return Projection(
            phase_rad=phase_rad,
            amplitude=np.where(scanned, amplitude, 1),
            scanned=scanned,
            empty=np.zeros_like(scanned),
            reference="none",
            pixel_m=self._grid.pixel_m,
            origin_m=self._grid.origin_m,
        )

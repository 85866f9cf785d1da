"""Under which pairing of frames and positions each frame best predicts its neighbours. It needs no optics.

Where beams overlap, a frame is partly a linear function of its neighbour, by the step between them: a shadow
moves across it. That function is fitted to the pairs of neighbours, most of which are true even after a slip.
A pair then scores its log-likelihood ratio against two unrelated frames. Like two sequences that are aligned,
the pairing is improved by one insertion or deletion after another.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy

from ptyrecon.data.pairing import NONE

NEIGHBOURS = 4
MOST_TRAITS = 16
FRAMES_PER_TRAIT = 8  # or the function would fit any pairing
LEAST_VARIANCE = 1e-3
STUDENT_DEGREES = 4
LONGEST_SLIP = 12  # frames that are lost, or extra, in a row
MOST_CHANGES = 30
PAIRS_AT_ONCE = 2**14


def traits_of(amplitudes: np.ndarray) -> list[np.ndarray]:
    """Two sets to choose from, from the (frames, bins) roots of binned frames.

    Roots have the same shot noise in every bin. A real beam also flickers, which swamps the faint bins unless
    each bin is scaled to its own variance.
    """
    bins = amplitudes - amplitudes.mean(0)
    return [_components(bins), _components(bins / bins.std(0).clip(min=1e-30))]


def _components(bins: np.ndarray) -> np.ndarray:
    """(frames + 1, traits), each of unit variance. Row NONE is zero."""
    variances, components = np.linalg.eigh(bins.T @ bins / len(bins))
    most = min(MOST_TRAITS, len(bins) // FRAMES_PER_TRAIT)
    kept = np.flatnonzero(variances > LEAST_VARIANCE * variances.mean())[-most:]
    traits = bins @ (components[:, kept] / np.sqrt(variances[kept]))
    return np.vstack([traits, np.zeros_like(traits[:1])])


@dataclass(frozen=True)
class Neighbours:
    pairs: np.ndarray  # (pairs, 2) indices of positions, the lower first
    steps: np.ndarray  # (pairs, 3): 1, and the way from the first to the second in usual steps

    @classmethod
    def among(cls, places: np.ndarray) -> "Neighbours":
        nearest = scipy.spatial.KDTree(places).query(places, NEIGHBOURS + 1)[1]
        pairs = np.column_stack([np.repeat(np.arange(len(places)), nearest.shape[1]), nearest.ravel()])
        pairs = np.unique(np.sort(pairs, axis=1), axis=0)
        pairs = pairs[pairs[:, 0] < pairs[:, 1]]
        ways = places[pairs[:, 1]] - places[pairs[:, 0]]
        ways = ways / (math.sqrt(np.square(ways).mean()) or 1)
        return cls(pairs, np.column_stack([np.ones(len(pairs)), ways]))


def _log_density(values: np.ndarray) -> np.ndarray:
    """Student's, of (pairs, traits) with unit scatter, so that a bad frame costs little."""
    return -(STUDENT_DEGREES + values.shape[1]) / 2 * np.log1p(np.square(values).sum(1) / STUDENT_DEGREES)


@dataclass(frozen=True)
class Pairing:
    traits: np.ndarray
    neighbours: Neighbours
    frames: np.ndarray  # as `frames_by_position` gives them

    def _frame_pairs(self, moves: tuple[int, int] = (0, 0)) -> np.ndarray:
        """(pairs, 2), if the frames at the first and at the second positions came so many places later."""
        places = self.neighbours.pairs - moves
        is_there = (places >= 0) & (places < len(self.frames))
        return np.where(is_there, self.frames.take(places, mode="clip"), NONE)

    def _both_ways(self, pairs: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(2 pairs, 3 traits) that predict, and the (2 pairs, traits) that they are to predict."""
        steps = np.concatenate([steps, steps * [1, -1, -1]])
        givens = steps[:, :, None] * self.traits[pairs.T.ravel()][:, None]
        return givens.reshape(len(steps), -1), self.traits[pairs.T[::-1].ravel()]

    @cached_property
    def _predictor(self) -> tuple[np.ndarray, np.ndarray]:
        """The linear function, and the matrix that gives its errors unit scatter."""
        pairs = self._frame_pairs()
        whole = np.flatnonzero((pairs != NONE).all(1))
        whole = whole[:: 1 + len(whole) // PAIRS_AT_ONCE]
        givens, wanted = self._both_ways(pairs[whole], self.neighbours.steps[whole])
        function = np.linalg.lstsq(givens, wanted, rcond=None)[0]
        errors = wanted - givens @ function
        scatter = errors.T @ errors / len(errors) + LEAST_VARIANCE * np.eye(errors.shape[1])
        return function, np.linalg.cholesky(np.linalg.inv(scatter))

    def _scores(self, moves: tuple[int, int] = (0, 0)) -> np.ndarray:
        """(pairs,); zero where a frame is lacking."""
        function, whitener = self._predictor
        pairs = self._frame_pairs(moves)
        scores = np.zeros(len(pairs))
        for start in range(0, len(pairs), PAIRS_AT_ONCE):
            some = np.s_[start : start + PAIRS_AT_ONCE]
            givens, wanted = self._both_ways(pairs[some], self.neighbours.steps[some])
            ratios = _log_density((wanted - givens @ function) @ whitener) - _log_density(wanted)
            scores[some] = ratios.reshape(2, -1).mean(0)
        return (scores + np.log(whitener.diagonal()).sum()) * (pairs != NONE).all(1)

    def scores_by_frame(self) -> np.ndarray:
        """(frames,): of the pairs that each is in."""
        return np.bincount(self._frame_pairs().ravel() + 1, self._scores().repeat(2), len(self.traits))[1:]

    def _gains(self, slip: int, now: np.ndarray) -> np.ndarray:
        """(positions,): the gain over `now`, if the frames from each on came `slip` places later."""
        firsts, seconds = self.neighbours.pairs.T
        holes = max(0, slip)
        count = seconds.max() + 1
        steps = np.zeros(count + 1)
        # A pair changes in three ways, each over a range of the places where the slip may begin.
        for starts, stops, values in (
            (0 * firsts, firsts - holes + 1, self._scores((slip, slip))),
            (firsts + 1, seconds - holes + 1, self._scores((0, slip))),
            (0 * firsts, seconds + 1, -now),
        ):
            steps += np.bincount(starts, values, count + 1)
            steps -= np.bincount(np.maximum(starts, stops), values, count + 1)
        return steps.cumsum()[:count]

    def _with_best_slip(self, slips: Sequence[int]) -> "Pairing":
        now = self._scores()
        gains = np.array([self._gains(slip, now) for slip in slips])
        index, start = np.unravel_index(gains.argmax(), gains.shape)
        return self._with_slip(slips[int(index)], int(start))

    def _with_slip(self, slip: int, start: int) -> "Pairing":
        holes = np.full(abs(slip), NONE)
        parts = (holes, self.frames[start:]) if slip > 0 else (self.frames[start - slip :], holes)
        return replace(self, frames=np.concatenate([self.frames[:start], *parts]))

    def _taken_back(self) -> Iterator[tuple[np.ndarray, int]]:
        """The frames with one of the lost or extra ones undone, and the slip that would make up for it."""
        last = self.frames.argmax()
        for place in np.flatnonzero(self.frames[:last] == NONE):
            yield np.append(np.delete(self.frames, place), NONE), 1
        latest = np.maximum.accumulate(self.frames)
        for place in np.flatnonzero(np.diff(latest, prepend=NONE) > 1):
            yield np.insert(self.frames, place, self.frames[place] - 1), -1

    @cached_property
    def merit(self) -> float:
        """The score, less what it takes to say where each slip is."""
        places = np.flatnonzero(self.frames != NONE)
        slips = np.count_nonzero(np.diff(self.frames[places] - places, prepend=0))
        # There are twice as many pairs as frames, so the score counts their evidence twice.
        return self._scores().sum() / 2 - slips * math.log(len(self.frames) * 2 * LONGEST_SLIP)

    def aligned(self) -> "Pairing":
        """Slips are added, moved or taken back for as long as that pays."""
        slips = [slip for slip in range(-LONGEST_SLIP, LONGEST_SLIP + 1) if slip]
        best = self
        for _ in range(MOST_CHANGES):
            # A camera that starts early or late spoils so many pairs that the fitted function may not tell.
            changed = [best._with_best_slip(slips), best._with_slip(-1, 0), best._with_slip(1, 0)]
            for frames, slip in best._taken_back():
                undone = replace(best, frames=frames)
                changed += [undone, undone._with_best_slip([slip])]
            better = max([best, *changed], key=lambda pairing: pairing.merit)
            if better is best:
                break
            best = better
        return best

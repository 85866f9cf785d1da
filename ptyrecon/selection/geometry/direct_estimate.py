"""Searches the scan's axes, its rotation and the defocus for what best explains the bright field."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import scipy
import torch
from scipy import fft, ndimage

from ptyrecon.data.beam import bright_level, with_gaps_filled
from ptyrecon.data.positions import negated, oriented, rotated
from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.physics.parallax import BrightField

Axes = tuple[str, str]
ALL_AXES: list[Axes] = [
    (a + first, b + second) for first, second in ("yx", "xy") for a, b in product(("", "-"), repeat=2)
]
ROTATION_STEPS = 144
REFINED_PEAKS = 4
WRONG_TURNS = ([[0, -1], [1, 0]], [[0, 1], [1, 0]], [[1, 0], [0, -1]], [[-1, 0], [0, 1]])
CLEAR_SCORE_RATIO = 1.3
# A stated defocus is believed within this factor.
DEFOCUS_TOLERANCE = 1.6
# A rotation this near a right angle is that, if the score hardly suffers.
SNAP_RAD = math.radians(1.5)
SNAP_SHARE = 0.995
TWO_FOCI_PEAKS = 2
MIN_FOCI_DIFFERENCE = 0.35  # of the larger defocus; a fit finds a smaller one by itself
LADDER_ROTATIONS = 12
# Of the defocus at which the probe overflows its window. A fit finds its way from one rung to the next.
LADDER_SHARES = (0.9, 0.6, 0.4, 0.27, 0.17, 0.08, 0.01)


@dataclass(frozen=True)
class Candidate:
    axes: Axes
    rotation_rad: float
    defocus_m: float
    score: float = 0.0
    astigmatism_m: float = 0.0  # by which the defocus is larger along y, and smaller along x

    @property
    def defocus_yx_m(self) -> np.ndarray:
        return self.defocus_m + np.array([1, -1]) * self.astigmatism_m

    @property
    def has_two_foci(self) -> bool:
        return bool(2 * abs(self.astigmatism_m) > MIN_FOCI_DIFFERENCE * abs(self.defocus_yx_m).max())

    def refocused(self, factor: float) -> "Candidate":
        return replace(self, defocus_m=factor * self.defocus_m, astigmatism_m=factor * self.astigmatism_m)

    @property
    def turn(self) -> np.ndarray:
        """(2, 2), from a recorded column vector to (y, x)."""
        return rotated(oriented(np.eye(2), self.axes), self.rotation_rad).T

    def is_like(self, other: "Candidate") -> bool:
        return bool(abs(self.turn - other.turn).max() < 0.2)


@dataclass(frozen=True)
class GeometrySearchSpace:
    """What may vary: None stands for `auto`, or for a defocus that the design does not state."""

    axes: Axes | None
    rotation_rad: float | None
    defocus_m: float | None
    has_two_foci: bool = False  # whether each axis may have its own defocus, as behind a pair of mirrors

    def orientations(self) -> list[Candidate]:
        if self.rotation_rad is not None:
            return [
                Candidate(axes, self.rotation_rad, 0) for axes in ([self.axes] if self.axes else ALL_AXES)
            ]
        rotations = np.linspace(-math.pi, math.pi, ROTATION_STEPS, endpoint=False).tolist()
        return [
            Candidate(axes, angle, 0)
            for axes in ([self.axes] if self.axes else [("y", "x"), ("x", "y")])
            for angle in rotations
        ]

    def twin(self, candidate: Candidate) -> Candidate | None:
        """The scan turned by 180° with the opposite defocus, if that is allowed."""
        if self.defocus_m:
            return None
        candidate = candidate.refocused(-1)
        if self.rotation_rad is None:
            return replace(
                candidate, rotation_rad=math.remainder(candidate.rotation_rad + math.pi, 2 * math.pi)
            )
        first, second = map(negated, candidate.axes)
        return None if self.axes else replace(candidate, axes=(first, second))


def best_steps(score: Callable[[np.ndarray], float], size: int) -> np.ndarray:
    """The (size,) steps, each of about 1 at most, to the nearest peak of a score."""
    options = {
        "initial_simplex": np.vstack([np.zeros(size), -np.eye(size)]),
        "xatol": 0.04,
        "fatol": 1,
        "maxfev": 50,
    }
    return scipy.optimize.minimize(
        lambda steps: -score(steps), np.zeros(size), method="Nelder-Mead", options=options
    ).x


def _steady_frames(scan: Scan, frames: np.ndarray) -> np.ndarray:
    """(frames, y, x) float32, less the beam's shifts, which would pass for the specimen's fringes.

    Only this estimate sees interpolated counts.
    """
    counts = scan.on_host(frames).astype(np.float32) - np.float32(scan.floor_counts)
    known = [shifts_px for shifts_px in (scan.descan_px, scan.wander_px) if shifts_px is not None]
    if not known:
        return counts
    for frame, shift_px in zip(counts, np.sum(known, 0)[frames], strict=True):
        spectrum = fft.fft2(frame * scan.good.numpy())
        frame[:] = fft.ifft2(ndimage.fourier_shift(spectrum, -shift_px)).real
    return counts


class Search:
    def __init__(
        self,
        source: ScanSource,
        scan: Scan,
        recorded_m: np.ndarray,
        search_space: GeometrySearchSpace,
        reach_share: float = 1.0,
    ) -> None:
        """`recorded_m` are the scan's positions before axes and rotation."""
        optics = source.optics
        kept = np.setdiff1d(scan.frames, scan.left_out)
        unit_m = math.sqrt(math.prod(optics.unpadded_pixel_m))
        self._search_space = search_space
        # Without a wavelength no defocus is asked for, and any will do.
        self._m_per_spread = unit_m**2 / (optics.known_wavelength_m or unit_m)
        frames = torch.from_numpy(source.as_centred(_steady_frames(scan, kept)))
        mean_frame = source.as_centred(with_gaps_filled(scan.light_frame, scan.good).numpy())
        self._field = BrightField(
            frames,
            torch.from_numpy(mean_frame),
            torch.from_numpy(source.as_centred(scan.good.numpy())),
            bright_level(mean_frame),
            recorded_m[kept] / unit_m,
            optics.unpadded_pixel_m / unit_m,
            optics.oversample,
            reach_share,
            foreshortening=math.cos(optics.incidence_rad or 0),
        )
        self._unit_m = unit_m

    def geometric_diameter_m(self, defocus_m: float) -> float:
        return self._unit_m * 2 * self._field.radius * abs(defocus_m) / self._m_per_spread

    def probe_diameter_m(self, defocus_m: float) -> float:
        """Geometric spread and the diffraction limit together."""
        return math.hypot(self.geometric_diameter_m(defocus_m), self._unit_m * 1.22 / self._field.radius)

    def significance(self, candidate: Candidate) -> float:
        """Above 1 if the candidate explains clearly more than the scan would if mirrored or turned by 90°."""
        spread = candidate.defocus_yx_m / self._m_per_spread
        wrong = [self._field.score(np.array(change) @ candidate.turn, spread) for change in WRONG_TURNS]
        return candidate.score / (CLEAR_SCORE_RATIO * max(float(np.mean(wrong)), self._field.score_noise))

    def _scored(self, candidate: Candidate) -> Candidate:
        return replace(
            candidate, score=self._field.score(candidate.turn, candidate.defocus_yx_m / self._m_per_spread)
        )

    def _defocuses_m(self, some: Candidate) -> np.ndarray:
        if stated_m := self._search_space.defocus_m:
            return stated_m * np.geomspace(1 / DEFOCUS_TOLERANCE, DEFOCUS_TOLERANCE, 25)
        positive_m = self._field.spreads() * self._m_per_spread
        return (
            positive_m if self._search_space.twin(some) else np.concatenate([-positive_m[:0:-1], positive_m])
        )

    def _refined(self, start: Candidate, step_m: float) -> Candidate:
        is_turning = self._search_space.rotation_rad is None

        def moved(steps: np.ndarray) -> Candidate:
            rotation_rad = start.rotation_rad + (steps[1] * 2 * math.pi / ROTATION_STEPS if is_turning else 0)
            return self._scored(
                Candidate(start.axes, float(rotation_rad), float(start.defocus_m + steps[0] * step_m))
            )

        best = moved(best_steps(lambda steps: moved(steps).score, 1 + is_turning))
        square = replace(best, rotation_rad=round(best.rotation_rad / (math.pi / 2)) * math.pi / 2)
        if is_turning and abs(square.rotation_rad - best.rotation_rad) < SNAP_RAD:
            square = self._scored(square)
            return square if square.score >= SNAP_SHARE * best.score else best
        return best

    def candidates(self) -> list[Candidate]:
        """Different orientations, best first, each at its best defocus. Of twins, only one is listed."""
        orientations = self._search_space.orientations()
        defocuses_m = self._defocuses_m(orientations[0])
        coarse = self._field.coarse_scores(
            np.array([each.turn for each in orientations]), np.outer(defocuses_m, (1, 1)) / self._m_per_spread
        )
        peaks: list[Candidate] = []
        for index in np.argsort(-coarse.max(1), kind="stable"):
            start = replace(orientations[index], defocus_m=float(defocuses_m[coarse[index].argmax()]))
            if len(peaks) < REFINED_PEAKS and not self._is_known(start, peaks):
                # Near focus, the lobes of the overlap pass for fringes, so smaller defocuses get a look too.
                shares = (1.0,) if self._search_space.defocus_m else (1.0, 0.7, 0.4, 0.0, -0.4)
                tried = (self._scored(replace(start, defocus_m=share * start.defocus_m)) for share in shares)
                peaks.append(max(tried, key=lambda candidate: candidate.score))
        peaks.sort(key=lambda candidate: -candidate.score)
        step_m = float(abs(np.diff(defocuses_m)).mean())
        found: list[Candidate] = []
        for peak in peaks:
            refined = self._refined(peak, step_m) if peak.score > 0.5 * peaks[0].score else peak
            if not self._is_known(refined, found):
                found.append(refined)
        return sorted(found, key=lambda candidate: -candidate.score)

    def with_two_foci(self, single: Candidate) -> list[Candidate]:
        """The best candidates in which each axis has a defocus of its own. `single` is the best without."""
        positive_m = self._field.spreads()[::2] * self._m_per_spread
        either_m = np.concatenate([-positive_m[:0:-1], positive_m])
        pairs_m = np.array(list(product(either_m, either_m)))
        orientations: list[Candidate] = []
        for each in self._search_space.orientations():
            if not self._is_known(each, orientations):
                orientations.append(each)
        turns = np.array([each.turn for each in orientations])
        coarse = self._field.coarse_scores(turns, pairs_m / self._m_per_spread)

        def at(orientation: Candidate, pair_m: np.ndarray) -> Candidate:
            y_m, x_m = pair_m.tolist()
            return self._scored(
                replace(orientation, defocus_m=(y_m + x_m) / 2, astigmatism_m=(y_m - x_m) / 2)
            )

        def refined(start: Candidate) -> Candidate:
            steps = best_steps(lambda steps: at(start, start.defocus_yx_m + steps * positive_m[1]).score, 2)
            return at(start, start.defocus_yx_m + steps * positive_m[1])

        starts = [
            at(each, pair_m) for each, pair_m in zip(orientations, pairs_m[coarse.argmax(1)], strict=True)
        ]
        opposite_m = single.defocus_m * np.array([[1, -1], [-1, 1]])
        starts += [at(each, pair_m) for each in orientations for pair_m in opposite_m]
        starts = [start for start in starts if start.has_two_foci]
        found = map(refined, sorted(starts, key=lambda start: -start.score)[:TWO_FOCI_PEAKS])
        return [each for each in found if each.has_two_foci]

    def ladder(self) -> list[Candidate]:
        """For when the estimate has failed: every orientation that is not a twin, over decades of defocus."""
        space = self._search_space
        if space.rotation_rad is None:
            angles = np.linspace(-math.pi, math.pi, LADDER_ROTATIONS, endpoint=False).tolist()
            turned = [each for angle in angles for each in replace(space, rotation_rad=angle).orientations()]
            orientations = [each for each in turned if space.axes or each.axes in (("y", "x"), ("x", "y"))]
        else:
            orientations = space.orientations()
        widest_m = self._field.spreads()[-1] * self._m_per_spread
        rungs_m = [sign * widest_m * share for share in LADDER_SHARES for sign in (1, -1)]
        if space.defocus_m:
            rungs_m = [space.defocus_m]
        elif space.twin(orientations[0]):
            rungs_m = rungs_m[::2]
        rungs = [replace(each, defocus_m=float(rung_m)) for each in orientations for rung_m in rungs_m]
        return sorted(map(self._scored, rungs), key=lambda candidate: -candidate.score)

    def _is_known(self, candidate: Candidate, others: list[Candidate]) -> bool:
        return any(
            each.is_like(other)
            for each in filter(None, (candidate, self._search_space.twin(candidate)))
            for other in others
        )

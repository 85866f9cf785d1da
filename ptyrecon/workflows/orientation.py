"""Searches the scan's axes, its rotation and the defocus for what best explains the bright field."""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import torch
from scipy import fft, ndimage, optimize

from ptyrecon.data.beam import bright_level
from ptyrecon.data.positions import oriented, rotated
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


@dataclass(frozen=True)
class Candidate:
    axes: Axes
    rotation_rad: float
    defocus_m: float
    score: float = 0.0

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
        candidate = replace(candidate, defocus_m=-candidate.defocus_m)
        if self.rotation_rad is None:
            return replace(
                candidate, rotation_rad=math.remainder(candidate.rotation_rad + math.pi, 2 * math.pi)
            )
        first, second = (axis[1:] if axis[0] == "-" else "-" + axis for axis in candidate.axes)
        return None if self.axes else replace(candidate, axes=(first, second))


def _steady_frames(scan: Scan, frames: np.ndarray) -> np.ndarray:
    """(frames, y, x) float32, less the beam's shifts, which would pass for the specimen's fringes.

    Only this estimate sees interpolated counts.
    """
    counts = scan.on_host(frames).astype(np.float32)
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
        mean_frame = source.as_centred(scan.mean_frame.numpy())
        self._field = BrightField(
            frames,
            torch.from_numpy(mean_frame),
            bright_level(mean_frame),
            recorded_m[kept] / unit_m,
            optics.unpadded_pixel_m / unit_m,
            optics.oversample,
            reach_share,
        )
        self._unit_m = unit_m

    def probe_diameter_m(self, defocus_m: float) -> float:
        """Geometric spread and the diffraction limit together."""
        radius = self._field.radius
        return self._unit_m * math.hypot(2 * radius * defocus_m / self._m_per_spread, 1.22 / radius)

    def significance(self, candidate: Candidate) -> float:
        """Above 1 if the candidate explains clearly more than the scan would if mirrored or turned by 90°."""
        spread = candidate.defocus_m / self._m_per_spread
        wrong = [self._field.score(np.array(change) @ candidate.turn, spread) for change in WRONG_TURNS]
        return candidate.score / (CLEAR_SCORE_RATIO * max(float(np.mean(wrong)), self._field.score_noise))

    def _scored(self, candidate: Candidate) -> Candidate:
        return replace(
            candidate, score=self._field.score(candidate.turn, candidate.defocus_m / self._m_per_spread)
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

        size = 1 + is_turning
        options = {
            "initial_simplex": np.vstack([np.zeros(size), -np.eye(size)]),
            "xatol": 0.04,
            "fatol": 1,
            "maxfev": 50,
        }
        best = moved(
            optimize.minimize(
                lambda steps: -moved(steps).score, np.zeros(size), method="Nelder-Mead", options=options
            ).x
        )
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
            np.array([each.turn for each in orientations]), defocuses_m / self._m_per_spread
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

    def _is_known(self, candidate: Candidate, others: list[Candidate]) -> bool:
        return any(
            each.is_like(other)
            for each in filter(None, (candidate, self._search_space.twin(candidate)))
            for other in others
        )

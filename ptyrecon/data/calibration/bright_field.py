"""Reads the LEDs' places and the defocus off a microscope's bright-field images, before any fit.

Such an image is mostly the unscattered light beating with all else that passes the pupil. Its spectrum is
therefore two copies of the pupil, around plus and minus its LED's frequency (Eckert et al., Appl. Opt. 57,
5434, 2018). Out of focus, it also moves along with its LED.
"""

import math
from dataclasses import dataclass, replace
from itertools import product
from operator import itemgetter

import numpy as np
from scipy import fft, ndimage

from ptyrecon.data.positions import oriented, rotated
from ptyrecon.physics.microscope import Microscope

RING_POINTS = 48
EDGE_BLUR_PX = 1.2
# The axes of `Board.nudged` that are searched together: the shift; then the turn, the height, the aperture.
SHIFT = (0, 1)
FURTHER = ((2,), (3,), (4,), (3, 4))
REACH = 0.3  # in the pupil's radius
MAX_STEP_PX = 1.5
LEAST_STEPS = 5
NUDGE = 1e-3
MIN_OVER_CHANCE = 11.0  # the median contrast of mismatched images
EDGE_BIAS_PX = 0.3  # by which the taper seems to widen the pupil
LEAST_OVER_FIRST = 1.5  # for another guess to be taken
# Less than these is left to the fit, which is more exact.
LEAST_GAIN = 0.04  # of the contrast, for each number
LEAST_SHIFT_PX = 0.7
# The defocus is searched for until the outermost images would move by this share of their side.
MAX_PARALLAX_SHARE = 0.2
DEFOCUS_STEP_DEPTHS = 0.25
MIN_PARALLAX_GAIN = 1.1


@dataclass(frozen=True)
class Board:
    """Where the LEDs truly are, given a table of them."""

    microscope: Microscope  # with the height and the aperture
    axes: tuple[str, str]  # of the table's columns
    turn_rad: float = 0.0
    shift_m: tuple[float, float] = (0.0, 0.0)  # after the turn

    def leds_m(self, table_m: np.ndarray) -> np.ndarray:
        return rotated(oriented(table_m, self.axes), self.turn_rad) + self.shift_m

    def positions_per_m(self, table_m: np.ndarray) -> np.ndarray:
        return self.microscope.positions_per_m(self.leds_m(table_m))

    def nudged(self, moves: np.ndarray) -> "Board":
        """Shifted along y and x, turned, raised and with a wider aperture, by these shares of that."""
        microscope = self.microscope
        aperture = microscope.numerical_aperture
        along_y, along_x = (self.shift_m + moves[:2] * aperture * microscope.height_m).tolist()
        changed = replace(
            microscope,
            height_m=float(microscope.height_m * (1 + moves[3])),
            numerical_aperture=float(aperture * (1 + moves[4])),
        )
        return Board(changed, self.axes, self.turn_rad + float(moves[2]), (along_y, along_x))


class BrightField:
    def __init__(self, images: np.ndarray, table_m: np.ndarray, microscope: Microscope) -> None:
        """`images` is (LEDs, y, x), and `table_m` is (LEDs, 2)."""
        shape = images.shape[1:]
        taper = np.outer(*(np.minimum(1, 2 * np.hanning(side)) for side in shape))
        contrasts = images / images.mean((1, 2), keepdims=True).clip(min=1e-30) - 1
        self._spectra = fft.fft2((contrasts * taper).astype(np.float32))
        self._table_m = table_m
        self._pixel_per_m = 1 / np.multiply(shape, microscope.image_pixel_m)
        self._radius_px = microscope.cutoff_per_m / self._pixel_per_m.max()
        self._is_aliased = 2 * microscope.cutoff_per_m * max(microscope.image_pixel_m) > 1  # the pupil itself
        angles_rad = np.linspace(0, 2 * math.pi, RING_POINTS, endpoint=False)
        self._outwards = np.stack([np.sin(angles_rad), np.cos(angles_rad)], 1)  # (points, 2)
        # The specimen's own spectrum is common to all images, and so drops out.
        logarithms = np.log(abs(self._spectra) + np.float32(1e-20))
        logarithms -= logarithms.mean(0)
        along_y, along_x = (
            ndimage.gaussian_filter(logarithms, EDGE_BLUR_PX, order, mode="wrap", axes=(1, 2))
            for order in ((1, 0), (0, 1))
        )
        self._slopes = along_y + 1j * along_x  # (LEDs, y, x)

    def _edge_contrasts(self, board: Board, moves: np.ndarray, mismatch: int = 0) -> np.ndarray:
        """(moves,): how steeply the spectra fall where the board, so nudged, puts the pupils' edges.

        With a `mismatch`, each LED is given the image of another.
        """
        centres = board.positions_per_m(self._table_m)
        # Inside the other copy, an edge falls for an absorbing specimen but rises for a clear one.
        images, points = np.nonzero(centres @ self._outwards.T >= 0)
        outwards = self._outwards[points]

        def edges_px(nudged: Board) -> np.ndarray:
            centres = nudged.positions_per_m(self._table_m)[images]
            return (centres + nudged.microscope.cutoff_per_m * outwards) / self._pixel_per_m

        start_px = edges_px(board)  # (points, 2)
        slopes_px = np.stack([edges_px(board.nudged(NUDGE * each)) - start_px for each in np.eye(5)]) / NUDGE
        start_px += EDGE_BIAS_PX * outwards
        rows, columns = (
            np.rint(start_px[:, axis] + moves @ slopes_px[..., axis]).astype(int) % side
            for axis, side in enumerate(self._slopes.shape[1:])
        )
        slopes = self._slopes[(images + mismatch) % len(centres), rows, columns]
        return -(slopes @ (outwards @ (1, -1j))).real / len(points)

    def _grid(self, axes: tuple[int, ...], reach_px: float) -> np.ndarray:
        """(moves, 5)."""
        step_px = min(MAX_STEP_PX, reach_px / LEAST_STEPS)
        count = math.ceil(reach_px / step_px)
        steps = np.arange(-count, count + 1) * step_px / self._radius_px
        moves = np.zeros((len(steps) ** len(axes), 5))
        moves[:, axes] = list(product(steps, repeat=len(axes)))
        return moves

    def _searched(self, board: Board, axes: tuple[int, ...]) -> tuple[float, Board]:
        """The best contrast and its board: far along these axes, then near by, and with the best shift."""
        for some, reach_px in ((axes, REACH * self._radius_px), (axes, MAX_STEP_PX), (SHIFT, MAX_STEP_PX)):
            moves = self._grid(some, reach_px)
            contrasts = self._edge_contrasts(board, moves)
            board = board.nudged(moves[contrasts.argmax()])
        return float(contrasts.max()), board

    def board(self, guesses: list[Board]) -> Board | None:
        """The first guess or a better, with the corrections that are clear. None if no pupil shows."""
        if self._is_aliased:
            return None
        tried = [(*self._searched(guess, SHIFT), guess) for guess in guesses]
        contrast, board, guess = max(tried, key=itemgetter(0))
        if contrast < LEAST_OVER_FIRST * tried[0][0]:
            contrast, board, guess = tried[0]
        rounds = len(FURTHER) if contrast > 0 else 0
        for _ in range(rounds):
            found = [self._searched(board, axes) for axes in FURTHER]
            gains = [
                better / contrast - 1 - LEAST_GAIN * len(axes)
                for (better, _), axes in zip(found, FURTHER, strict=True)
            ]
            if max(gains) <= 0:
                break
            contrast, board = found[int(np.argmax(gains))]
        moves = self._grid(SHIFT, REACH * self._radius_px)
        mismatches = np.linspace(0, len(self._table_m), 5)[1:-1].astype(int)
        by_chance = np.median([abs(self._edge_contrasts(board, moves, each)) for each in mismatches])
        if not contrast > MIN_OVER_CHANCE * by_chance:
            return None
        shift_m = np.subtract(board.shift_m, guess.shift_m)
        shift_px = np.linalg.norm(shift_m) / (
            board.microscope.height_m * board.microscope.wavelength_m * self._pixel_per_m.max()
        )
        return board if shift_px > LEAST_SHIFT_PX else replace(board, shift_m=guess.shift_m)

    def board_and_defocus(self, guesses: list[Board], stated: Board) -> tuple[Board, float | None]:
        """Images that do not move with their LEDs show no specimen, and so say nothing of the board."""
        board = (self.board(guesses) if guesses else None) or stated
        defocus_m = self.defocus_m(board)
        return stated if defocus_m is None else board, defocus_m

    def defocus_m(self, board: Board) -> float | None:
        """That at which one weak specimen explains the most of all images. None if they do not show it."""
        microscope = board.microscope
        shape = self._spectra.shape[1:]
        q_y, q_x = (fft.fftfreq(*each) for each in zip(shape, microscope.image_pixel_m, strict=True))
        leds = -board.positions_per_m(self._table_m)  # as frequencies of the specimen
        # Where each image holds the specimen's spectrum, and where its mirrored conjugate: (LEDs, y, x).
        direct, mirrored = (
            np.hypot(sign * q_y[:, None] + leds[:, :1, None], sign * q_x + leds[:, 1:, None])
            < microscope.cutoff_per_m
            for sign in (1, -1)
        )
        # The least-squares fit of both at each frequency. One more image's worth keeps it well posed.
        of_direct = direct.sum(0) + 1
        of_mirrored = mirrored.sum(0) + 1
        shared = (direct & mirrored).sum(0)
        # Every frequency counts alike, as the fine ones tell the most.
        weights = 1 / (of_direct * of_mirrored - shared**2) / ((abs(self._spectra) ** 2).sum(0) + 1e-30)
        parts = np.stack([self._spectra * direct, self._spectra * mirrored])

        def explained(defocus_m: float) -> float:
            turns = -2j * math.pi * microscope.wavelength_m * defocus_m * leds
            along_y, along_x = (
                np.exp(turns[:, [axis]] * q).astype(np.complex64) for axis, q in enumerate((q_y, q_x))
            )
            first, second = (parts * (along_y[:, :, None] * along_x[:, None])).sum(1)
            squares = of_mirrored * abs(first) ** 2 + of_direct * abs(second) ** 2
            return float((weights * (squares - 2 * shared * (first * second.conj()).real)).sum())

        step_m = DEFOCUS_STEP_DEPTHS * microscope.depth_m
        reach_m = MAX_PARALLAX_SHARE / self._pixel_per_m.max() / microscope.numerical_aperture
        count = math.ceil(reach_m / step_m)
        tried_m = np.arange(-count, count + 1) * step_m
        scores = np.array([explained(each) for each in tried_m])
        best = 1 + int(scores[1:-1].argmax())
        before, peak, after = scores[best - 1 : best + 2]
        if not peak > max(before, after, MIN_PARALLAX_GAIN * np.median(scores)):
            return None
        return float(tried_m[best] + step_m * (after - before) / (2 * (2 * peak - before - after)))

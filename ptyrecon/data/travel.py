"""Where the beam is during each exposure of a fly scan."""

from dataclasses import dataclass

import numpy as np

from ptyrecon.messages import InputError

# A path turns sharply where it bends this many times more than at a neighbouring frame, and by more than
# this share of a step. Less than that is an encoder's noise.
SHARP_TURN = 3.0
LEAST_SHARP_SHARE = 0.7


def along_neighbours(positions: np.ndarray, times: np.ndarray) -> np.ndarray:
    """(frames, times, 2) offsets from (frames, 2) positions. `times` are from mid-exposure, in frames.

    The path is the parabola through a frame's neighbours. At the end of a line, which is a sharp turn or a
    jump, it goes straight on from the smoother side (Harten et al., J. Comput. Phys. 71, 231, 1987).
    """
    steps = np.pad(
        np.diff(positions, axis=0), ((1, 1), (0, 0)), mode="edge" if len(positions) > 1 else "constant"
    )
    before, after = steps[:-1], steps[1:]
    bends = np.linalg.norm(after - before, axis=1)
    bends[[0, -1]] = np.inf  # as they are unknown
    around = np.pad(bends, 1, constant_values=np.inf)
    least = LEAST_SHARP_SHARE * np.median(np.linalg.norm(steps, axis=1))
    is_sharp = (bends > np.maximum(SHARP_TURN * np.minimum(around[:-2], around[2:]), least))[:, None]
    smoother = np.where((around[:-2] <= around[2:])[:, None], before, after)
    velocities = np.where(is_sharp, smoother, (before + after) / 2)
    accelerations = np.where(is_sharp, 0, after - before)
    return velocities[:, None] * times[:, None] + accelerations[:, None] * times[:, None] ** 2 / 2


@dataclass(frozen=True)
class Encoder:
    """Many readings for each position, which are evenly spaced in time."""

    readings: np.ndarray  # (rows, 2)
    starts: np.ndarray  # (positions + 1,): each one's first row, and the end

    @classmethod
    def of(cls, readings: np.ndarray, frame_numbers: np.ndarray, label: str) -> "Encoder | None":
        """None if no frame has more than one."""
        key = "data.positions.frame_column"
        if frame_numbers.shape != readings.shape[:1] or frame_numbers.dtype.kind not in "iuf":
            raise InputError(
                f"expected a frame's number for each of the {len(readings)} rows of {label}.", key
            )
        steps = np.diff(frame_numbers.astype(float))
        if steps.all():
            return None
        if len(wrong := np.flatnonzero((steps != 0) & (steps != 1))):
            before, after = frame_numbers[wrong[0] :][:2]
            raise InputError(
                f"in {label}, frame {after:g} follows frame {before:g}. "
                "Sort the rows by time, and give every frame at least one.",
                key,
            )
        return cls(readings, np.concatenate([[0], np.flatnonzero(steps) + 1, [len(readings)]]))

    @property
    def means(self) -> np.ndarray:
        """(positions, 2)."""
        return np.add.reduceat(self.readings, self.starts[:-1]) / np.diff(self.starts)[:, None]

    def _covered_share(self) -> float:
        """Of the time. Some encoders are read only while the shutter is open."""
        strides = np.linalg.norm(np.diff(self.readings, axis=0), axis=1)
        is_between = np.isin(np.arange(1, len(self.readings)), self.starts)
        if is_between.all() or not is_between.any():
            return 1.0
        rows = np.median(np.diff(self.starts))
        unread = np.median(strides[is_between]) / (np.median(strides[~is_between]) or np.inf) - 1
        return float(rows / (rows + max(0, unread)))

    def offsets(self, times: np.ndarray, duty: float) -> np.ndarray:
        """(positions, times, 2) from their means. `times` are from mid-exposure, in exposures."""
        firsts, counts = self.starts[:-1, None], np.diff(self.starts)[:, None]
        exposed_rows = counts * min(1, duty / self._covered_share())
        rows = firsts + ((counts - 1) / 2 + times * exposed_rows).clip(0, counts - 1)
        places = [np.interp(rows, np.arange(len(column)), column) for column in self.readings.T]
        return np.stack(places, -1) - self.means[:, None]

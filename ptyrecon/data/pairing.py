"""Which frame belongs to which position."""

from collections.abc import Iterator

import numpy as np

from ptyrecon.design.data_keys import Data
from ptyrecon.messages import InputError, RunWarning, listed

NONE = -1  # in the place of an index


def visiting_order(raster_shape: tuple[int, int], scan_order: str) -> np.ndarray:
    """(positions, 2): the line and the column of each, in the order of recording."""
    lines, columns = np.indices(raster_shape)
    if scan_order == "zigzag":
        columns[1::2] = columns[1::2, ::-1]
    places = np.column_stack([lines.ravel(), columns.ravel()])
    return _outwards(places) if scan_order == "spiral" else places


def _outwards(places: np.ndarray) -> np.ndarray:
    """Ring by ring. The steps are: next column, next line, two columns back, two lines back, and so on."""
    lines, columns = (places - places.max(0) // 2).T
    rings = np.maximum(abs(lines), abs(columns))
    # A ring ends in the corner of its first line and last column, where this angle is π.
    angles_rad = np.arctan2(-lines - columns, lines - columns)
    return places[np.lexsort((angles_rad, rings))]


def _all_but(count: int, left_out: tuple[int, ...] | None, what: str, key: str) -> np.ndarray:
    if left_out and max(left_out) >= count:
        raise InputError(f"there is no {what} {max(left_out)}; they count from 0 to {count - 1}.", key)
    if len(set(left_out or ())) == count:
        raise InputError(f"this leaves no {what}. List fewer.", key)
    return np.delete(np.arange(count), list(left_out or ()))


def frames_by_position(num_frames: int, num_positions: int, data: Data) -> np.ndarray:
    """Each position's frame or NONE, in the order of recording; and then the frames that are left over."""
    frames = _all_but(num_frames, data.extra_frames, "frame", "data.extra_frames")
    positions = _all_but(num_positions, data.lost_frames, "position", "data.lost_frames")
    paired = min(len(frames), len(positions))
    by_position = np.full(num_positions, NONE)
    by_position[positions[:paired]] = frames[:paired]
    return np.concatenate([by_position, frames[paired:]])


def positions_by_frame(num_frames: int, num_positions: int, data: Data) -> np.ndarray:
    """(input frames,): each one's position, or NONE. What the camera took after the scan is no input."""
    frames = frames_by_position(num_frames, num_positions, data)[:num_positions]
    by_frame = np.full(max(frames.max() + 1, min(num_frames, num_positions)), NONE)
    by_frame[frames[frames != NONE]] = np.flatnonzero(frames != NONE)
    return by_frame


def as_keys(frames: np.ndarray, num_positions: int) -> dict[str, list[int] | None]:
    """The keys for which `frames_by_position` gives these frames."""
    frames = frames[:num_positions]
    last = frames.argmax()
    return {
        "data.extra_frames": np.setdiff1d(np.arange(frames[last]), frames).tolist() or None,
        "data.lost_frames": np.flatnonzero(frames[:last] == NONE).tolist() or None,
    }


def _runs(indices: np.ndarray) -> str:
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    return listed([f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0] for run in runs])


def unpaired_warnings(by_frame: np.ndarray, num_frames: int, num_positions: int) -> Iterator[RunWarning]:
    without_position = np.setdiff1d(np.arange(num_frames), np.flatnonzero(by_frame != NONE))
    without_frame = np.setdiff1d(np.arange(num_positions), by_frame)
    sentences = []
    if len(without_position):
        sentences.append(f"These frames have no position, and are left out: {_runs(without_position)}.")
    if len(without_frame):
        sentences.append(f"These of the {num_positions} positions have no frame: {_runs(without_frame)}.")
    if sentences:
        yield RunWarning("unpaired_frames", " ".join(sentences))

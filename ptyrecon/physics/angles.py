"""What a set of angles covers. A projection stands for the opposite one too, so directions repeat at 180°."""

import numpy as np

SAME_DIRECTION_DEG = 0.02
MIN_DIRECTIONS = 8
MIN_RANGE_DEG = 40


def _directions_deg(angles_deg: np.ndarray) -> np.ndarray:
    return (np.round(angles_deg / SAME_DIRECTION_DEG) % round(180 / SAME_DIRECTION_DEG)) * SAME_DIRECTION_DEG


def _gaps_deg(ascending_deg: np.ndarray) -> np.ndarray:
    """From each direction to the next."""
    return np.diff(ascending_deg, append=ascending_deg[0] + 180)


def widest_gap_deg(angles_deg: np.ndarray) -> float:
    return float(_gaps_deg(np.unique(_directions_deg(angles_deg))).max())


def widths_rad(angles_deg: np.ndarray) -> np.ndarray:
    """Of the directions that are nearer to each angle than to any other. They add up to π."""
    directions_deg, which, repeats = np.unique(
        _directions_deg(angles_deg), return_inverse=True, return_counts=True
    )
    gaps_deg = _gaps_deg(directions_deg)
    return np.radians((gaps_deg + np.roll(gaps_deg, 1)) / 2 / repeats)[which]


def why_no_volume(angles_deg: np.ndarray) -> str | None:
    directions = len(np.unique(_directions_deg(angles_deg)))
    range_deg = 180 - widest_gap_deg(angles_deg)
    if directions >= MIN_DIRECTIONS and range_deg >= MIN_RANGE_DEG:
        return None
    needs = f"a volume needs {MIN_DIRECTIONS} directions or more, over at least {MIN_RANGE_DEG}°"
    if directions == 1:
        return f"all scans look along one direction, and {needs}"
    return f"the scans have {directions} directions over {range_deg:.3g}°, but {needs}"

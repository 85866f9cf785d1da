"""The order of numbered files, and what their names leave in doubt."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ptyrecon.messages import listed

NUMBER = re.compile("([0-9]+)")
_X_BEFORE_Y = re.compile(r"(?<![a-z])(x|col|column)[\W_]?\d+[\W_]*(y|row)[\W_]?\d", re.IGNORECASE)
# A grid with so few rows, each so many times longer than that, is more likely several scans.
MAX_SCANS = 4
MIN_SCANS_ASPECT = 10


def _before_gaps(counter: np.ndarray) -> list[int]:
    """The places in an ascending counter after which a number is missing."""
    steps = np.diff(counter)
    is_counted = (steps == steps.min()).mean() >= 0.5  # and not stamped with a time
    return np.flatnonzero(steps > steps.min()).tolist() if is_counted else []


def _counts_files(counter: np.ndarray) -> bool:
    """Whether each file has its own, and they mostly go up by one."""
    steps = np.diff(np.sort(counter))
    return bool(steps.all() and (steps == 1).mean() >= 0.5)


class Numbering:
    """Of files whose names differ only in their numbers."""

    def __init__(self, files: list[Path]) -> None:
        numbers = np.array([list(map(int, NUMBER.findall(str(file)))) for file in files], object)
        varying = numbers[:, (numbers != numbers[0]).any(0)]
        # Beside a running number, the others are dates, times or motor positions.
        running = [index for index, counter in enumerate(varying.T) if _counts_files(counter)]
        counters = varying[:, running[-1:]] if running else varying
        order = sorted(range(len(files)), key=lambda index: (*counters[index], files[index]))
        self.files = [files[index] for index in order]
        self._counters = counters[order]  # (files, counters)
        is_repeated = (self._counters[1:] == self._counters[:-1]).all(1)
        if is_repeated.any():
            index = is_repeated.argmax()
            raise ValueError(
                f"{self.files[index].name} and {self.files[index + 1].name} have the same number"
            )

    def grid_shape(self) -> tuple[int, int] | None:
        """If the names hold a row and a column."""
        sizes = [len(set(counter)) for counter in self._counters.T]
        return (sizes[0], sizes[1]) if len(sizes) == 2 and math.prod(sizes) == len(self.files) else None

    def before_gaps(self) -> list[int]:
        """The places among the files after which a running number is missing."""
        return _before_gaps(self._counters[:, 0]) if self._counters.shape[1] == 1 else []

    def doubts(self) -> Iterator[str]:
        if gaps := [self.files[index] for index in self.before_gaps()]:
            yield f"Numbers are missing after {listed(gaps)}. Check that the positions skip them too."
        if self._counters.shape[1] > 1:
            yield from self._doubts_of_grid()

    def _doubts_of_grid(self) -> Iterator[str]:
        shape = self.grid_shape()
        is_even = all(len(set(np.diff(np.unique(counter)))) == 1 for counter in self._counters.T)
        if shape is None or not is_even:
            yield (
                "The numbers in the names make no whole and even grid. Check that no file is missing, "
                f"and that the positions follow this order: {listed(self.files)}."
            )
        elif shape[0] <= MAX_SCANS and shape[1] >= MIN_SCANS_ASPECT * shape[0]:
            yield (
                f"The names make {shape[0]} rows of {shape[1]} files. "
                "If those are separate scans, choose one with a wildcard."
            )
        if _X_BEFORE_Y.search(self.files[0].name):
            yield (
                "The names give x before y, so y runs fastest. A raster then needs "
                "data.position_axes: [x, y], and listed positions must follow that order."
            )

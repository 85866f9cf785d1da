"""Curves and images for TensorBoard, where that is installed."""

import time
from collections.abc import Callable, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ptyrecon.analysis.region import scanned_region
from ptyrecon.io.folder import BOARD_NAME
from ptyrecon.io.result import Reconstruction

MIN_S_BETWEEN_IMAGES = 5
MAX_SIDE_PX = 512


def _grey(image: np.ndarray, region: np.ndarray | slice = slice(None)) -> np.ndarray:
    low, high = np.percentile(image[region], [0.2, 99.8])
    return ((image - low) / (high - low + 1e-30)).clip(0, 1)


class Board:
    def __init__(self, folder: Path, epochs_done: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # A killed run may have logged epochs that its checkpoint lacks.
        self._writer = SummaryWriter(str(folder / BOARD_NAME), purge_step=epochs_done + 1)
        self._drawn_s = -np.inf
        self._drawn_epoch = -1

    @classmethod
    def if_installed(cls, folder: Path, epochs_done: int) -> "Board | None":
        return cls(folder, epochs_done) if find_spec("tensorboard") else None

    def add_epoch(
        self, entry: Mapping[str, Any], steps: Mapping[str, float], result: Callable[[], Reconstruction]
    ) -> None:
        scalars = {key: value for key, value in entry.items() if key not in ("epoch", "engine", "frames")}
        for key, value in (scalars | {f"step/{name}": size for name, size in steps.items()}).items():
            self._writer.add_scalar(key, value, entry["epoch"])
        if time.monotonic() - self._drawn_s >= MIN_S_BETWEEN_IMAGES:
            self._draw(result(), entry["epoch"])
        self._writer.flush()

    def _draw(self, result: Reconstruction, epoch: int) -> None:
        stride = -(-max(result.phase_rad.shape[1:]) // MAX_SIDE_PX)
        phase_rad = result.phase_rad[:, ::stride, ::stride].sum(0)
        scanned = scanned_region(result.positions_px / stride, phase_rad.shape, 1, margin_px=1)
        amplitude = abs(result.transmission[:, ::stride, ::stride]).prod(0)
        images = {"phase": _grey(phase_rad, scanned), "amplitude": _grey(amplitude, scanned)}
        for name, image in (images | {"probe": _grey(abs(result.probe[0]))}).items():
            self._writer.add_image(name, image, epoch, dataformats="HW")
        self._drawn_s = time.monotonic()
        self._drawn_epoch = epoch

    def close(self, result: Reconstruction, epoch: int) -> None:
        if epoch != self._drawn_epoch:
            self._draw(result, epoch)
        self._writer.close()

"""Curves and images for TensorBoard, where that is installed."""

import io
import os
import socket
import time
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ptyrecon.analysis.region import scanned_region
from ptyrecon.io.files import FailedWrites
from ptyrecon.io.folder import BOARD_NAME
from ptyrecon.io.own_files import SIGNATURE
from ptyrecon.io.result import Reconstruction
from ptyrecon.report.object_view import spanning

MAX_SIDE_PX = 256


def _grey(image: np.ndarray, region: np.ndarray | slice = slice(None)) -> np.ndarray:
    low, high = spanning(image[region])
    return (255 * ((image - low) / (high - low + 1e-30)).clip(0, 1)).astype(np.uint8)


def _picture(grey: np.ndarray) -> dict[str, Any]:
    png = io.BytesIO()
    Image.fromarray(grey).save(png, "png", compress_level=1)
    return {
        "height": len(grey),
        "width": grey.shape[1],
        "colorspace": 1,
        "encoded_image_string": png.getvalue(),
    }


class Board:
    """It appends records one at a time, since SummaryWriter's thread cannot report a full disk."""

    def __init__(self, folder: Path, epochs_done: int, failed: FailedWrites) -> None:
        from tensorboard.compat.proto.event_pb2 import SessionLog

        name = f"events.out.tfevents.{time.time():.6f}.{socket.gethostname()}.{SIGNATURE}"
        self._path = folder / BOARD_NAME / name
        self._failed = failed
        self._drawn_epoch = -1
        self._append(file_version="brain.Event:2")
        # A killed run may have logged epochs that its checkpoint lacks. This makes TensorBoard drop them.
        self._append(step=epochs_done + 1, session_log=SessionLog(status=SessionLog.START))

    @classmethod
    def if_installed(cls, folder: Path, epochs_done: int, failed: FailedWrites) -> "Board | None":
        return cls(folder, epochs_done, failed) if find_spec("tensorboard") else None

    def _append(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(wall_time=time.time(), **fields).SerializeToString()
        with self._failed.noting(self._path):
            self._path.parent.mkdir(exist_ok=True)
            self._path.touch()
            whole_bytes = self._path.stat().st_size
            try:
                with self._path.open("ab") as file:
                    RecordWriter(file).write(event)
            except OSError:
                os.truncate(self._path, whole_bytes)
                raise

    def add_epoch(self, entry: Mapping[str, Any], steps: Mapping[str, float]) -> None:
        scalars = {key: value for key, value in entry.items() if key not in ("epoch", "engine", "frames")}
        for key, value in (scalars | {f"step/{name}": size for name, size in steps.items()}).items():
            self._append(step=entry["epoch"], summary={"value": [{"tag": key, "simple_value": value}]})

    def draw(self, result: Reconstruction, epoch: int) -> None:
        if epoch == self._drawn_epoch:
            return
        stride = -(-max(result.phase_rad.shape[1:]) // MAX_SIDE_PX)
        phase_rad = result.phase_rad[:, ::stride, ::stride].sum(0)
        scanned = scanned_region(result.positions_px / stride, phase_rad.shape, 1, margin_px=1)
        amplitude = abs(result.transmission[:, ::stride, ::stride]).prod(0)
        images = {"phase": _grey(phase_rad, scanned), "amplitude": _grey(amplitude, scanned)}
        for name, grey in (images | {"probe": _grey(abs(result.probe[0]))}).items():
            self._append(step=epoch, summary={"value": [{"tag": name, "image": _picture(grey)}]})
        self._drawn_epoch = epoch

"""What every program is given, and what it hands back. Both interpreters import this."""

from dataclasses import asdict, dataclass
from pathlib import Path

import h5py
import numpy as np

MARGIN_PX = 4  # of object around the outermost windows


@dataclass(frozen=True)
class Problem:
    frames: np.ndarray  # (frames, y, x) counts, with the beam in the middle
    positions_m: np.ndarray  # (frames, 2): (y, x) of the probe's centre
    probe: np.ndarray  # (modes, y, x) complex, centred, in √counts
    pixel_m: float
    wavelength_m: float
    slices: int
    slice_m: float  # 0 for a single slice

    @classmethod
    def read(cls, scan: Path, start: Path) -> "Problem":
        """`start` is a `recon.h5` with the first probe and the geometry. Its object's values are not read."""
        with h5py.File(scan) as recorded, h5py.File(start) as first:
            return cls(
                frames=recorded["frames"][()].astype(np.float32),
                positions_m=recorded["positions"][()],
                probe=first["probe"][()].astype(np.complex64),
                pixel_m=float(first["object"].attrs["pixel_m"][0]),
                wavelength_m=float(first.attrs["wavelength_m"]),
                slices=len(first["object"]),
                slice_m=float(first["object"].attrs.get("slice_m", 0)),
            )

    @property
    def frame_px(self) -> int:
        return self.frames.shape[-1]

    @property
    def origin_m(self) -> np.ndarray:
        """The position of the empty object's first pixel."""
        return self.positions_m.min(0) - (self.frame_px // 2 + MARGIN_PX) * self.pixel_m

    @property
    def positions_px(self) -> np.ndarray:
        return (self.positions_m - self.origin_m) / self.pixel_m

    @property
    def corners_px(self) -> np.ndarray:
        """(frames, 2): where each window begins."""
        return self.positions_px - self.frame_px // 2

    def empty_object(self) -> np.ndarray:
        sides_px = self.corners_px.max(0).round().astype(int) + self.frame_px + MARGIN_PX
        return np.ones((self.slices, *sides_px), np.complex64)


@dataclass(frozen=True)
class Estimate:
    transmission: np.ndarray  # (slices, y, x) complex
    probe: np.ndarray  # (modes, y, x) complex, in the program's own scale
    origin_m: np.ndarray  # (2,)

    def write(self, path: Path, epoch_s: list[float]) -> None:
        np.savez(path, epoch_s=epoch_s, **asdict(self))

    @classmethod
    def read(cls, path: Path) -> tuple["Estimate", list[float]]:
        with np.load(path) as file:
            return cls(file["transmission"], file["probe"], file["origin_m"]), file["epoch_s"].tolist()

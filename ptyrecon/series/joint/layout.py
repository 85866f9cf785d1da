"""Where each scan of a tilt series lies on the joint fit's canvas. Rank 0 works it out for all."""

from dataclasses import dataclass

import numpy as np

from ptyrecon.analysis.series.alignment import Alignment
from ptyrecon.io.series_folder import SeriesFolder
from ptyrecon.io.series_summary import ScanEntry
from ptyrecon.model.volume import Views
from ptyrecon.partition.sectors import scans_by_rank
from ptyrecon.physics.canvas import Canvas
from ptyrecon.series.assembly import result_of

JUDGED_STRIDE = 8
ROOM_PX = 4  # about the windows, for shifts and refined positions


@dataclass(frozen=True)
class Layout:
    """Each list has an entry for each scan, in the order of their angles."""

    names: list[str]
    angles_deg: list[float]
    frames: list[int]
    middles_m: list[tuple[float, float]]  # the position, in that scan, of the middle of the stack's grid
    tilt_rad: float
    band: tuple[int, int]
    pixel_m: tuple[float, float]
    radii_px: list[float]  # by the rows of a band; infinite where the specimen leaves the scans
    sectors: int  # as the ranks have counted on, before any scan was left out

    @classmethod
    def of(
        cls, folder: SeriesFolder, entries: list[ScanEntry], alignment: Alignment, sectors: int
    ) -> "Layout":
        """`entries` are those in the stack. The scans that it doubts are left out."""
        assert alignment.radii_px is not None
        grid = alignment.grid
        order = np.argsort([entry.angle_deg or 0.0 for entry in entries], kind="stable")
        order = order[~np.isin(order, list(alignment.doubts))]
        middles_m = grid.middle_m + alignment.shifts_px[order] * grid.pixel_m
        frames = []
        reach_px = np.array(grid.shape) / 2
        for index, middle_m in zip(order, middles_m, strict=True):
            result = result_of(folder.run_of(entries[index].name))
            places_px = (result.positions_m[result.used] - middle_m) / grid.pixel_m
            frames.append(len(places_px))
            reach_px = np.maximum(reach_px, abs(places_px).max(0) + np.divide(result.probe.shape[1:], 2))
        height, width = (2 * int(np.ceil(each + ROOM_PX)) for each in reach_px)
        rows = (np.arange(height) - height // 2 + grid.shape[0] // 2).clip(0, grid.shape[0] - 1)
        return cls(
            names=[entries[index].name for index in order],
            angles_deg=[entries[index].angle_deg or 0.0 for index in order],
            frames=frames,
            middles_m=middles_m.tolist(),
            tilt_rad=alignment.tilt_rad,
            band=(height, width),
            pixel_m=grid.pixel_m,
            radii_px=alignment.radii_px[rows].tolist(),
            sectors=sectors,
        )

    @property
    def is_judged(self) -> np.ndarray:
        """By scan: whether it holds out some pixels, and has no part in the first volume.

        The two-step volume of all scans has seen every pixel, so it would seem to predict even the noise.
        """
        return np.arange(len(self.names)) % JUDGED_STRIDE == JUDGED_STRIDE // 2

    @property
    def is_judged_frame(self) -> np.ndarray:
        return self.is_judged.repeat(self.frames)

    def scans_by_rank(self, world_size: int) -> list[range]:
        return scans_by_rank(len(self.names), self.sectors, world_size)

    @property
    def views(self) -> Views:
        return Views(
            angles_deg=np.array(self.angles_deg),
            frames=np.array(self.frames),
            band=self.band,
            aspect=self.pixel_m[0] / self.pixel_m[1],
            radii_px=np.array(self.radii_px),
        )

    def canvas(self, pixel_m: tuple[float, float], window: tuple[int, int]) -> Canvas:
        height, width = self.band
        return Canvas((len(self.names) * height, width), pixel_m, (0.0, 0.0), window)

    def on_canvas_px(self, scan: int, positions_m: np.ndarray) -> np.ndarray:
        """Of (frames, 2) positions in one of the scans."""
        height, width = self.band
        return (positions_m - self.middles_m[scan]) / self.pixel_m + (scan * height + height // 2, width // 2)

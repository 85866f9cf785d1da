"""Shares a field's tiles among the ranks, and makes one result of them."""

import json
import logging
import math
import zlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.source import ScanSource
from ptyrecon.data.tiles import Tiling, tile_of
from ptyrecon.io.files import naming
from ptyrecon.io.folder import TILES_NAME
from ptyrecon.io.progress import report_progress, silenced_progress
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import InputError, RunWarning
from ptyrecon.plan.inputs import Inputs
from ptyrecon.tiling.mosaic import joined
from ptyrecon.tiling.staging import stage
from ptyrecon.tiling.tile import FIGURES, Tile, fit_tile, is_done
from ptyrecon.train.specimen import fineness_of

log = logging.getLogger(__name__)

STAGED_NAME = "images.raw"
PILOT_ONLY = RunWarning("pilot_only", "So far the result holds only the tile in the middle of the field.")


@dataclass(frozen=True)
class _Pending:
    corners: list[tuple[int, int]]


class Field:
    def __init__(self, pilot: Inputs, identity: dict[str, object], run: Path) -> None:
        """`identity` is the pilot's, which a resumed run shares."""
        assert pilot.source.field
        self._pilot = pilot
        self._design = pilot.loaded.design
        self._whole = pilot.source.field
        self._run = run
        self.tiling = Tiling.of(self._whole, self._design.tile_size)
        stages = self._design.train_conf.model_dump(mode="json", include={"stages"})
        # A resumed run may change these, and then no tile stands.
        choices = self._design.model_dump(mode="json", include={"pin": True, "data": {"outliers"}})
        facts = [identity, stages, choices, self.tiling.corners]
        self._run_id = f"{zlib.crc32(json.dumps(facts, sort_keys=True).encode()):08x}"

    def _path(self, corner: tuple[int, int]) -> Path:
        return self._run / TILES_NAME / f"{corner[0]}-{corner[1]}.npz"

    def _pending(self) -> _Pending:
        with naming(self._run / TILES_NAME):
            (self._run / TILES_NAME).mkdir(parents=True, exist_ok=True)
        return _Pending([each for each in self.tiling.corners if not is_done(self._path(each), self._run_id)])

    def _fit_one(self, whole: ScanSource, corner: tuple[int, int], alone: Ranks, stop: StopRequest) -> None:
        try:
            with silenced_progress():
                tile = fit_tile(self._pilot, tile_of(whole, corner, self._design), alone, stop)
        except Stopped:
            return
        except InputError as error:  # as in a corner beyond the field stop
            log.debug("The tile at %s is left dark: %s", corner, error)
            shape = np.multiply(self.tiling.shape, fineness_of(self._pilot.source))
            tile = Tile(np.zeros(shape, np.result_type(self._design.precision, np.complex64)))
        tile.write(self._path(corner), self._run_id)

    def fit_tiles(self, ranks: Ranks, stop: StopRequest) -> None:
        """On all ranks together: those that no earlier job has finished. May raise Stopped."""
        pending = ranks.decided_by_first(self._pending, _Pending).corners
        total = len(self.tiling.corners)
        log.info("The field has %d tiles of %d x %d, with %d to do.", total, *self.tiling.shape, len(pending))
        if not pending:
            return
        staged = self._run / TILES_NAME / STAGED_NAME
        alone = Ranks(ranks.device, on_this_host=ranks.on_this_host)
        rounds = math.ceil(len(pending) / ranks.world_size)
        try:
            images = stage(self._whole.frames, staged, ranks, stop)
            whole = replace(self._whole, frames=images)
            for number in range(1, rounds + 1):
                with ranks.refusing_together():
                    for corner in pending[ranks.rank :: ranks.world_size][number - 1 : number]:
                        self._fit_one(whole, corner, alone, stop)
                if ranks.those_where(bool(stop)):
                    raise Stopped
                done = min(total, total - len(pending) + number * ranks.world_size)
                report_progress("tiles", done, total)
        finally:
            if ranks.is_first:
                staged.unlink(missing_ok=True)

    def result(self, of_pilot: Reconstruction) -> Reconstruction:
        """The whole specimen, with the pilot's pupil and LEDs, and each tile's figures."""
        tiling = self.tiling

        def read(row: int, column: int) -> np.ndarray:
            return Tile.read(self._path((tiling.tops[row], tiling.lefts[column]))).transmission

        transmission, phase_rad = joined(read, tiling, 1 / abs(of_pilot.probe).max(), self._run)
        image_pixel_m = np.multiply(of_pilot.pixel_m, fineness_of(self._pilot.source))
        origin_m = of_pilot.origin_m - np.array(tiling.pilot_corner) * image_pixel_m
        figures = np.array([Tile.read(self._path(corner)).figures for corner in tiling.corners])
        centres_m = origin_m + np.add(tiling.corners, np.divide(tiling.shape, 2)) * image_pixel_m
        grid = (len(tiling.tops), len(tiling.lefts))
        by_tile = {f"tile_{name}": each.reshape(grid) for name, each in zip(FIGURES, figures.T, strict=True)}
        of_all = {name: each for name, each in of_pilot.corrections.items() if name != "background"}
        return replace(
            of_pilot,
            transmission=transmission,
            phase_rad=phase_rad,
            origin_m=tuple(origin_m.tolist()),
            corrections=of_all | by_tile | {"tile_centres_m": centres_m.reshape(*grid, 2)},
            mask=None,
            lost_pixels=None,
            projection=None,
        )

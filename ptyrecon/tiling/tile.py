"""One tile, fitted by one rank alone and kept in a file. So no tile depends on who fitted it."""

import math
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ptyrecon.analysis.refinement import describe_refinement
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import Stopped, StopRequest
from ptyrecon.data.loading import read_share
from ptyrecon.data.screening.outliers import without_outliers
from ptyrecon.data.screening.screen import screen_shares
from ptyrecon.data.source import ScanSource
from ptyrecon.design.changes import changed
from ptyrecon.io.files import replacing
from ptyrecon.plan.inputs import Inputs
from ptyrecon.plan.plan import make_plan
from ptyrecon.selection.microscope import recalibrated
from ptyrecon.selection.microscope_verdict import MicroscopeVerdict
from ptyrecon.train.fit import fit

FIGURES = ("misfit", "unexplained", "defocus_m")


@dataclass(frozen=True)
class Tile:
    transmission: np.ndarray  # (y, x) complex, times the amplitude of the light in counts
    misfit: float = math.nan  # NaN if it could not be fitted
    unexplained: float = math.nan
    defocus_m: float = math.nan

    @property
    def figures(self) -> list[float]:
        return [getattr(self, name) for name in FIGURES]

    def write(self, path: Path, run_id: str) -> None:
        with replacing(path) as partial, partial.open("wb") as file:
            np.savez(file, run_id=run_id, **vars(self))

    @classmethod
    def read(cls, path: Path) -> "Tile":
        with np.load(path) as stored:
            return cls(stored["transmission"], *(float(stored[name]) for name in FIGURES))


def is_done(path: Path, run_id: str) -> bool:
    with suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile), np.load(path) as stored:
        return str(stored["run_id"]) == run_id and stored["transmission"].ndim == 2
    return False


def fit_tile(pilot: Inputs, source: ScanSource, alone: Ranks, stop: StopRequest) -> Tile:
    """From the settings that were found on the pilot. May raise Stopped, and InputError if it is all dark."""
    loaded = pilot.loaded
    source, defocus_m = recalibrated(loaded, source)
    if defocus_m is not None:
        lens = {"model.probe.defocus": f"{defocus_m} m", "model.probe.aberrations.C10": None}
        loaded = replace(loaded, design=changed(loaded.design, lens))
    plan = make_plan(replace(pilot, loaded=loaded, source=source), world_size=1)
    share = read_share(plan.source, np.arange(source.frames.num_frames), stop)
    if share is None:
        raise Stopped
    scan = screen_shares(plan.source, share, plan.partition.held_out, alone)
    scan = without_outliers(scan, plan.source, plan.design.data)
    fitted = fit(replace(plan, partition=plan.partition.without(scan.left_out)), scan, alone, stop=stop)
    if isinstance(fitted.cut_short_by, Stopped):
        raise Stopped
    verdict = MicroscopeVerdict()
    verdict.measure(fitted)
    result = fitted.result()
    light = float(fitted.problem.model.probe.intensity().max())
    return Tile(
        transmission=result.transmission[0] * math.sqrt(light),
        misfit=verdict.final["misfit"],
        unexplained=verdict.final["unexplained"],
        defocus_m=describe_refinement(result).get("defocus_m", math.nan),
    )

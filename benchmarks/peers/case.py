"""A simulated scan, with the one first probe and the one measure of error that all programs share."""

from pathlib import Path

import yaml
from commands import python
from scans import simulated

from peers.phase_error import Truth
from peers.problem import Estimate, Problem


class Case:
    def __init__(self, name: str, folder: Path) -> None:
        """Files that an earlier call left in `folder` are used again."""
        self.name = name
        self.folder = folder
        self.scan = folder / f"{name}.h5"
        self.start = folder / f"{name}-start" / "recon.h5"
        self.design = folder / f"{name}-timed.hpar.yaml"
        if not self.design.exists():
            self._prepare()
        self._pixel_m = Problem.read(self.scan, self.start).pixel_m
        self._truth = Truth.read(folder / f"{name}.truth.h5")

    def _prepare(self) -> None:
        source = self.folder / f"{self.name}.hpar.yaml"
        if not source.exists():
            simulated(self.name, self.folder)
        # A run that leaves the probe alone saves the first one: an aperture with the design's wrong defocus.
        flags = (f"--design={source}", f"--base-path={self.start.parent}", "--overwrite", "--device=cpu")
        python("-m", "ptyrecon", "train", *flags, "--set=train_conf.stages=[{epochs: 1, refine: [object]}]")

        design = yaml.safe_load(source.read_bytes())
        design["model"]["probe"] = {"file": str(self.start)}
        del design["truth"]  # or ptyrecon would score itself while it is timed
        self.design.write_text(yaml.safe_dump(design))

    def nrmse(self, estimate: Estimate) -> float:
        return self._truth.nrmse(estimate.transmission, self._pixel_m, estimate.origin_m)

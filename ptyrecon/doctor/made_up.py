"""Simulated scans for checking and timing the engine's steps. They need no file."""

import json
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import torch

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.cluster.signals import StopRequest
from ptyrecon.data.loading import read_share
from ptyrecon.data.scan import Scan
from ptyrecon.data.screening.screen import screen_shares
from ptyrecon.design.loading import LoadedDesign, Overrides, load_text
from ptyrecon.engines.base import Epoch
from ptyrecon.model.problem import Problem
from ptyrecon.plan.inputs import open_inputs
from ptyrecon.plan.plan import Plan, make_plan
from ptyrecon.train.fit import Fit, fit
from ptyrecon.train.initial import initial_model
from ptyrecon.train.observer import NullObserver
from ptyrecon.train.progress import Progress
from ptyrecon.train.trainer import Trainer

PIXEL_NM = 30
# The beam then fills half of its window.
SEMIANGLE_MRAD = 1.0
DEFOCUS_UM_PER_PX = 7.5


def loaded_on(design: LoadedDesign, ranks: Ranks) -> tuple[Plan, Scan]:
    plan = make_plan(open_inputs(design), ranks.world_size)
    share = read_share(plan.source, plan.partition.frames_of(ranks.rank))
    assert share is not None
    return plan, screen_shares(plan.source, share, plan.partition.held_out, ranks)


@dataclass(frozen=True)
class MadeUpScan:
    """The defaults make the standard step: 32 frames of 128², 6 modes, 6 slices and an object of 900²."""

    window_px: int = 128
    scanned_px: int = 760  # the side of the square that the positions fill
    frames_a_side: int = 12
    batch_size: int = 32
    modes: int = 6
    slices: int = 6
    kind: str = "potential"
    refine: tuple[str, ...] = ("object", "probe")
    validation_fraction: float = 0.0
    epochs: int = 20
    splits_object: bool = False

    def _keys(self) -> dict[str, Any]:
        lens = {"semiangle": f"{SEMIANGLE_MRAD} mrad", "defocus": f"{DEFOCUS_UM_PER_PX * self.window_px} um"}
        step_nm = PIXEL_NM * self.scanned_px / (self.frames_a_side - 1)
        return {
            "simulate": {
                "scan_shape": 2 * [self.frames_a_side],
                "frame_shape": 2 * [self.window_px],
                "counts_per_frame": 2 * self.window_px**2,
                "scan_jitter": 0.05,
                "validation_fraction": self.validation_fraction,
                "object": {"pattern": "grains"},
                "probe": lens,
            },
            "geometry": {
                "wavelength": "1.5 Å",
                "object_pixel": f"{PIXEL_NM} nm",
                "scan_step": f"{step_nm} nm",
            },
            "model": {
                "probe": {"modes": self.modes, **lens},
                "object": {"kind": self.kind, "slices": self.slices, "thickness": "30 um"},
            },
            "batch_size": self.batch_size,
            "object_split": self.splits_object,
            "train_conf": {"refine": self.refine, "noise": "poisson", "stages": [{"epochs": self.epochs}]},
        }

    def design(self, facility: str = "local") -> LoadedDesign:
        return load_text(json.dumps(self._keys()), "a made-up design", Overrides(facility))

    def problem(self, device: torch.device) -> Problem:
        """For one rank alone."""
        ranks = Ranks(device)
        return Problem(initial_model(*loaded_on(self.design(), ranks), ranks), ranks)

    def fitted(self, ranks: Ranks) -> Fit:
        """On all ranks together."""
        return fit(*loaded_on(self.design(), ranks), ranks, stop=StopRequest())


def trainer_of(problem: Problem) -> Trainer:
    return Trainer(
        problem, progress=Progress(), stop=StopRequest(), observer=NullObserver(), checkpointer=None
    )


class Steps:
    """Takes full batches of one epoch for as long as it is asked to."""

    def __init__(self, problem: Problem, epoch_number: int) -> None:
        """The epoch is counted from 0. The first few are gentle, and leave the positions alone."""
        self._trainer = trainer_of(problem)
        self._epoch = Epoch(epoch_number, 0, step_scale=1.0)
        engine = self._trainer.state.engine
        size = problem.partition.global_batch_size
        self._batches = cycle(rows for rows in engine.schedule(self._epoch) if len(rows) == size)
        engine.begin_epoch(self._epoch)
        engine.begin_steps()

    def take(self, count: int) -> None:
        for _ in range(count):
            self._trainer.train_step(next(self._batches), self._epoch)

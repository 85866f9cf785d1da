"""An unknown beyond object and probe. It describes itself, so engines, checkpoints and results name none."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ptyrecon.data.scan import Scan
from ptyrecon.data.source import ScanSource
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import InputError
from ptyrecon.model.experiment import Experiment
from ptyrecon.model.unknown import Scope, Unknown
from ptyrecon.physics.batch import curvature_of
from ptyrecon.physics.operator import Operator

if TYPE_CHECKING:
    from ptyrecon.model.problem import Problem

ALL_FRAMES = slice(None)


class JointMove(NamedTuple):
    epoch: int  # of the run, from 1
    step_scale: float
    epochs_left: int  # of the stage's that have joint moves, with this one
    epochs: int  # all of those
    # (all frames, 2): each one's gradient by its position in this epoch, if a stochastic engine has noted it.
    pulls: Tensor | None

    @property
    def share_left(self) -> float:
        return self.epochs_left / self.epochs

    @property
    def is_last(self) -> bool:
        return self.epochs_left == 1


class Correction(Unknown, ABC):
    """Its value is zero where it changes nothing. With `Scope.FRAME`, the value has a row for every frame."""

    operator: ClassVar[type[Operator] | None] = None  # how it enters the forward model
    dataset: ClassVar[str | None] = None  # its name in recon.h5
    # Shares of its Newton step: while the object moves too, and for a held-out frame in `ml`.
    step_share: ClassVar[float] = 0.5
    lone_step_share: ClassVar[float] = 1.0
    max_step: ClassVar[float] = math.inf  # in its own unit, for the engines that step on batches
    wait_epochs: ClassVar[int] = 0  # before it moves, in a run that began from an empty object
    moves_scan: ClassVar[bool] = False  # whether its joint step needs `JointMove.pulls`
    has_curvature: ClassVar[bool] = False  # whether its operator's pullback also gives the curvature

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        start = experiment.start
        design = experiment.design
        stored = start.corrections.get(self.dataset) if start and self.dataset else None
        if self.is_overruled_by(design):
            stored = None
        stored = None if stored is None else self.fitted_to_model(stored)
        self.initial_value = self.first_guess() if stored is None else self._checked(stored)  # on the host
        super().__init__(experiment.on_device(self.initial_value))

    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """Of the shared value, or of one frame's."""

    @classmethod
    def check(cls, source: ScanSource, key: str) -> None:
        """Refuse a scan that it cannot model. `key` is the design key that asked for it."""

    @classmethod
    def suits(cls, design: DesignValues) -> bool:
        """Whether this design's model has a place for it, if an earlier result or a trial offers it."""
        return True

    @classmethod
    def is_stated_by(cls, design: DesignValues) -> bool:
        """Whether the design's `model` calls for it, even if no stage refines it."""
        return False

    @classmethod
    def is_held_by(cls, design: DesignValues) -> bool:
        """Whether no stage lists it, not even one of no epochs, which only looks at an earlier result."""
        return not any(cls.is_among(stage.refine) for stage in design.train_conf.stages)

    @classmethod
    def is_overruled_by(cls, design: DesignValues) -> bool:
        """Whether the design's value replaces an earlier result's: one that it states, and holds fixed."""
        return False

    @classmethod
    def is_needed_by(cls, scan: Scan) -> bool:
        """Whether the model must have it even if no stage refines it."""
        return False

    # Its part in the model

    def offer_(self, values: dict[str, Tensor], frames: Tensor | None = None) -> None:
        """Put what the operators read among the shared values, or with `frames` among a batch's own."""
        if (frames is None) == (self.scope is Scope.SHARED):
            values[self.name] = self.value if frames is None else self.value[frames]

    def moves_px(self, frames: Tensor) -> Tensor | None:
        """(frames, 2): by how much it moves their windows over the object, if it does."""
        return None

    # Fitting

    def first_guess(self) -> Tensor:
        """In float64, on the host."""
        rows = (self.experiment.num_frames,) if self.scope is Scope.FRAME else ()
        return torch.zeros((*rows, *self.shape()), dtype=torch.float64)

    def measure_curvature(self, problem: "Problem") -> None:
        """Called before each epoch that refines it, on all ranks, which must find the same."""

    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        """The Newton step, as if nothing else moved.

        For a shared value, `gradient` and `curvature` are means over some frames. Otherwise they have a row
        for each of `frames`. Even with `has_curvature`, `ml` passes no curvature.
        """
        raise NotImplementedError

    def step_frames_(
        self, problem: "Problem", rows: Tensor, by_row: Mapping[str, Tensor], share: Tensor
    ) -> None:
        """Move these rows' own values by a share of their Newton step. A kernel has filled `by_row`."""
        frames = self.experiment.own_frames[rows]
        curvature = by_row[curvature_of(self.name)][rows] if self.has_curvature else None
        newton = self.precondition(by_row[self.name][rows], curvature, frames)
        self.value[frames] -= (share * newton).clamp_(-self.max_step, self.max_step)

    def add_penalty_(self, gradient: Tensor, num_frames: Tensor | int) -> Tensor | float:
        """For a shared value: add a prior's gradient for so many frames, and return the prior's penalty."""
        return 0.0

    def object_damping(self) -> Tensor | float:
        """The factor by which it shortens the object's steps on batches."""
        return 1.0

    def recenter_(self, problem: "Problem") -> None:
        """Take back what the steps so far have done that the object could have done instead."""
        initial = self.experiment.on_device(self.initial_value)
        change = self.value - initial
        self.fix_gauge_(change, self.experiment.training_frames)
        torch.add(initial, change, out=self.value)

    def move_with_object_(self, problem: "Problem", move: JointMove) -> None:
        """A joint step, on all ranks after an epoch, where separate ones would be too slow."""

    # Its effect on the probe's scale, which is set from the mean frame

    @staticmethod
    def beam_only(mean_frame: Tensor, value: Tensor) -> Tensor:
        """The mean frame without the counts that this value adds. Both are on the host."""
        return mean_frame

    def common_gain(self) -> float:
        """The factor on all intensities that `saved` leaves out, for the probe and the object to carry."""
        return 1.0

    # Results

    def saved(self) -> np.ndarray:
        """As recon.h5 holds it: with `Scope.FRAME`, a row for every input frame."""
        values = self.value.to("cpu", copy=True).numpy()
        if self.scope is not Scope.FRAME:
            return values
        source = self.experiment.source
        by_input_frame = np.zeros((len(source.input_positions_m), *self.shape()), values.dtype)
        by_input_frame[source.input_indices(np.arange(len(values)))] = values
        return by_input_frame

    def amend(self, result: Reconstruction) -> Reconstruction:
        """The result, with what this value means for its other entries."""
        return result

    def fitted_to_model(self, stored: np.ndarray) -> np.ndarray | None:
        """An earlier result's value, at this model's size. None if this model must start afresh."""
        return stored

    def loaded(self, stored: np.ndarray) -> Tensor:
        """The inverse of `saved`."""
        if self.scope is Scope.FRAME:
            stored = stored[self.experiment.source.input_indices(np.arange(self.experiment.num_frames))]
        return torch.from_numpy(stored)

    @classmethod
    def describe(cls, result: Reconstruction) -> dict[str, Any]:
        """Entries for `refinement` in the summary."""
        return {}

    def _checked(self, stored: np.ndarray) -> Tensor:
        rows = (len(self.experiment.source.input_positions_m),) if self.scope is Scope.FRAME else ()
        if stored.shape == (*rows, *self.shape()):
            value = self.loaded(np.array(stored, float))
            if value.isfinite().all():
                return value
        raise InputError(
            f"its {self.dataset} is damaged: it has impossible values, or does not fit this scan.",
            "model.start_from",
        )

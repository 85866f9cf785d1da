"""How a correction goes into `recon.h5` and the summary, and comes back from an earlier result."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ptyrecon.io.result import Reconstruction
from ptyrecon.messages import InputError
from ptyrecon.model.correction import Correction
from ptyrecon.model.unknown import Scope


class Dataset:
    """This one saves the value as it is."""

    def __init__(self, name: str, correction: Correction) -> None:
        self.name = name  # in recon.h5
        self.correction = correction
        self.experiment = correction.experiment

    def saved(self) -> np.ndarray:
        """With `Scope.FRAME`, it has a row for every input frame."""
        values = self.correction.value.to("cpu", copy=True).numpy()
        if self.correction.scope is not Scope.FRAME:
            return values
        by_input_frame = np.zeros(self._shape(), values.dtype)
        by_input_frame[self._input_frames()] = values
        return by_input_frame

    def loaded(self, stored: np.ndarray) -> Tensor:
        """The inverse of `saved`."""
        is_by_frame = self.correction.scope is Scope.FRAME
        return torch.from_numpy(stored[self._input_frames()] if is_by_frame else stored)

    def stored_in(self, start: Reconstruction) -> np.ndarray | None:
        """An earlier result's array, at this model's size. None if this model must start afresh."""
        return start.corrections.get(self.name)

    def amend(self, result: Reconstruction) -> Reconstruction:
        """The result, with what this value means for its other entries."""
        return result

    def describe(self, result: Reconstruction) -> dict[str, Any]:
        """Entries for `refinement` in the summary."""
        return {}

    def start_from_(self, start: Reconstruction) -> None:
        stored = self.stored_in(start)
        if stored is None:
            return
        value = self.loaded(np.array(stored, float)) if stored.shape == self._shape() else None
        if value is None or not value.isfinite().all():
            raise InputError(
                f"its {self.name} is damaged: it has impossible values, or does not fit this scan.",
                "model.start_from",
            )
        self.correction.initial_value = value
        self.correction.value.copy_(value)

    def _shape(self) -> tuple[int, ...]:
        is_by_frame = self.correction.scope is Scope.FRAME
        rows = (len(self.experiment.source.input_positions_m),) if is_by_frame else ()
        return (*rows, *self.correction.shape())

    def _input_frames(self) -> np.ndarray:
        return self.experiment.source.input_indices(np.arange(self.experiment.num_frames))

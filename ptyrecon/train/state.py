"""All the tensors that the stage under way needs in order to go on exactly."""

import numpy as np
import torch
from torch import Tensor

from ptyrecon.design.stages import Stage
from ptyrecon.engines import engine_for
from ptyrecon.model.problem import Problem
from ptyrecon.model.unknown import Stateful
from ptyrecon.train.guard import Guard
from ptyrecon.train.kernel_check import kernel_for


class StageState:
    def __init__(self, stage: Stage, problem: Problem) -> None:
        problem.begin_stage(stage, kernel_for(stage, problem))
        self.problem = problem
        self.engine = engine_for(stage, problem)
        self._watched = problem.model.state_dict(prefix="model.") | self.engine.state_dict(prefix="engine.")
        self.guard = Guard(problem, self._watched)
        self.tally = self.engine.empty_tally()  # of the epoch so far

    def tensors(self) -> dict[str, Tensor]:
        """By their names in a checkpoint."""
        good = {f"good.{name}": tensor for name, tensor in self.guard.good.items()}
        guard = {"guard.deviances": self.guard.deviances, "guard.setbacks": self.guard.setbacks}
        return self._watched | good | guard | {"tally": self.tally}

    def on_territory(self) -> set[str]:
        """The names of those tensors of which a rank holds only its own pixels."""
        modules = [
            *self.problem.model.named_modules(prefix="model"),
            *self.engine.named_modules(prefix="engine"),
        ]
        names = {
            f"{path}.{name}"
            for path, module in modules
            if isinstance(module, Stateful)
            for name in module.on_territory
        }
        return (names | {f"good.{name}" for name in names}) & self.tensors().keys()

    def whole_shape(self, tensor: Tensor) -> tuple[int, ...]:
        """Of one that is on the territory."""
        canvas = self.problem.model.canvas.shape
        return canvas if tensor.ndim == 2 else (len(tensor), *canvas, 2)

    def restore_(self, saved: dict[str, np.ndarray]) -> None:
        """Use up a checkpoint's arrays. If the stage now refines other unknowns, theirs start afresh."""
        territory = self.problem.model.territory
        _, rows, columns = territory.own.inside(territory.canvas)
        images = self.on_territory()
        for name, tensor in self.tensors().items():
            array = saved.pop(name, None)
            shape = self.whole_shape(tensor) if name in images else tensor.shape
            if array is None or array.shape != shape:
                if name in ("model.object.value", "model.probe.value"):
                    raise KeyError(name)
                continue
            if name in images:
                array = array[rows, columns] if array.ndim == 2 else array[:, rows, columns]
            tensor.copy_(torch.from_numpy(np.array(array)))

"""All the tensors that the stage under way needs in order to go on exactly."""

from collections.abc import Mapping

from torch import Tensor

from ptyrecon.design.stages import Stage
from ptyrecon.engines import ENGINES
from ptyrecon.model.problem import Problem
from ptyrecon.train.guard import Guard


class StageState:
    def __init__(self, stage: Stage, problem: Problem) -> None:
        problem.begin_stage(stage)
        self.problem = problem
        self.engine = ENGINES[stage.engine](stage, problem)
        self._watched = problem.model.state_dict(prefix="model.") | self.engine.state_dict(prefix="engine.")
        self.guard = Guard(problem, self._watched)
        self.tally = self.engine.empty_tally()  # of the epoch so far

    def tensors(self) -> dict[str, Tensor]:
        """By their names in a checkpoint."""
        good = {f"good.{name}": tensor for name, tensor in self.guard.good.items()}
        guard = {"guard.deviances": self.guard.deviances, "guard.setbacks": self.guard.setbacks}
        return self._watched | good | guard | {"tally": self.tally}

    def restore_(self, saved: Mapping[str, Tensor]) -> None:
        """Take over a checkpoint's tensors. If the stage now refines other unknowns, theirs start afresh."""
        own = self.tensors()
        fitting = {name for name, tensor in saved.items() if name in own and own[name].shape == tensor.shape}
        if lacking := {"model.object.value", "model.probe.value"} - fitting:
            raise KeyError(min(lacking))
        for name in fitting:
            own[name].copy_(saved[name])

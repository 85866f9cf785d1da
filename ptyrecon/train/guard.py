"""Keeps the last good state, and returns to it with shorter steps when an epoch blows up."""

import math

import torch
from torch import Tensor, nn

from ptyrecon.engines.problem import Problem
from ptyrecon.train.evaluation import evaluate

MIN_WITNESS_FRAMES = 24
# An epoch has failed if it leaves the witness frames' deviance this many times its best, or its first, value.
MAX_OVER_BEST = 5.0
MAX_OVER_FIRST = 1.5
# A deviance per pixel that noise alone explains is never a failure.
HARMLESS_DEVIANCE = 0.05
BACK_OFF = 0.3
MAX_SETBACKS = 8


class Diverged(Exception):
    """Raised on every rank when shorter steps have not helped. The model is at its last good state."""


class Guard(nn.Module):
    """Watches one stage. It decides from all-reduced numbers only, so all ranks decide alike."""

    deviances: Tensor  # [first, best], on the host
    setbacks: Tensor

    def __init__(self, problem: Problem, watched: list[Tensor]) -> None:
        super().__init__()
        self._problem, self._watched = problem, watched
        partition = problem.partition
        self._witnesses = partition.epoch_rounds(0)[: math.ceil(MIN_WITNESS_FRAMES / partition.global_batch_size)]
        for index, tensor in enumerate(watched):
            self.register_buffer(f"good_{index}", tensor.detach().clone())
        self.register_buffer("deviances", torch.full((2,), self._deviance(), dtype=torch.float64))
        self.register_buffer("setbacks", torch.tensor(0))

    @property
    def step_scale(self) -> float:
        return BACK_OFF ** int(self.setbacks)

    def _deviance(self) -> float:
        broken = sum(tensor.isfinite().logical_not().sum() for tensor in self._watched)
        if self._problem.ranks.those_where(bool(broken)):
            return math.inf
        return evaluate(self._problem, self._witnesses).deviance_per_pixel

    def accepts_epoch(self, loss: float) -> bool:
        """Keep the present state as good, or else go back to the last one that was."""
        (first, best), deviance = self.deviances.tolist(), self._deviance()
        limit = min(MAX_OVER_FIRST * first, MAX_OVER_BEST * max(best, HARMLESS_DEVIANCE))
        is_good = math.isfinite(loss) and math.isfinite(deviance) and deviance <= limit
        for index, tensor in enumerate(self._watched):
            kept = self.get_buffer(f"good_{index}")
            (kept if is_good else tensor).copy_(tensor if is_good else kept)
        if is_good:
            self.deviances[1] = min(best, deviance)
        else:
            self.setbacks += 1
        return is_good

    def check_patience(self) -> None:
        if self.setbacks > MAX_SETBACKS:
            raise Diverged(f"the fit still blew up with steps {1 / self.step_scale * BACK_OFF:.0f} times shorter.")

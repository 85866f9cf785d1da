"""Keeps the last good state, and returns to it with shorter steps when an epoch blows up.

After each epoch the same few witness frames are modelled. Their Poisson deviance is compared with its value
at the start of the stage, with its best value, and with that of a blank guess, the mean frame.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ptyrecon.model.problem import Problem
from ptyrecon.train.evaluation import blank_deviance_per_pixel, evaluate

MIN_WITNESS_FRAMES = 24
MAX_OVER_START = 1.5
MAX_OVER_BEST = 10.0
# A model that explains the frames this much better than the blank guess has not blown up.
HARMLESS_SHARE_OF_BLANK = 0.25
BACK_OFF = 0.3
MAX_SETBACKS = 8


class Diverged(Exception):
    """Raised on every rank when shorter steps have not helped. The model is at its last good state."""


class Guard(nn.Module):
    """Watches one stage. It decides from all-reduced numbers only, so all ranks decide alike."""

    deviances: Tensor  # [at the start, best], on the host
    setbacks: Tensor

    def __init__(self, problem: Problem, watched: list[Tensor]) -> None:
        super().__init__()
        self._problem, self._watched = problem, watched
        rounds = math.ceil(MIN_WITNESS_FRAMES / problem.partition.global_batch_size)
        self._witnesses = problem.partition.epoch_rounds(0)[:rounds]
        lanes = np.arange(self._witnesses.shape[1])  # of a large batch, a few from all over the scan
        self._witnesses[:, lanes % max(1, len(lanes) // MIN_WITNESS_FRAMES) > 0] = -1
        self._blank = blank_deviance_per_pixel(problem, self._witnesses)
        for index, tensor in enumerate(watched):
            self.register_buffer(f"good_{index}", tensor.detach().clone())
        self.register_buffer("deviances", torch.full((2,), self._deviance(), dtype=torch.float64))
        self.register_buffer("setbacks", torch.tensor(0))

    @property
    def step_scale(self) -> float:
        return BACK_OFF ** int(self.setbacks)

    def _deviance(self) -> float:
        if self._problem.ranks.those_where(not all(tensor.sum().isfinite() for tensor in self._watched)):
            return math.inf
        return evaluate(self._problem, self._witnesses, may_stop=False).deviance_per_pixel

    def accepts_epoch(self, loss: float) -> bool:
        """Keep the present state as good, or else go back to the last one that was."""
        (start, best), deviance = self.deviances.tolist(), self._deviance()
        limit = min(
            MAX_OVER_START * max(start, self._blank),
            max(MAX_OVER_BEST * best, HARMLESS_SHARE_OF_BLANK * self._blank),
        )
        if math.isfinite(loss) and math.isfinite(deviance) and deviance <= limit:
            self.keep()
            self.deviances[1] = min(best, deviance)
            return True
        self.restore()
        self.setbacks += 1
        if self.setbacks > MAX_SETBACKS:
            self.setbacks.zero_()  # for a resumed run with other settings
            raise Diverged(f"the fit still blew up with steps {BACK_OFF**-MAX_SETBACKS:.0f} times shorter.")
        return False

    def keep(self) -> None:
        for index, tensor in enumerate(self._watched):
            self.get_buffer(f"good_{index}").copy_(tensor)

    def restore(self) -> None:
        """Go back to the end of the last good epoch."""
        for index, tensor in enumerate(self._watched):
            tensor.copy_(self.get_buffer(f"good_{index}"))

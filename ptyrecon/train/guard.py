"""Keeps the last good state, and returns to it with shorter steps when an epoch blows up.

After each epoch the same few witness frames are modelled. Their Poisson deviance is compared with its value
at the start of the stage, with its best value, and with that of a blank guess, the mean frame.
"""

import math
from collections import defaultdict

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils import get_total_norm

from ptyrecon.model.problem import Problem
from ptyrecon.train.evaluation import blank_deviance_per_pixel, evaluate

MIN_WITNESS_FRAMES = 24
MAX_OVER_START = 1.5
MAX_OVER_BEST = 10.0
# A model that explains the frames this much better than the blank guess has not blown up.
HARMLESS_SHARE_OF_BLANK = 0.25
BACK_OFF = 0.3
MAX_SETBACKS = 8
MAX_BATCHED_NUMBERS = 2**30


class Diverged(Exception):
    """Raised on every rank when shorter steps have not helped. The model is at its last good state."""


def _witnesses(problem: Problem) -> np.ndarray:
    """A (rounds, lanes) table of frames; of a large batch, a few from all over the scan."""
    partition = problem.partition
    rounds = partition.epoch_rounds(0)[: math.ceil(MIN_WITNESS_FRAMES / partition.global_batch_size)]
    lanes = np.arange(rounds.shape[1])
    rounds[:, lanes % max(1, len(lanes) // MIN_WITNESS_FRAMES) > 0] = -1
    return rounds


def _is_batched(tensor: Tensor) -> bool:
    """A GPU takes a list of tensors in one launch. Before torch 2.8 a very large one in it is a fault."""
    return not tensor.is_cpu and tensor.is_floating_point() and 0 < tensor.numel() < MAX_BATCHED_NUMBERS


class Guard:
    """Watches one stage. It decides from all-reduced numbers only, so all ranks decide alike."""

    def __init__(self, problem: Problem, watched: dict[str, Tensor]) -> None:
        self._problem = problem
        self._watched = watched
        self._single = [
            name for name, tensor in watched.items() if tensor.numel() and not _is_batched(tensor)
        ]
        by_dtype = defaultdict(list)
        for name, tensor in watched.items():
            if _is_batched(tensor):
                by_dtype[tensor.dtype].append(name)
        self._batched = list(by_dtype.values())
        self._witnesses = _witnesses(problem)
        self._blank = blank_deviance_per_pixel(problem, self._witnesses)
        self.good = {name: tensor.clone() for name, tensor in watched.items()}
        self.deviances = torch.full((2,), self._deviance(), dtype=torch.float64)  # at the start, and the best
        self.setbacks = torch.tensor(0)

    @property
    def step_scale(self) -> float:
        return BACK_OFF ** int(self.setbacks)

    def _is_finite(self) -> bool:
        sums = [self._watched[name].sum() for name in self._single]
        sums += [get_total_norm([self._watched[name] for name in names], 1) for names in self._batched]
        return all(map(math.isfinite, sums))

    def _deviance(self) -> float:
        if self._problem.ranks.those_where(not self._is_finite()):
            return math.inf
        return evaluate(self._problem, self._witnesses, may_stop=False).deviance_per_pixel

    def accepts_epoch(self, loss: float) -> bool:
        """Keep the present state as good, or else go back to the last one that was."""
        start, best = self.deviances.tolist()
        deviance = self._deviance()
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

    def start_over(self) -> None:
        """Judge the coming epochs against the present state alone."""
        self.deviances.fill_(self._deviance())

    def keep(self) -> None:
        for name in self._single:
            self.good[name].copy_(self._watched[name])
        for names in self._batched:
            torch._foreach_copy_([self.good[name] for name in names], [self._watched[name] for name in names])

    def restore(self) -> None:
        """Go back to the end of the last good epoch."""
        for name, tensor in self._watched.items():
            tensor.copy_(self.good[name])

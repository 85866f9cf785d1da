"""A convolutional network generates the object, and is trained through the kernel together with the probe.

The object is a fixed guide plus what the network makes of that guide. docs/neural.md explains why.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ptyrecon.data.randomness import Stream, generator
from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Epoch
from ptyrecon.engines.gradient import GradientEngine
from ptyrecon.engines.stochastic import StochasticEngine
from ptyrecon.model.guide import Guide
from ptyrecon.model.light import floored, mean_illumination
from ptyrecon.model.model import EXTRAS
from ptyrecon.model.network import UNet
from ptyrecon.model.objects import PotentialObject
from ptyrecon.model.problem import Problem

STEPS_PER_EPOCH = 15
MAX_GUIDE_EPOCHS = 8
LEARNING_RATE = 0.005
ADAM_MEMORY = (0.8, 0.99)
RAMP_STEPS = 10
NO_LOSS_YET = 1e300  # finite, for the guard
# The result comes from a running mean of the weights over about this many steps.
AVERAGED_STEPS = 10
# The network's output is in units of this many times the guide's noise.
OUTPUT_GAIN = 3.0
# Of the gradient engine's step. The probe starts close, and a full step can ring up with the network's.
PROBE_SHARE = 0.25


class NeuralEngine(StochasticEngine):
    weights: Tensor  # flat
    mean_weights: Tensor
    moments: Tensor  # (2, weights): Adam's running mean gradient and mean square
    steps_done: Tensor  # on the host, like the next two
    best_val_loss: Tensor
    is_showing_best: Tensor

    def __init__(self, stage: Stage, problem: Problem) -> None:
        model, split = problem.model, problem.model.object.split
        inputs = 2 if model.slices == 1 else 4
        network = UNet(inputs, stage.network.width, stage.network.depth)
        weights = network.first_weights(generator(problem.partition.seed, Stream.NETWORK)).to(split)
        merged = math.ceil(problem.partition.steps_per_epoch / STEPS_PER_EPOCH)
        super().__init__(stage, problem, {"weights": weights.shape}, merged)
        self._network, self._by_object = network, torch.zeros_like(split)
        self._unknowns = model.unknowns(("object", "probe", *EXTRAS))
        self.guide, self._rate = Guide(split), 0.0
        guide_stage = stage.model_copy(
            update={"epochs": min(MAX_GUIDE_EPOCHS, stage.epochs // 2), "decay_epochs": None}
        )
        self.guide_maker = GradientEngine(guide_stage, problem)
        buffers = {
            "weights": weights,
            "mean_weights": weights.clone(),
            "moments": weights.new_zeros(2, len(weights)),
        }
        buffers |= {"steps_done": torch.tensor(0), "is_showing_best": torch.tensor(False)}
        buffers["best_val_loss"] = torch.tensor(NO_LOSS_YET, dtype=torch.float64)
        for name, tensor in (
            buffers | {f"other_{name}": x.clone() for name, x in self._unknowns.items()}
        ).items():
            self.register_buffer(name, tensor)

    def _is_making_guide(self, epoch: Epoch) -> bool:
        """With no earlier result to guide the network, the first epochs make one, pixel by pixel."""
        is_first = self.problem.model.began_empty and epoch.in_run == epoch.in_stage
        return is_first and int(self.steps_done) == 0 and epoch.in_stage < self.guide_maker.stage.epochs

    def schedule(self, epoch: Epoch) -> Sequence[Tensor]:
        return self.guide_maker.schedule(epoch) if self._is_making_guide(epoch) else super().schedule(epoch)

    def begin_epoch(self, epoch: Epoch) -> None:
        if self.is_showing_best:  # a finished run is being extended
            self._swap_best()
        if self._is_making_guide(epoch):
            self.guide_maker.begin_epoch(epoch)
            return
        if self.steps_done == 0:
            self._take_guide()
        super().begin_epoch(epoch)
        self.step_sizes.probe.mul_(PROBE_SHARE)

    def _take_guide(self) -> None:
        problem, specimen = self.problem, self.problem.model.object
        light = mean_illumination(problem) * len(problem.training_frames)
        dose = light.square().sum() / light.sum()
        value = specimen.value
        if not isinstance(specimen, PotentialObject):  # without its offset, the parts are amplitude and phase
            value = value * torch.exp(-1j * (value * light).sum((1, 2), keepdim=True).angle())
        noise, random = (
            (dose / problem.scan.count_size).rsqrt(),
            generator(problem.partition.seed, Stream.DITHER),
        )
        self.guide.take(torch.view_as_real(value), (light / dose).clamp(max=1), noise, random)

    def _generate(self, weights: Tensor, detail: Tensor) -> Tensor:
        """The (slices, y, x, 2) object, which also becomes the model's."""
        correction = OUTPUT_GAIN * self.guide.scales[1] * self._network(weights, self.guide.features(detail))
        made = (self.guide.level + detail + correction).movedim(1, -1)
        if isinstance(self.problem.model.object, PotentialObject):
            made = torch.stack([made[..., 0], made[..., 1].clamp(min=0)], -1)
        self.problem.model.object.split.copy_(made.detach())
        return made

    def step(self, rows: Tensor, epoch: Epoch) -> Tensor:
        if self._is_making_guide(epoch):
            return self.guide_maker.step(rows, epoch)
        problem, sums, weights = self.problem, self.sums, self.weights.detach().requires_grad_()
        random = generator(problem.partition.seed, Stream.DITHER, 1 + int(self.steps_done))
        made = self._generate(weights, self.guide.dithered(random))
        self.measure(problem.batch(rows), self.noise_name(), self.frame_shares(epoch), self._by_object)
        if self.penalty and problem.ranks.is_first:  # once, as it is summed over the ranks
            light = self.merged * floored(self.step_sizes.usual_light)
            self.penalty.add_gradient_(problem.model.object.split, light, self._by_object)
        # The network's backward pass is linear, so each rank takes its own frames' gradient through it.
        sums["weights"].copy_(torch.autograd.grad(made, weights, self._by_object)[0])
        problem.ranks.exchange(sums)
        self._adam(sums["weights"] / problem.scan.counts_per_frame, epoch)
        self.step_probe_and_background(self.share("background", epoch))
        return sums["tally"]

    def _adam(self, gradient: Tensor, epoch: Epoch) -> None:
        steps = int(self.steps_done.add_(1))
        mean, square = (
            moment.lerp_(value, 1 - memory) / (1 - memory**steps)
            for moment, value, memory in zip(
                self.moments, (gradient, gradient.square()), ADAM_MEMORY, strict=True
            )
        )
        rate = LEARNING_RATE * self.stage.lr.object * epoch.step_scale * self.set_pace(epoch)
        self._rate = rate
        spread = (square + 1e-6 * square.mean() + 1e-30).sqrt()
        self.weights.addcdiv_(mean, spread, value=-rate * min(1, steps / RAMP_STEPS))
        self.mean_weights.lerp_(self.weights, max(1 / steps, 1 / AVERAGED_STEPS))

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        if self._is_making_guide(epoch):
            return self.guide_maker.finish_epoch(epoch)
        self._generate(self.mean_weights, self.guide.detail)
        return super().finish_epoch(epoch)

    def drop_momentum(self) -> None:
        super().drop_momentum()
        self.guide_maker.drop_momentum()

    def note_val_loss(self, val_loss: float) -> None:
        if self.steps_done > 0 and val_loss < self.best_val_loss:
            self.best_val_loss.fill_(val_loss)
            for name, unknown in self._unknowns.items():
                self.get_buffer(f"other_{name}").copy_(unknown)

    def finish_stage(self) -> None:
        if self.best_val_loss < NO_LOSS_YET and not self.is_showing_best:
            self._swap_best()

    def _swap_best(self) -> None:
        """Exchange the model with the `other` state: the best one, or while that is shown, the latest."""
        for name, unknown in self._unknowns.items():
            other, shown = self.get_buffer(f"other_{name}"), unknown.clone()
            unknown.copy_(other)
            other.copy_(shown)
        self.is_showing_best.logical_not_()

    def step_report(self) -> dict[str, float]:
        if self.steps_done == 0:
            return self.guide_maker.step_report()
        return super().step_report() | {"network": self._rate}

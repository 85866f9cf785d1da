"""A convolutional network generates the object, and is trained through the kernel together with the probe.

The object is a fixed guide plus what the network makes of that guide. A network that started from random
input would spend most of its time redrawing what pixels find in two epochs.
"""

import math
from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor
from torch.optim.adam import adam

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Epoch
from ptyrecon.engines.gradient import GradientEngine
from ptyrecon.engines.neural.guide import Guide
from ptyrecon.engines.neural.network import FlatNetwork
from ptyrecon.engines.stochastic import StochasticEngine
from ptyrecon.model.light import floored, mean_illumination
from ptyrecon.model.problem import Problem
from ptyrecon.physics.noise import NOISE_MODELS
from ptyrecon.physics.randomness import Stream, generator

# The network costs the same for any batch, so a few large steps are cheaper than many small ones.
STEPS_PER_EPOCH = 15
MAX_GUIDE_EPOCHS = 8
LEARNING_RATE = 0.005
ADAM_BETAS = (0.8, 0.99)
ADAM_EPSILON = 1e-12  # the gradients are per count, and so far below 1
RAMP_STEPS = 10
NO_LOSS_YET = 1e300  # finite, for the guard
# The result comes from a running mean of the weights over about this many steps, which removes their noise.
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
        model = problem.model
        network = FlatNetwork(Guide.channels(model.slices), stage.network.width, stage.network.depth)
        weights = network.initial_weights(generator(problem.partition.seed, Stream.NETWORK))
        weights = problem.experiment.on_device(weights)
        merged = math.ceil(problem.partition.steps_per_epoch / STEPS_PER_EPOCH)
        super().__init__(stage, problem, {"weights": weights.shape}, merged)
        self._network = network
        self._by_object = torch.zeros_like(model.object.value)
        self._gradients = self.gradients_into(torch.view_as_complex(self._by_object))
        self._rate = 0.0
        self.guide = Guide(model.object.value)
        earlier = takewhile(lambda each: each != stage, problem.experiment.design.train_conf.stages)
        refined = {name for each in earlier for name in each.refined}
        self._refines_more = bool(refined and set(stage.refined) - refined)
        guide_epochs = stage.epochs // 2 if self._refines_more else min(MAX_GUIDE_EPOCHS, stage.epochs // 2)
        guide_stage = stage.model_copy(update={"epochs": guide_epochs, "decay_epochs": None})
        self.guide_maker = GradientEngine(guide_stage, problem, updates_every_step=True)

        self.register_buffer("weights", weights)
        self.register_buffer("mean_weights", weights.clone())
        self.register_buffer("moments", weights.new_zeros(2, len(weights)))
        self.register_buffer("steps_done", torch.tensor(0))
        self.register_buffer("is_showing_best", torch.tensor(False))
        self.register_buffer("best_val_loss", torch.tensor(NO_LOSS_YET, dtype=torch.float64))
        # The best state so far; or while the model shows that, the latest.
        for name, unknown in model.unknowns().items():
            self.register_buffer(f"other_{name}", unknown.value.clone())

    def _is_making_guide(self, epoch: Epoch) -> bool:
        """With no earlier result to guide the network, the first epochs make one, pixel by pixel.

        So they do for a newly refined unknown, which a guide that was made without it would hold in place.
        """
        is_first = self.problem.model.began_empty and epoch.in_run == epoch.in_stage
        is_needed = is_first or self._refines_more
        return is_needed and int(self.steps_done) == 0 and epoch.in_stage < self.guide_maker.stage.epochs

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

    def begin_steps(self) -> None:
        if self.steps_done == 0:
            self.guide_maker.begin_steps()

    def _take_guide(self) -> None:
        problem = self.problem
        light = mean_illumination(problem.model) * len(problem.partition.training)
        dose = light.square().sum() / light.sum()
        self.guide.take(
            problem.model.object.as_amplitude_and_phase(light),
            lit=(light / dose).clamp(max=1),
            noise=(dose / problem.scan.count_size).rsqrt(),
            random=generator(problem.partition.seed, Stream.DITHER),
        )

    def _generate(self, weights: Tensor, detail: Tensor) -> Tensor:
        """The (slices, y, x, 2) object, which also becomes the model's."""
        specimen = self.problem.model.object
        added = OUTPUT_GAIN * self.guide.noise * self._network(weights, self.guide.features(detail))
        made = specimen.projected((self.guide.level + detail + added).movedim(1, -1))
        specimen.value.copy_(made.detach())
        return made

    def compute_gradients(self, rows: Tensor, epoch: Epoch) -> FlatBuffer:
        if self._is_making_guide(epoch):
            return self.guide_maker.compute_gradients(rows, epoch)
        problem = self.problem
        weights = self.weights.detach().requires_grad_()
        random = generator(problem.partition.seed, Stream.DITHER, 1 + int(self.steps_done))
        made = self._generate(weights, self.guide.dithered(random))
        self.set_shares(epoch)
        batch = problem.batch(rows)
        figures = problem.fit_counts([batch], NOISE_MODELS[self.noise_name()], self._gradients)
        self.note_batch(batch.rows, figures)
        if self.penalty and problem.ranks.is_first:  # once, as it is summed over the ranks
            light = self.merged * floored(self.step_sizes.usual_light, problem.model.territory)
            self.penalty.add_gradient_(
                problem.model.object.value, light, self._by_object, problem.model.territory
            )
        # The network's backward pass is linear, so each rank takes its own frames' gradient through it.
        (by_weights,) = torch.autograd.grad(made, weights, self._by_object)
        self.sums["weights"].copy_(by_weights)
        return self.sums

    def update(self, epoch: Epoch) -> None:
        if self._is_making_guide(epoch):
            self.guide_maker.update(epoch)
            return
        steps = int(self.steps_done.add_(1))
        self._rate = LEARNING_RATE * self.stage.lr.object * epoch.step_scale * self.set_pace(epoch)
        # In its functional form, so that its state is in buffers, for the guard and the checkpoint.
        adam(
            params=[self.weights],
            grads=[self.sums["weights"] / self.problem.scan.counts_per_frame],
            exp_avgs=[self.moments[0]],
            exp_avg_sqs=[self.moments[1]],
            max_exp_avg_sqs=[],
            state_steps=[torch.tensor(steps - 1.0)],
            amsgrad=False,
            beta1=ADAM_BETAS[0],
            beta2=ADAM_BETAS[1],
            lr=self._rate * min(1, steps / RAMP_STEPS),
            weight_decay=0,
            eps=ADAM_EPSILON,
            maximize=False,
        )
        self.mean_weights.lerp_(self.weights, max(1 / steps, 1 / AVERAGED_STEPS))
        self.update_shared()

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        if self._is_making_guide(epoch):
            return self.guide_maker.finish_epoch(epoch)
        self._generate(self.mean_weights, self.guide.detail)
        specimen = self.problem.model.object.value
        generated = specimen.clone()
        tally = super().finish_epoch(epoch)
        self.move_jointly(epoch)
        self.guide.detail += (specimen - generated).movedim(-1, 1)
        return tally

    def before_saving(self) -> None:
        super().before_saving()
        self.guide_maker.before_saving()

    def drop_momentum(self) -> None:
        super().drop_momentum()
        self.guide_maker.drop_momentum()

    def note_val_loss(self, val_loss: float) -> None:
        if self.steps_done > 0 and val_loss < self.best_val_loss:
            self.best_val_loss.fill_(val_loss)
            for name, unknown in self.problem.model.unknowns().items():
                self.get_buffer(f"other_{name}").copy_(unknown.value)

    def finish_stage(self) -> None:
        if self.best_val_loss < NO_LOSS_YET and not self.is_showing_best:
            self._swap_best()

    def _swap_best(self) -> None:
        for name, unknown in self.problem.model.unknowns().items():
            other = self.get_buffer(f"other_{name}")
            shown = unknown.value.clone()
            unknown.value.copy_(other)
            other.copy_(shown)
        self.is_showing_best.logical_not_()

    def step_report(self) -> dict[str, float]:
        if self.steps_done == 0:
            return self.guide_maker.step_report()
        return super().step_report() | {"network": self._rate}

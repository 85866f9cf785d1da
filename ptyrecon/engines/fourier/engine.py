"""Gradient steps on a specimen's spectrum.

A spectrum is a sharp peak on a faint field, and frames differ in brightness by decades. So nothing here is
scaled by a typical frame: each unknown's step is its gradient over its own curvature. There is no momentum,
since a batch's pupils hardly overlap and a plain step already fits its frames.
"""

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Epoch
from ptyrecon.engines.batched import BatchedEngine
from ptyrecon.engines.fourier.pupil_step import step_pupil_
from ptyrecon.engines.object_sums import shapes_to_reduce
from ptyrecon.engines.preconditioners.step_sizes import decay
from ptyrecon.engines.priors.slow_phase import flatten_slow_phase_
from ptyrecon.model.light import ILLUMINATION_FLOOR
from ptyrecon.model.microscopy import brightness_of, image_weights
from ptyrecon.model.problem import Problem
from ptyrecon.physics.comparisons import FitCounts
from ptyrecon.physics.noise import NOISE_MODELS
from ptyrecon.physics.patches import patches_for

# The first step would fit a frame at once. But frames disagree, and such steps would only follow each in
# turn, so they shrink from the start (Zuo et al., Opt. Express 24, 20724, 2016).
HALF_STEP_EPOCHS = 1.5
LEAST_STEP = 0.3  # until the stage's last epochs


class FourierEngine(BatchedEngine):
    usual_light: Tensor  # (y, x) on the canvas: what a batch deposits on average
    pupil_gradient: Tensor  # like the probe's real-split unknown, summed over the epoch so far

    def __init__(self, stage: Stage, problem: Problem) -> None:
        super().__init__(stage, problem, shapes_to_reduce(problem))
        model = problem.model
        self.register_buffer("usual_light", problem.experiment.zeros(*model.canvas.shape))
        self.register_buffer("pupil_gradient", torch.zeros_like(model.probe.value))
        self._gradients = self.gradients_into(torch.view_as_complex(self.sums["object"]))
        self._step = 0.0
        self._weights = torch.from_numpy(image_weights(problem.experiment.source))
        self._for_object, self._for_pupil = problem.experiment.on_device(self._weights).T

    def _add_light_(self, light: Tensor, frames: Tensor) -> None:
        model = self.problem.model
        corners, _ = model.located(frames)
        lit = (brightness_of(model, frames) * self._for_object[frames])[:, None, None] * self._intensity
        patches_for(corners, model.canvas.window, light).scatter(lit, light)

    def begin_epoch(self, epoch: Epoch) -> None:
        partition = self.problem.partition
        self.begin_steps()
        self.usual_light.zero_()
        for frames in self.problem.experiment.training_frames.split(partition.global_batch_size):
            self._add_light_(self.usual_light, frames)
        self.usual_light *= min(1, partition.global_batch_size / len(partition.training))
        self.pupil_gradient.zero_()
        self.corrections.measure_curvature()

    def begin_steps(self) -> None:
        self._intensity = self.problem.model.probe.intensity()  # (y, x)
        self._floor = ILLUMINATION_FLOOR * self._intensity.max()

    def _run_kernel(self, rows: Tensor) -> Tensor:
        problem = self.problem
        comparison = FitCounts(NOISE_MODELS[self.noise_name()])
        batches = [problem.batch(rows)]
        return problem.kernel.run(problem.model.shared_values(), batches, comparison, self._gradients)

    def _fit_rows(self, rows: Tensor, frames: Tensor) -> Tensor:
        """The kernel knows no weights, so it takes the frames of each pair of weights apart."""
        weights = self._weights[frames.cpu()]
        if (weights == 1).all():
            return self._run_kernel(rows)
        summed = self._gradients.summed
        totals = {name: torch.zeros_like(gradient) for name, gradient in summed.items()}
        figures = []
        for pair in weights.unique(dim=0):
            figures.append(self._run_kernel(rows[(weights == pair).all(1).to(rows.device)]))
            by_name = dict(zip(("object", "probe"), pair.tolist(), strict=True))
            for name, gradient in summed.items():
                totals[name].add_(gradient, alpha=by_name.get(name, 1))
        for name, gradient in summed.items():
            gradient.copy_(totals[name])
        return torch.stack(figures).sum(0)

    def compute_gradients(self, rows: Tensor, epoch: Epoch) -> FlatBuffer:
        self.set_shares(epoch)
        frames = self.problem.experiment.own_frames[rows]
        figures = self._fit_rows(rows, frames)
        self.sums["light"].zero_()
        if len(rows):
            self._add_light_(self.sums["light"], frames)
        self.note_batch(rows, figures)
        return self.sums

    def update(self, epoch: Epoch) -> None:
        self.pupil_gradient += self.sums["probe"]
        self.update_shared()
        if "object" not in self.stage.refine:
            return
        pace = decay(self.stage, epoch.in_stage + epoch.share_done)
        pace *= max(LEAST_STEP, 1 / (1 + (epoch.in_run + epoch.share_done) / HALF_STEP_EPOCHS))
        self._step = pace * epoch.step_scale * self.stage.lr.object
        # As for any object, the batch's own light fades with the steps, so that the fit ends at the optimum.
        light = torch.maximum(self.sums["light"].mul_(pace), self.usual_light).add_(self._floor)
        by_object = torch.view_as_complex(self.sums["object"])
        weights = light.reciprocal_().mul_(self._step / 2)  # the curvature of |z|² is 2
        self.problem.model.object.as_complex.sub_(by_object.mul_(weights))

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        model = self.problem.model
        self.set_shares(epoch)
        self.corrections.fit_held_out(NOISE_MODELS[self.noise_name()])
        self.corrections.recenter_(epoch)
        pace = decay(self.stage, epoch.in_stage + 0.5)
        has_object = epoch.in_run > 0 or not model.began_blind
        if "probe" in self.stage.refine and has_object:
            share = pace * epoch.step_scale * self.stage.lr.probe
            step_pupil_(model, self._for_pupil, self.pupil_gradient, share)
        if "object" in self.stage.refine:
            flatten_slow_phase_(model, pace)
        return self.empty_tally()

    def step_report(self) -> dict[str, float]:
        return {"object": self._step}

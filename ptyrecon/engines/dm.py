"""The difference map (Thibault et al., Science 321, 379, 2008; Ultramicroscopy 109, 338, 2009).

Each frame's exit waves are kept as they arrive at the detector. The overlap projection is then a
least-squares fit of the model to those waves, which the kernel's adjoint gives.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Engine, Epoch
from ptyrecon.model.light import floored, mean_illumination, mean_window, penalty_of
from ptyrecon.model.problem import Problem
from ptyrecon.model.regularizers import TV_KNEE
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.optics import power
from ptyrecon.physics.projection import Reflection

# A frame may keep this share of the amplitude error that its shot noise would cause.
RELAXATION = 0.5
INERTIA = 0.01
PENALTY_STEPS = 30


class DifferenceMap(Engine):
    extra_errors = ("fourier_error", "photon_error", "exit_error")

    object_gradient: Tensor  # like the object's real-split unknown, of the iteration so far
    waves_step_scale: Tensor  # on the host: the step scale under which the waves were made, or 0

    def __init__(self, stage: Stage, problem: Problem) -> None:
        super().__init__(stage, problem)
        model, scan = problem.model, problem.scan
        self._rounds = problem.partition.epoch_rounds(1)
        self._penalty = penalty_of(stage, problem)
        # (rows, modes, y, x)
        self._waves = model.probe.value.new_zeros(len(problem.own_frames), *model.probe.value.shape)
        self._allowed_error = (
            RELAXATION * scan.shot_noise_misfit * scan.counts_per_frame if scan.is_counts else 0.0
        )
        self.register_buffer("object_gradient", torch.zeros_like(model.object.split))
        self.register_buffer("waves_step_scale", torch.zeros((), dtype=torch.float64))
        self._sums = problem.ranks.buffer({"object": model.object.split.shape, "tally": (7,)}, problem.dtype)
        self._probe_sums = problem.ranks.buffer({"probe": model.probe.split.shape}, problem.dtype)

    def frame_state(self) -> dict[str, Tensor]:
        return {"exit_waves": torch.view_as_real(self._waves)}

    def schedule(self, epoch: Epoch) -> Sequence[Tensor]:
        """A few steps, which change only their frames' waves, so that a stop need not wait for all."""
        return self.problem.own_rows(self._rounds, self.problem.rounds_per_poll)

    def begin_epoch(self, epoch: Epoch) -> None:
        self.object_gradient.zero_()

    def step(self, rows: Tensor, epoch: Epoch) -> Tensor:
        problem, model, sums = self.problem, self.problem.model, self._sums
        # After a blow-up the waves are spoilt too, so they start again from the model.
        is_fresh = float(self.waves_step_scale) != epoch.step_scale
        how = Reflection(self._waves, is_fresh, self._allowed_error)
        batches = [problem.batch(rows)]
        deviance, misfit, counts, fourier_error, exit_error = problem.kernel.reflect_waves(
            model.object.transmission(),
            model.probe.value,
            batches,
            how,
            torch.view_as_complex(sums["object"]),
        )
        frames = counts.new_full((), len(rows))
        sums["tally"].copy_(
            torch.stack([misfit, misfit, counts, frames, fourier_error, deviance, exit_error])
        )
        problem.ranks.exchange(sums)
        self.object_gradient += sums["object"]
        return sums["tally"]

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        """The overlap projection: the object for the present probe, then the probe for that object."""
        model = self.problem.model
        transmission = model.object.transmission()
        if "object" in self.stage.refine:
            transmission = self._fitted_object(transmission, epoch.step_scale * self.stage.lr.object)
        # An empty object says nothing of the probe.
        if "probe" in self.stage.refine and (epoch.in_run > 0 or not model.began_empty):
            model.probe.value.sub_(
                self._probe_step(transmission), alpha=epoch.step_scale * self.stage.lr.probe
            )
        if "object" in self.stage.refine:
            model.object.move_to_(transmission)
        self.waves_step_scale.fill_(epoch.step_scale)
        return self.empty_tally()

    def _fitted_object(self, transmission: Tensor, share: float) -> Tensor:
        light = self.problem.partition.frames_per_epoch * mean_illumination(self.problem)
        held = 2 * (light + INERTIA * light.max())[..., None]
        fitted = torch.view_as_real(transmission) - share * self.object_gradient / held
        if not (penalty := self._penalty):
            return torch.view_as_complex(fitted)
        smoothed, light = fitted.clone(), floored(light)
        stiffness = held + light[..., None] * (penalty.stiffness + 8 * penalty.tv / TV_KNEE)
        for _ in range(PENALTY_STEPS):
            gradient = (smoothed - fitted) * held
            penalty.add_gradient_(smoothed, light, gradient)
            smoothed -= gradient / stiffness
        return torch.view_as_complex(smoothed)

    def _probe_step(self, transmission: Tensor) -> Tensor:
        problem, gradient = self.problem, torch.view_as_complex(self._probe_sums["probe"])
        out, batches = Gradients(probe_spectrum=gradient), problem.batches(self._rounds)
        problem.kernel.fit_waves(transmission, problem.model.probe.value, batches, self._waves, out)
        problem.ranks.exchange(self._probe_sums)
        passed = problem.partition.frames_per_epoch * mean_window(problem, power(transmission[0]))
        return torch.fft.fft2(torch.fft.ifft2(gradient) / (2 * (passed + INERTIA * passed.max())))

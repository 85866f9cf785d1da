"""The difference map (Thibault et al., Science 321, 379, 2008; Ultramicroscopy 109, 338, 2009).

Each frame's exit waves are kept as they arrive at the detector. The overlap projection is then a
least-squares fit of the model to those waves, which the kernel's adjoint gives.

No object explains noisy frames exactly, so the plain map wanders for ever. Here the waves relax towards the
model (compare Luke, Inverse Problems 21, 37, 2005), in the end wholly, which is error reduction.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import Engine, Epoch
from ptyrecon.engines.grouping import steps_per_update
from ptyrecon.engines.object_sums import ObjectSums, shapes_to_reduce
from ptyrecon.engines.preconditioners.coarse_phase import CoarsePhase
from ptyrecon.engines.preconditioners.step_sizes import decay
from ptyrecon.engines.priors.regularizers import penalty_of
from ptyrecon.model.light import floored, mean_illumination, mean_window
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.comparisons import Figures, FitWaves, ReflectWaves
from ptyrecon.physics.optics import power

# A frame may keep this share of the amplitude error that its shot noise would cause.
RELAXATION = 0.25
# Of the waves' distance from the model, in each iteration. It shrinks as other engines' steps do.
KEPT_SHARE = 0.7
# This share of the brightest light holds dim pixels at their old values.
INERTIA = 0.01
PENALTY_STEPS = 30


class DifferenceMap(Engine):
    extra_errors = ("fourier_error", "photon_error", "exit_error")

    object_gradient: Tensor  # like the object's real-split unknown, of the iteration so far
    waves_step_scale: Tensor  # on the host: the step scale under which the waves were made, or 0

    on_territory = ("object_gradient",)

    def __init__(self, stage: Stage, problem: Problem) -> None:
        super().__init__(stage, problem)
        model = problem.model
        scan = problem.scan
        self._rounds = problem.partition.epoch_rounds(1)
        self._penalty = penalty_of(stage, problem.experiment)
        self.coarse_phase = CoarsePhase(problem)
        spectrum = model.probe.as_complex
        self._waves = spectrum.new_zeros(len(scan.frames), *spectrum.shape)  # (rows, modes, y, x)
        shot_noise_error = scan.shot_noise_misfit * scan.counts_per_frame if scan.is_counts else 0.0
        self._allowed_error = RELAXATION * shot_noise_error
        self.register_buffer("object_gradient", torch.zeros_like(model.object.value))
        self.register_buffer("waves_step_scale", torch.zeros((), dtype=torch.float64))
        shapes = {"tally": (len(self.tally_names),), **shapes_to_reduce(problem)}
        self._sums = problem.ranks.buffer(shapes, problem.dtype)
        self._object_sums = ObjectSums(problem, self._sums)
        # Only the sum of all steps is used, so they may be grouped in any way.
        rounds = steps_per_update(model.canvas, problem.experiment.source.positions_m, problem.partition)
        self.steps_per_update = math.ceil(rounds / problem.rounds_per_poll)
        self._probe_sums = problem.ranks.buffer({"probe": model.probe.value.shape}, problem.dtype)

    def frame_state(self) -> dict[str, Tensor]:
        return {"exit_waves": torch.view_as_real(self._waves)}

    def schedule(self, epoch: Epoch) -> Sequence[Tensor]:
        """A few steps, which change only their frames' waves, so that a stop need not wait for all."""
        return self.problem.own_rows(self._rounds, self.problem.rounds_per_poll)

    def begin_epoch(self, epoch: Epoch) -> None:
        self.object_gradient.zero_()
        self.coarse_phase.measure(self._penalty, epoch.in_stage)

    def begin_steps(self) -> None:
        self._object_sums.begin_steps()
        self.coarse_phase.prepare()

    def compute_gradients(self, rows: Tensor, epoch: Epoch) -> FlatBuffer:
        problem = self.problem
        # After a blow-up the waves are spoilt too, so they start again from the model.
        is_fresh = float(self.waves_step_scale) != epoch.step_scale
        kept_share = 0.0 if is_fresh else KEPT_SHARE * decay(self.stage, epoch.in_stage)
        reflection = ReflectWaves(self._waves, kept_share, self._allowed_error)
        gradients = Gradients({"object": self._object_sums.by_object}, running=frozenset({"object"}))
        shared = problem.model.shared_values_with(self._object_sums.view.for_kernel())
        figures = Figures(*problem.kernel.run(shared, [problem.batch(rows)], reflection, gradients))
        tally = self.tally_of(
            loss=figures.amplitude_error,
            amplitude_error=figures.amplitude_error,
            counts=figures.counts,
            frames=figures.frames,
            fourier_error=figures.fourier_error,
            photon_error=figures.loss,
            exit_error=figures.exit_error,
        )
        self._sums["tally"].copy_(tally)
        if epoch.updates_object:
            self._object_sums.complete_()
        return self._object_sums.to_reduce(epoch.updates_object)

    def update(self, epoch: Epoch) -> None:
        if epoch.updates_object:
            self._object_sums.deposit_()
            self.object_gradient += self._object_sums.own()[0]
            self._object_sums.clear_own_()

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        """The overlap projection: the object for the present probe, then the probe for that object."""
        model = self.problem.model
        transmission = model.object.transmission()
        if "object" in self.stage.refine:
            transmission = self._fitted_object(transmission, epoch.step_scale * self.stage.lr.object)
        is_object_empty = model.began_blind and epoch.in_run == 0  # then it says nothing of the probe
        if "probe" in self.stage.refine and not is_object_empty:
            step = self._probe_step(transmission)
            model.probe.as_complex.sub_(step, alpha=epoch.step_scale * self.stage.lr.probe)
        if "object" in self.stage.refine:
            model.object.move_to_(transmission)
        self.waves_step_scale.fill_(epoch.step_scale)
        return self.empty_tally()

    def _fitted_object(self, transmission: Tensor, share: float) -> Tensor:
        territory = self.problem.model.territory
        light = self.problem.partition.frames_per_epoch * mean_illumination(self.problem.model)
        curvature = 2 * (light + INERTIA * territory.largest(light.max()))[..., None]
        weights = share / curvature[..., 0]
        gradient = torch.view_as_complex(self.object_gradient)
        by_phase = (transmission.conj() * gradient).imag[0]
        coarse_rad = self.coarse_phase.further_step_rad(by_phase, power(transmission[0]), weights)
        fitted = torch.view_as_real(transmission * (1 - 1j * coarse_rad) - weights * gradient)
        if not self._penalty:
            return torch.view_as_complex(fitted)
        smoothed = fitted.clone()
        light = floored(light, territory)
        stiffness = curvature + light[..., None] * self._penalty.max_stiffness
        for _ in range(PENALTY_STEPS):
            pull = (smoothed - fitted) * curvature
            self._penalty.add_gradient_(smoothed, light, pull, territory)
            smoothed -= pull / stiffness
        return torch.view_as_complex(smoothed)

    def _probe_step(self, transmission: Tensor) -> Tensor:
        problem = self.problem
        gradient = torch.view_as_complex(self._probe_sums["probe"])
        shared = problem.model.shared_values_with(self._object_sums.view.for_kernel(transmission))
        batches = problem.batches(self._rounds)
        problem.kernel.run(shared, batches, FitWaves(self._waves), Gradients({"probe": gradient}))
        problem.ranks.all_reduce(self._probe_sums)
        passed = problem.partition.frames_per_epoch * mean_window(problem.model, power(transmission[0]))
        return torch.fft.fft2(torch.fft.ifft2(gradient) / (2 * (passed + INERTIA * passed.max())))

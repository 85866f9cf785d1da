"""Maximum likelihood by nonlinear conjugate gradients (Thibault and Guizar-Sicairos, NJP 14, 063004, 2012).

All refined unknowns form one real vector, and every rank holds all of it.
"""

import math

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.cluster.signals import Stopped
from ptyrecon.design.stages import Stage
from ptyrecon.engines import line_search
from ptyrecon.engines.base import Engine, Epoch
from ptyrecon.engines.frame_steps import FrameSteps
from ptyrecon.engines.preconditioners.coarse_phase import CoarsePhase
from ptyrecon.engines.preconditioners.slice_steps import slice_steps
from ptyrecon.messages import RunWarning
from ptyrecon.model.light import (
    anchor_of,
    dimming,
    floored,
    mean_illumination,
    penalty_of,
    transmitted_share,
)
from ptyrecon.model.objects import PotentialObject
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.noise import NOISE_MODELS

FIRST_LENGTH = 0.5
MAX_QUIET_CUT = 20
HELD_OUT_STEPS = (0.5, 1.0)  # shares of the Newton steps on position and flux
# A promised gain below this many roundings of the objective cannot be told from none.
MIN_GAIN_ROUNDINGS = 0.1


def _dot(first: Tensor, second: Tensor) -> float:
    return float((first.double() * second).sum())


class MaximumLikelihood(Engine):
    extra_errors = ("photon_error",)

    gradient: Tensor  # flat, at the present model
    last_gradient: Tensor  # flat, before the last step
    direction: Tensor  # flat, of the last step; zero after a restart
    penalty_light: Tensor  # (object y, object x), fixed for the stage so that the objective is
    tally: Tensor  # at the present model; its loss is the objective, penalties included
    lengths: Tensor  # on the host: [the last step, the last gradient's preconditioned square]
    settings: Tensor  # on the host: a fingerprint of the objective that `gradient` belongs to

    def __init__(self, stage: Stage, problem: Problem) -> None:
        super().__init__(stage, problem)
        self._unknowns = problem.model.unknowns(stage.refine)
        self._shapes = {name: tuple(tensor.shape) for name, tensor in self._unknowns.items()}
        self._rounds, self._noise = problem.partition.epoch_rounds(1), NOISE_MODELS[self.noise_name()]
        self._penalty, self._anchor = penalty_of(stage, problem), anchor_of(stage, problem)
        self.coarse_phase = CoarsePhase(problem)
        self.frame_steps = FrameSteps(problem, stage.refine)
        for name in ("gradient", "last_gradient", "direction"):
            self.register_buffer(name, self._vector().flat)
        self.register_buffer("penalty_light", problem.model.probe.split.new_zeros(problem.model.canvas.shape))
        self.register_buffer("tally", self.empty_tally())
        self.register_buffer("lengths", torch.tensor([FIRST_LENGTH, 0], dtype=torch.float64))
        self.register_buffer("settings", torch.tensor(-1))

    def _vector(self, values: Tensor | None = None) -> FlatBuffer:
        vector = FlatBuffer(self._shapes, self.problem.dtype, self.problem.device)
        if values is not None:
            vector.flat.copy_(values)
        return vector

    def _place(self, start: dict[str, Tensor], direction: FlatBuffer, length: float) -> None:
        for name, unknown in self._unknowns.items():
            torch.add(start[name], direction[name], alpha=length, out=unknown)
        self.problem.constrain_()

    def _penalised(self, gradient: FlatBuffer) -> Tensor | float:
        value: Tensor | float = 0.0
        if self._penalty:
            split = self.problem.model.object.split
            value = self._penalty.add_gradient_(split, self.penalty_light, gradient["object"])
        if self._anchor:
            background, frames = self._unknowns["background"], self.problem.partition.frames_per_epoch
            value = value + self._anchor.add_gradient_(background, frames, gradient["background"])
        return value

    def _summed(self, values: Tensor) -> Tensor:
        buffer = self.problem.ranks.buffer({"values": values.shape}, values.dtype)
        buffer["values"].copy_(values)
        self.problem.ranks.exchange(buffer)
        return buffer["values"]

    def _objective(self) -> float:
        problem, model = self.problem, self.problem.model
        batches = problem.batches(self._rounds)
        loss = problem.kernel.loss(model.object.transmission(), model.probe.value, batches, self._noise)
        return float(self._summed(loss) + self._penalised(self._vector()))

    def _measure(self) -> tuple[Tensor, Tensor]:
        """The flat gradient and the tally of the present model."""
        problem, model, steps, gradient = self.problem, self.problem.model, self.frame_steps, self._vector()
        waves = {
            name: torch.view_as_complex(gradient[name])
            for name in ("object", "probe")
            if name in self._shapes
        }
        background = (
            gradient.flat.new_zeros(2, *model.canvas.window) if "background" in self._shapes else None
        )
        by_frame = (None if rows is None else rows.zero_() for rows in (steps.by_shift, steps.by_log_flux))
        out = Gradients(waves.get("object"), waves.get("probe"), background, *by_frame)
        transmission, batches = model.object.transmission(), problem.batches(self._rounds)
        sums = problem.kernel.loss_and_gradients(transmission, model.probe.value, batches, self._noise, out)
        if out.transmission is not None:
            model.object.pull_back_(out.transmission, transmission)
        if out.background is not None:
            gradient["background"].copy_(out.background[0])
        if out.shifts_px is not None:
            gradient["positions"][problem.own_frames] = out.shifts_px
        if out.log_flux is not None:
            gradient["flux"][problem.own_frames] = out.log_flux[:, 0]
        gradient.flat.copy_(self._summed(gradient.flat))
        loss, error, counts = self._summed(sums)
        frames = loss.new_tensor(problem.partition.frames_per_epoch)
        # Each loss is a quarter of the deviance that its noise model implies.
        return gradient.flat, torch.stack([loss + self._penalised(gradient), error, counts, frames, 4 * loss])

    def _free_(self, vector: FlatBuffer, downhill: float) -> FlatBuffer:
        """Remove what would push against a bound. `downhill` is the vector's sign as a step."""
        model = self.problem.model
        bounded = (
            [(vector["background"], self._unknowns["background"])] if "background" in self._shapes else []
        )
        if "object" in self._shapes and isinstance(model.object, PotentialObject):
            bounded.append((vector["object"][..., 1], model.object.split[..., 1]))
        for part, unknown in bounded:
            part.masked_fill_((unknown <= 0) & (downhill * part < 0), 0)
        return vector

    def _gauge_(self, vector: FlatBuffer) -> FlatBuffer:
        """Remove what the object could make up for: the probe's scale, and the mean position."""
        if {"object", "probe"} <= self._shapes.keys():
            probe = self.problem.model.probe.split
            vector["probe"].sub_(probe, alpha=_dot(vector["probe"], probe) / _dot(probe, probe))
        if {"object", "positions"} <= self._shapes.keys():
            training = torch.from_numpy(self._rounds[self._rounds >= 0]).to(self.problem.device)
            vector["positions"][training] -= vector["positions"][training].mean(0)
        return vector

    def _precondition_(self, vector: FlatBuffer) -> None:
        """Divide by the curvature that the loss would have if each unknown were alone."""
        problem, frames = self.problem, self.problem.partition.frames_per_epoch
        light = frames * mean_illumination(problem)
        transmitted = transmitted_share(problem, light)
        for name in self._shapes:
            part = vector[name]
            if not self.stage.precondition:  # one factor for all, which only gives the first length a meaning
                part /= 2 * torch.maximum(light.max(), frames * transmitted)
            elif name == "object":
                curvature = floored(light) * (2 * dimming(problem, transmitted) + self._penalty.stiffness)
                self.coarse_phase.step_from_(
                    part, self.stage.lr.object / curvature, slice_steps(problem.model.object)
                )
            elif name == "probe":
                part *= self.stage.lr.probe / (2 * frames * transmitted)
            elif name == "background" and self._anchor:
                least = 1e-6 * problem.scan.counts_per_frame / part.numel()
                part *= (problem.scan.mean_frame.to(part) + least) / (frames * (1 + self._anchor.strength))
            elif name == "flux":
                part /= problem.scan.counts_per_frame
            elif self.frame_steps.compliance is not None:
                part.copy_((self.frame_steps.compliance * part[:, None]).sum(2) / 2)

    def _direction(self) -> tuple[FlatBuffer, float]:
        """Polak-Ribière, restarted where that would not lead downhill; and the preconditioned square."""
        steepest = self._gauge_(self._free_(self._vector(self.gradient), -1))
        self._precondition_(steepest)
        self._free_(self._gauge_(steepest), -1)
        square, last_square = _dot(steepest.flat, self.gradient), float(self.lengths[1])
        memory = (
            max(0, (square - _dot(steepest.flat, self.last_gradient)) / last_square) if last_square > 0 else 0
        )
        direction = self._free_(self._vector(memory * self.direction - steepest.flat), 1)
        is_downhill = _dot(direction.flat, self.gradient) < -0.01 * square
        return direction if is_downhill else self._vector(-steepest.flat), square

    def begin_epoch(self, epoch: Epoch) -> None:
        self.coarse_phase.measure(self._penalty, epoch.in_stage)
        self.frame_steps.measure_curvature()
        if epoch.in_stage == 0:
            self.penalty_light.copy_(
                floored(self.problem.partition.frames_per_epoch * mean_illumination(self.problem))
            )

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        if self.settings != (fingerprint := self.stage.objective_fingerprint):
            gradient, tally = self._measure()
            self.gradient.copy_(gradient)
            self.tally.copy_(tally)
            self.lengths[1], self.settings[()] = 0, fingerprint
        start = {name: unknown.clone() for name, unknown in self._unknowns.items()}
        try:
            self._descend(start, epoch.step_scale)
        except Stopped:
            self._place(start, self._vector(), 0)
            raise
        is_bold = max(self.stage.lr.object, self.stage.lr.probe) > 1
        if epoch.in_stage == 0 and is_bold and self.lengths[0] < FIRST_LENGTH / MAX_QUIET_CUT:
            share = self.lengths[0] / FIRST_LENGTH
            message = f"Epoch {epoch.in_run + 1} needed {share:.2g} of the step that lr asks for."
            self.warnings.append(RunWarning("step_shortened", message))
        self.frame_steps.fit_held_out(self._noise, *HELD_OUT_STEPS)
        return self.tally

    def step_report(self) -> dict[str, float]:
        return {"line_search": float(self.lengths[0])}

    def _descend(self, start: dict[str, Tensor], step_scale: float) -> None:
        direction, square = self._direction()
        objective, slope = float(self.tally[0]), _dot(direction.flat, self.gradient)
        guess, length = step_scale * float(self.lengths[0]), 0.0
        found: list[Tensor] = []

        def peek(length: float) -> float:
            self._place(start, direction, length)
            return self._objective()

        def visit(length: float) -> float:
            self._place(start, direction, length)
            found[:] = self._measure()
            return float(found[1][0]) if found[0].isfinite().all() else math.inf

        rounding = torch.finfo(self.problem.dtype).eps * abs(objective)
        if math.isfinite(slope) and -slope * guess > MIN_GAIN_ROUNDINGS * rounding:
            length = line_search.search(objective, slope, guess, peek, visit)
        if length == 0:  # stay, and next time try a shorter step straight downhill
            self._place(start, self._vector(), 0)
            self.lengths.copy_(torch.tensor([line_search.MIN_SHRINKAGE * guess, 0]))
            return
        self.last_gradient.copy_(self.gradient)
        self.direction.copy_(direction.flat)
        self.gradient.copy_(found[0])
        self.tally.copy_(found[1])
        self.lengths[0], self.lengths[1] = length, square

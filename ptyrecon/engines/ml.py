"""Maximum likelihood by nonlinear conjugate gradients (Thibault and Guizar-Sicairos, NJP 14, 063004, 2012).

All refined unknowns form one real vector, of which a rank holds all but the object beyond its territory.
"""

import math

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer, aligned
from ptyrecon.cluster.signals import Stopped
from ptyrecon.design.stages import Stage
from ptyrecon.engines import line_search
from ptyrecon.engines.base import TALLY, Engine, Epoch
from ptyrecon.engines.correction_steps import CorrectionSteps
from ptyrecon.engines.preconditioners.coarse_phase import CoarsePhase
from ptyrecon.engines.preconditioners.slice_steps import slice_steps
from ptyrecon.engines.priors.regularizers import penalty_of
from ptyrecon.engines.slow_modes.step import step_slow_modes_
from ptyrecon.messages import RunWarning
from ptyrecon.model.light import floored, mean_illumination, seen_by_probe, transmitted_share
from ptyrecon.model.problem import Problem
from ptyrecon.model.unknown import RealSplitUnknown, Scope, dot
from ptyrecon.physics.batch import Gradients
from ptyrecon.physics.comparisons import Figures
from ptyrecon.physics.noise import NOISE_MODELS
from ptyrecon.physics.optics import SLOPE_REACH_PX, image_slopes

LOSS = TALLY.index("loss")
VECTORS = ("gradient", "last_gradient", "direction")
DEVIANCE_PER_LOSS = 4  # each loss is a quarter of the deviance that its noise model implies
FIRST_LENGTH = 0.5
MAX_QUIET_CUT = 20
# The detector sees about half of a change of object or probe, so their steps are half Newton steps too.
CORRECTION_SHARE = 0.5
ITERATIONS_PER_WARP = 4  # of the scan, since each restarts the conjugate directions
# A direction must descend by this share of what the steepest one does.
MIN_DESCENT = 0.01
# A promised gain below this many roundings of the objective cannot be told from none.
MIN_GAIN_ROUNDINGS = 0.1


class MaximumLikelihood(Engine):
    extra_errors = ("photon_error",)

    gradient: Tensor  # flat, at the present model
    last_gradient: Tensor  # flat, before the last step
    direction: Tensor  # flat, of the last step
    penalty_light: Tensor  # (y, x) on the territory, fixed for the stage so that the objective is
    tally: Tensor  # at the present model; its loss is the objective, penalties included
    last_length: Tensor  # on the host, like the next two
    last_square: Tensor  # of the last gradient, preconditioned; zero after a restart
    settings: Tensor  # a fingerprint of the objective that `gradient` belongs to

    on_territory = ("penalty_light", *(f"{name}_of_object" for name in VECTORS))

    def __init__(self, stage: Stage, problem: Problem) -> None:
        super().__init__(stage, problem)
        self.corrections = CorrectionSteps(problem, stage.refine)
        self._unknowns = {
            name: unknown
            for name, unknown in problem.model.unknowns(stage.refine).items()
            if name in ("object", "probe", *self.corrections.steppers)
        }
        self._shapes = {name: tuple(unknown.value.shape) for name, unknown in self._unknowns.items()}
        self._rounds = problem.partition.epoch_rounds(1)
        self._frames = torch.from_numpy(self._rounds[self._rounds >= 0]).to(problem.device)
        self._noise = NOISE_MODELS[self.noise_name()]
        self._penalty = penalty_of(stage, problem.experiment)
        self.coarse_phase = CoarsePhase(problem)
        self._territory = problem.model.territory
        object_size = problem.model.object.value.numel() * ("object" in self._unknowns)
        self._rest = slice(aligned(object_size), None)  # of a flat vector, which begins with the object
        for name in VECTORS:  # whose two parts are saved apart
            vector = self._vector()
            setattr(self, name, vector.flat)
            self.register_buffer(f"{name}_of_rest", vector.flat[self._rest])
            if object_size:
                self.register_buffer(f"{name}_of_object", vector["object"])
        self.register_buffer("penalty_light", problem.experiment.zeros(*self._territory.own.shape))
        self.register_buffer("tally", self.empty_tally())
        self.register_buffer("last_length", torch.tensor(FIRST_LENGTH, dtype=torch.float64))
        self.register_buffer("last_square", torch.tensor(0, dtype=torch.float64))
        self.register_buffer("settings", torch.tensor(-1))

    def begin_epoch(self, epoch: Epoch) -> None:
        self.coarse_phase.measure(self._penalty, epoch.in_stage)
        self.corrections.measure_curvature()
        if epoch.in_stage == 0:
            light = len(self._frames) * mean_illumination(self.problem.model)
            self.penalty_light.copy_(floored(light, self._territory))

    def begin_steps(self) -> None:
        self.coarse_phase.prepare()

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        if self.settings != self.stage.objective_fingerprint:
            self._accept(*self._measure())
            self.last_square.zero_()
            self.settings.fill_(self.stage.objective_fingerprint)
        start = {name: unknown.value.clone() for name, unknown in self._unknowns.items()}
        try:
            has_moved = self._descend(start, epoch.step_scale)
        except Stopped:
            self._place(start, self._vector(), 0)
            raise
        share = float(self.last_length) / FIRST_LENGTH
        is_bold = max(self.stage.lr.object, self.stage.lr.probe) > 1
        if epoch.in_stage == 0 and is_bold and share < 1 / MAX_QUIET_CUT:
            message = f"Epoch {epoch.in_run + 1} needed {share:.2g} of the step that lr asks for."
            self.problem.warnings.append(RunWarning("step_shortened", message))
        self.corrections.set_shares({each.name: CORRECTION_SHARE for each in self.corrections.per_frame})
        self.corrections.fit_held_out(self._noise)
        self._move_jointly(epoch, has_moved)
        return self.tally

    def _move_jointly(self, epoch: Epoch, has_moved: bool) -> None:
        # Without a step, the last gradients are not those of the present model.
        has_pulls = has_moved and self.corrections.moves_scan and "object" in self._unknowns
        is_due = (self.stage.full_step_epochs - 1 - epoch.in_stage) % ITERATIONS_PER_WARP == 0
        pulls = self._pulls() if has_pulls and is_due else None
        before = {name: unknown.value.clone() for name, unknown in self._unknowns.items()}
        step_slow_modes_(self.problem, self.corrections, self.stage, epoch, pulls)
        is_same = all(torch.equal(unknown.value, before[name]) for name, unknown in self._unknowns.items())
        if self._territory.anywhere(not is_same):
            self.settings.fill_(-1)  # so the next epoch measures anew

    def _pulls(self) -> Tensor:
        """(all frames, 2): the gradient by moving a frame together with its share of the object.

        One iteration does not bring the object to its balance, so its own gradient counts too.
        """
        model = self.problem.model
        pulls = self.problem.experiment.zeros(self.problem.experiment.num_frames, 2)
        pulls[self.problem.experiment.own_frames] = self.corrections.by_row["positions"]
        self.problem.ranks.sum_(pulls)

        by_object = torch.view_as_complex(self._vector(self.gradient)["object"])
        slopes = self._territory.filtered(image_slopes, model.object.as_complex, SLOPE_REACH_PX)
        by_move = -(by_object.conj() * slopes).real.sum(1)  # (2, y, x)
        light = len(self._frames) * mean_illumination(model)
        return pulls + seen_by_probe(model, by_move / (light + 1e-4 * self._territory.largest(light.max())))

    def step_report(self) -> dict[str, float]:
        return {"line_search": float(self.last_length)}

    def _descend(self, start: dict[str, Tensor], step_scale: float) -> bool:
        """Returns whether it found a step."""
        direction, square = self._direction()
        objective = float(self.tally[LOSS])
        slope = self._dot(direction.flat, self.gradient)
        guess = step_scale * float(self.last_length)
        visited: list[Tensor] = []  # the gradient and the tally at the last visit

        def peek(length: float) -> float:
            self._place(start, direction, length)
            return self._objective()

        def visit(length: float) -> float:
            self._place(start, direction, length)
            gradient, tally = self._measure()
            visited[:] = gradient, tally
            return math.inf if self._territory.anywhere(~gradient.isfinite().all()) else float(tally[LOSS])

        length = 0.0
        rounding = torch.finfo(self.problem.dtype).eps * abs(objective)
        if math.isfinite(slope) and -slope * guess > MIN_GAIN_ROUNDINGS * rounding:
            length = line_search.search(objective, slope, guess, peek, visit)
        if length == 0:  # stay, and next time try a shorter step straight downhill
            self._place(start, self._vector(), 0)
            self.last_length.fill_(line_search.MIN_SHRINKAGE * guess)
            self.settings.fill_(-1)  # and measure anew, as a resumed run may have another mask
            return False
        self.last_gradient.copy_(self.gradient)
        self.direction.copy_(direction.flat)
        self.last_length.fill_(length)
        self.last_square.fill_(square)
        self._accept(*visited)
        return True

    def _accept(self, gradient: Tensor, tally: Tensor) -> None:
        self.gradient.copy_(gradient)
        self.tally.copy_(tally)

    def _vector(self, values: Tensor | None = None) -> FlatBuffer:
        vector = FlatBuffer(self._shapes, self.problem.dtype, self.problem.device)
        if values is not None:
            vector.flat.copy_(values)
        return vector

    def _dot(self, first: Tensor, second: Tensor) -> float:
        """Of two flat vectors, over all ranks' pixels."""
        own = dot(first[: self._rest.start], second[: self._rest.start])
        of_object = self._territory.total(self.tally.new_tensor(own))
        return float(of_object) + dot(first[self._rest], second[self._rest])

    def _place(self, start: dict[str, Tensor], direction: FlatBuffer, length: float) -> None:
        for name, unknown in self._unknowns.items():
            torch.add(start[name], direction[name], alpha=length, out=unknown.value)
        self.problem.model.project_()

    # The objective and its gradient

    def _summed(self, values: Tensor) -> Tensor:
        buffer = self.problem.ranks.buffer({"values": values.shape}, values.dtype)
        buffer["values"].copy_(values)
        self.problem.ranks.all_reduce(buffer)
        return buffer["values"]

    def _add_penalties_(self, gradient: FlatBuffer) -> Tensor | float:
        """Returns their sum."""
        total: Tensor | float = 0.0
        if self._penalty:
            specimen = self.problem.model.object
            own = self._penalty.add_gradient_(
                specimen.value, self.penalty_light, gradient["object"], self._territory
            )
            total = self._territory.total(own)
        for stepper in self.corrections.shared:
            total = total + stepper.add_penalty_(gradient[stepper.name], len(self._frames))
        return total

    def _objective(self) -> float:
        own = self.problem.fit_counts(self.problem.batches(self._rounds), self._noise)
        return float(Figures(*self._summed(own)).loss + self._add_penalties_(self._vector()))

    def _measure(self) -> tuple[Tensor, Tensor]:
        """The flat gradient and the tally of the present model."""
        problem = self.problem
        gradient = self._vector()
        summed = {
            name: torch.view_as_complex(gradient[name])
            if isinstance(unknown, RealSplitUnknown)
            else gradient[name]
            for name, unknown in self._unknowns.items()
            if unknown.scope is not Scope.FRAME
        }
        by_row = {
            name: rows.zero_()
            for name, rows in self.corrections.by_row.items()
            if name in problem.model.corrections or name == "positions"
        }
        own = problem.fit_counts(problem.batches(self._rounds), self._noise, Gradients(summed, by_row))
        for stepper in self.corrections.per_frame:
            gradient[stepper.name][problem.experiment.own_frames] = by_row[stepper.name]
        unsummed = gradient.flat[self._rest] if self._territory.is_split else gradient.flat
        unsummed.copy_(self._summed(unsummed))
        figures = Figures(*self._summed(own))
        tally = self.tally_of(
            loss=figures.loss + self._add_penalties_(gradient),
            amplitude_error=figures.amplitude_error,
            counts=figures.counts,
            frames=figures.frames,
            photon_error=DEVIANCE_PER_LOSS * figures.loss,
        )
        return gradient.flat, tally

    # The direction

    def _direction(self) -> tuple[FlatBuffer, float]:
        """Polak-Ribière, restarted where that would not lead downhill; and the preconditioned square."""
        steepest = self._vector(self.gradient)
        self._respect_bounds_(steepest, sign_as_step=-1)
        self._fix_gauge_(steepest)
        self._precondition_(steepest)
        self._fix_gauge_(steepest)
        self._respect_bounds_(steepest, sign_as_step=-1)
        square = self._dot(steepest.flat, self.gradient)
        memory = 0.0
        if self.last_square > 0:
            memory = max(0, (square - self._dot(steepest.flat, self.last_gradient)) / float(self.last_square))
        direction = self._vector(memory * self.direction - steepest.flat)
        self._respect_bounds_(direction, sign_as_step=1)
        if self._dot(direction.flat, self.gradient) < -MIN_DESCENT * square:
            return direction, square
        return self._vector(-steepest.flat), square

    def _respect_bounds_(self, vector: FlatBuffer, sign_as_step: int) -> None:
        for name, unknown in self._unknowns.items():
            is_bound = unknown.at_lower_bound()
            if is_bound is not None:
                vector[name].masked_fill_(is_bound & (sign_as_step * vector[name] < 0), 0)

    def _fix_gauge_(self, vector: FlatBuffer) -> None:
        if "object" not in self._unknowns:
            return
        for name, unknown in self._unknowns.items():
            part = vector[name]
            unknown.fix_gauge_(part, self._frames)
            if unknown.scope is Scope.FRAME:  # the other frames are not in the objective, so they stay
                fitted = part[self._frames]
                part.zero_().index_copy_(0, self._frames, fitted)

    def _precondition_(self, vector: FlatBuffer) -> None:
        """Divide by the curvature that the loss would have if each unknown were alone."""
        model = self.problem.model
        frames = len(self._frames)
        light = frames * mean_illumination(model)
        transmitted = transmitted_share(model, light)
        if not self.stage.precondition:  # one factor for all, which only gives the first length a meaning
            vector.flat.div_(2 * torch.maximum(self._territory.largest(light.max()), frames * transmitted))
            return
        if "object" in self._unknowns:
            per_light = 2 * model.object.curvature_factor(transmitted) + self._penalty.stiffness
            weights = self.stage.lr.object / (floored(light, self._territory) * per_light)
            self.coarse_phase.step_from_(vector["object"], weights, slice_steps(model.object))
        if "probe" in self._unknowns:
            vector["probe"].mul_(
                (not model.probe_is_hidden) * self.stage.lr.probe / (2 * frames * transmitted)
            )
        for name, stepper in self.corrections.steppers.items():
            part = vector[name]
            per_frame = part / frames if stepper.correction.scope is Scope.SHARED else part
            part.copy_(CORRECTION_SHARE * stepper.precondition(per_frame))

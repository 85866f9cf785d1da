"""A probe that changes from frame to frame: each adds basis probes to the main mode, by its own weights."""

from itertools import count, islice

import numpy as np
import torch
from torch import Tensor

from ptyrecon.design.schema import DesignValues
from ptyrecon.io.result import Reconstruction
from ptyrecon.model.correction import Correction
from ptyrecon.model.dataset import Dataset
from ptyrecon.model.kind import Kind
from ptyrecon.model.light import mean_illumination, transmitted_share
from ptyrecon.model.problem import Problem
from ptyrecon.model.stepper import ALL_FRAMES, Stepper
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.operator import Chunk, Operator, Place
from ptyrecon.physics.optics import frequencies_per_m, power

# A basis probe's steps are as if its weights were at least this large, so that an unused one takes no leap.
LEAST_WEIGHT = 0.03


class VaryProbe(Operator):
    """Where a change turns the pupil's phase, it is made to follow the circle, and not its tangent.

    A plain sum would brighten the pupil with the square of that phase, which shows more than the phase does.
    """

    place = Place.PROBE
    reads = ("probe_basis", "probe_weights")

    def forward(self, signal: Tensor, chunk: Chunk) -> Tensor:
        main = signal[0]
        changes = torch.tensordot(chunk.values["probe_weights"], chunk.values["probe_basis"], 1)
        changes = torch.view_as_complex(changes)  # (frames, y, x)
        phase_rad = (changes * main.conj()).imag / (power(main) + self.setup.pupil_floor)
        turn = ((4 + 1j * phase_rad) / (4 - 1j * phase_rad)).square()  # exp(i · phase), but cheap in C
        varied = changes + main * (turn - 1j * phase_rad)
        return torch.cat([varied[:, None], signal[1:].expand(len(varied), -1, -1, -1)], 1)


def _aberrated(main: Tensor, number: int) -> Tensor:
    """(number, y, x): the changes of a spectrum by small aberrations, from defocus on."""
    weights = power(main) / power(main).sum()
    axes = [k.to(weights) for k in frequencies_per_m((main.shape[0], main.shape[1]), (1, 1))]
    y, x = (k - (k * weights).sum() for k in axes)
    point = (x + 1j * y) / ((y * y + x * x) * weights).sum().sqrt()
    terms = (
        part(abs(point) ** (degree - turns) * point**turns)
        for degree in count(2)
        for turns in range(degree % 2, degree + 1, 2)
        for part in (torch.real, torch.imag)[: 1 + bool(turns)]
    )
    return torch.stack([1j * main * term for term in islice(terms, number)])


def _unseen(problem: Problem) -> Tensor:
    """(changes, y · x · 2), orthonormal: changes of the main mode that the basis is to leave alone.

    A frame's overall phase shows nowhere. A move of the probe is the business of refined positions, and a
    basis that shared it would distort the image at no cost to the fit.
    """
    main = problem.model.probe.as_complex[0]
    slopes = frequencies_per_m((main.shape[0], main.shape[1]), (1, 1))
    moved = [main * k.to(main.real) for k in slopes if problem.experiment.design.refines("positions")]
    changes = torch.view_as_real(1j * torch.stack([main, *moved])).flatten(1).double()
    return torch.linalg.qr(changes.T)[0].T


def _normalise_(problem: Problem) -> None:
    """Make the basis orthogonal, and each as bright as the main mode."""
    model = problem.model
    weights = model.corrections["probe_weights"].value
    rows = model.corrections["probe_basis"].value.flatten(1)  # (basis probes, y · x · 2)
    brightness = model.probe.value[0].double().square().sum()
    unseen = _unseen(problem)
    free = rows.double() - rows.double() @ unseen.T @ unseen
    mixing, failed = torch.linalg.cholesky_ex(free @ free.T / brightness)
    if not failed:
        rows.copy_(torch.linalg.solve_triangular(mixing, free, upper=False))
        weights.copy_(weights @ mixing.to(weights))


def start_basis_(problem: Problem) -> None:
    basis = problem.model.corrections["probe_basis"].value
    basis.copy_(torch.view_as_real(_aberrated(problem.model.probe.as_complex[0], len(basis))))
    _normalise_(problem)


class ProbeBasis(Correction):
    """The value is real-split (basis probes, y, x) spectra."""

    name = "probe_basis"
    scope = Scope.SHARED
    refined_with = "probe"
    operator = VaryProbe

    def shape(self) -> tuple[int, ...]:
        return (self.experiment.design.model.probe.varying, *self.experiment.canvas.window, 2)


class BasisStepper(Stepper):
    share = 0.4

    compliance: Tensor  # (basis probes, 1, 1, 1)

    def __init__(self, correction: Correction, problem: Problem) -> None:
        super().__init__(correction, problem)
        self.register_buffer("compliance", self.experiment.zeros(len(correction.value), 1, 1, 1))

    def measure_curvature(self) -> None:
        model = self.problem.model
        weights = model.corrections["probe_weights"].value
        mean_squares = weights[self.experiment.training_frames].square().mean(0) + LEAST_WEIGHT**2
        transmitted = transmitted_share(model, mean_illumination(model))
        self.compliance.copy_(1 / (2 * transmitted * mean_squares).view_as(self.compliance))

    def precondition(
        self, gradient: Tensor, curvature: Tensor | None = None, frames: Tensor | slice = ALL_FRAMES
    ) -> Tensor:
        return gradient * self.compliance

    def recenter_(self) -> None:
        """What all frames add belongs to the probe itself."""
        model = self.problem.model
        weights = model.corrections["probe_weights"].value
        mean = weights[self.experiment.training_frames].mean(0)
        model.probe.value[0] += torch.tensordot(mean, self.correction.value, 1)
        weights -= mean
        _normalise_(self.problem)


class VariationDataset(Dataset):
    """The basis and its weights serve only a model with as many basis probes."""

    def stored_in(self, start: Reconstruction) -> np.ndarray | None:
        is_alike = len(start.corrections.get("probe_basis", ())) == self.experiment.design.model.probe.varying
        return super().stored_in(start) if is_alike else None


class BasisDataset(VariationDataset):
    def saved(self) -> np.ndarray:
        """Real-split waves, like the probe's."""
        waves = torch.fft.ifft2(torch.view_as_complex(self.correction.value).cpu(), norm="ortho")
        return torch.view_as_real(waves).numpy()

    def loaded(self, stored: np.ndarray) -> Tensor:
        return torch.view_as_real(torch.fft.fft2(torch.view_as_complex(super().loaded(stored)), norm="ortho"))


def varies(design: DesignValues) -> bool:
    return design.model.probe.varying > 0


KIND = Kind(
    ProbeBasis, BasisStepper, "probe_basis", BasisDataset, wait_epochs=2, has_place=varies, is_required=varies
)

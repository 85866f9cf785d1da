"""The two ways to describe a specimen. Each holds a (slices, y, x) complex unknown on a rank's territory."""

from abc import ABC, abstractmethod
from functools import reduce
from typing import ClassVar

import torch
from torch import Tensor

from ptyrecon.cluster.territory import Territory
from ptyrecon.model.unknown import RealSplitUnknown, Scope
from ptyrecon.physics.optics import power

MIN_AMPLITUDE = 1e-4


class Object(RealSplitUnknown, ABC):
    name = "object"
    scope = Scope.OBJECT

    kind: ClassVar[str]  # as `model.object.kind` has it
    empty_space: ClassVar[float]
    is_unwrapped: ClassVar[bool]  # whether its phase may pass 2π; that phase is then never negative

    on_territory = ("value",)

    def __init__(self, start: Tensor, territory: Territory) -> None:
        super().__init__(start)
        self.territory = territory

    def transmission(self) -> Tensor:
        """(slices, y, x) complex."""
        return self.transmission_of(self.as_complex)

    @abstractmethod
    def transmission_of(self, values: Tensor) -> Tensor:
        """Of any of the unknown's complex values."""

    @abstractmethod
    def passed_share(self) -> Tensor:
        """(y, x): of the intensity, through all slices."""

    @abstractmethod
    def phase_rad(self) -> Tensor:
        """(slices, y, x)."""

    @abstractmethod
    def assign_(self, exponent: Tensor) -> None:
        """Take over an object that is given as log-amplitude + i·phase."""

    @abstractmethod
    def move_to_(self, transmission: Tensor) -> None:
        """Take over a transmission that is near the present one."""

    @abstractmethod
    def turn_(self, phase_rad: Tensor) -> None:
        """Add a (slices, y, x) phase of any size."""

    @abstractmethod
    def brighten_(self, factor: Tensor) -> None:
        """Multiply the amplitude of every slice."""

    @abstractmethod
    def pull_back_(self, gradient: Tensor, transmission: Tensor) -> None:
        """Turn a complex gradient by the transmission into one by the unknown."""

    @abstractmethod
    def curvature_factor(self, transmitted: Tensor) -> Tensor:
        """How the loss's curvature by a slice falls when only this share of the light gets through."""

    @abstractmethod
    def by_phase(self, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        """From a real-split gradient, the slices' mean (y, x) gradient by their phase.

        Second, the factor on its curvature, or None where that is 1.
        """

    @abstractmethod
    def add_phase_(self, step: Tensor, phase_rad: Tensor) -> None:
        """Add a small (y, x) change of every slice's phase to a real-split step."""

    @abstractmethod
    def as_amplitude_and_phase(self, light: Tensor) -> Tensor:
        """An equivalent real-split object whose parts are, to first order, amplitude and phase."""

    @abstractmethod
    def projected(self, value: Tensor) -> Tensor:
        """The nearest allowed value, in a form that autograd can follow."""


class ComplexObject(Object):
    """The unknown is the transmission itself."""

    kind = "complex"
    empty_space = 1
    is_unwrapped = False

    def transmission_of(self, values: Tensor) -> Tensor:
        return values

    def passed_share(self) -> Tensor:
        return reduce(Tensor.mul_, map(power, self.as_complex))

    def phase_rad(self) -> Tensor:
        return self.as_complex.angle()

    def assign_(self, exponent: Tensor) -> None:
        self.as_complex.copy_(exponent.exp())

    def move_to_(self, transmission: Tensor) -> None:
        self.as_complex.copy_(transmission)

    def turn_(self, phase_rad: Tensor) -> None:
        self.as_complex.mul_(torch.complex(phase_rad.cos(), phase_rad.sin()))

    def brighten_(self, factor: Tensor) -> None:
        self.value.mul_(factor)

    def pull_back_(self, gradient: Tensor, transmission: Tensor) -> None:
        """The two are the same."""

    def curvature_factor(self, transmitted: Tensor) -> Tensor:
        # A slice does not dim the effect of its own value.
        return transmitted ** (1 - 1 / len(self.value))

    def by_phase(self, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        real, imaginary = self.value.unbind(-1)
        by_phase = (real * gradient[..., 1]).addcmul_(imaginary, gradient[..., 0], value=-1)
        return by_phase.mean(0), power(self.as_complex).mean(0)

    def add_phase_(self, step: Tensor, phase_rad: Tensor) -> None:
        step[..., 0].addcmul_(self.value[..., 1], phase_rad, value=-1)
        step[..., 1].addcmul_(self.value[..., 0], phase_rad)

    def as_amplitude_and_phase(self, light: Tensor) -> Tensor:
        offsets_rad = self.territory.total((self.as_complex * light).sum((1, 2), keepdim=True)).angle()
        return torch.view_as_real(self.as_complex * torch.exp(-1j * offsets_rad))

    def projected(self, value: Tensor) -> Tensor:
        return value


class PotentialObject(Object):
    """The unknown is log-amplitude + i·phase."""

    kind = "potential"
    empty_space = 0
    is_unwrapped = True

    def transmission_of(self, values: Tensor) -> Tensor:
        if not values.is_cpu:
            return values.exp()
        # On a CPU, real functions of contiguous arrays are several times faster than a complex exp().
        log_amplitude, phase = torch.view_as_real(values).movedim(-1, 0).contiguous()
        amplitude = log_amplitude.exp()
        return torch.complex(phase.cos().mul_(amplitude), phase.sin().mul_(amplitude))

    def passed_share(self) -> Tensor:
        return self.value[..., 0].sum(0).mul_(2).exp_()

    def _lowest(self, phase_rad: Tensor) -> Tensor:
        """(slices, 1, 1), over the whole canvas."""
        return self.territory.least(phase_rad.amin((1, 2), keepdim=True).to(self.value.device)).to(
            phase_rad.device
        )

    def phase_rad(self) -> Tensor:
        return self.value[..., 1]

    def assign_(self, exponent: Tensor) -> None:
        lowest_rad = self._lowest(exponent.imag).clamp(max=0)
        self.as_complex.copy_(exponent - 1j * lowest_rad)

    def move_to_(self, transmission: Tensor) -> None:
        # Adding the change keeps the phase unwrapped. Its offset is free, so the bound need not bend it.
        phase_rad = self.phase_rad() + (transmission * self.transmission().conj()).angle()
        log_amplitude = transmission.abs().clamp(min=MIN_AMPLITUDE).log()
        self.as_complex.copy_(torch.complex(log_amplitude, phase_rad - self._lowest(phase_rad)))

    def turn_(self, phase_rad: Tensor) -> None:
        self.phase_rad().add_(phase_rad)

    def brighten_(self, factor: Tensor) -> None:
        self.value[..., 0] += factor.log()

    def pull_back_(self, gradient: Tensor, transmission: Tensor) -> None:
        gradient.mul_(transmission.conj())

    def curvature_factor(self, transmitted: Tensor) -> Tensor:
        return transmitted

    def by_phase(self, gradient: Tensor) -> tuple[Tensor, Tensor | None]:
        return gradient[..., 1].mean(0), None

    def add_phase_(self, step: Tensor, phase_rad: Tensor) -> None:
        step[..., 1].add_(phase_rad)

    def as_amplitude_and_phase(self, light: Tensor) -> Tensor:
        return self.value

    def projected(self, value: Tensor) -> Tensor:
        return torch.stack([value[..., 0], value[..., 1].clamp(min=0)], -1)

    def project_(self) -> None:
        self.phase_rad().clamp_(min=0)

    def at_lower_bound(self) -> Tensor:
        is_bound = self.value <= 0
        is_bound[..., 0] = False
        return is_bound


def resliced(exponent: Tensor, slices: int) -> Tensor:
    """Share out (old slices, y, x) log-amplitude + i·phase among new slices, by how they overlap in depth."""
    old = torch.linspace(0, 1, len(exponent) + 1, dtype=torch.float64)
    new = torch.linspace(0, 1, slices + 1, dtype=torch.float64)
    overlap = (torch.minimum(new[1:, None], old[1:]) - torch.maximum(new[:-1, None], old[:-1])).clamp(min=0)
    return torch.tensordot((overlap * len(exponent)).to(exponent.dtype), exponent, 1)


OBJECT_KINDS: dict[str, type[Object]] = {"complex": ComplexObject, "potential": PotentialObject}

"""Holds a fast kernel to the reference in float64, on a made-up experiment with every effect that it fuses.

A run's own first step would not do. Its object is empty, so much of the far field is rounding noise, which
the amplitude loss turns into gradients. Two correct kernels then differ by tens of percent.
"""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from ptyrecon.cluster.devices import require_alive
from ptyrecon.design.stages import Stage
from ptyrecon.kernels.base import Demands, Kernel
from ptyrecon.kernels.cuda.kernel import CudaKernel
from ptyrecon.kernels.reference import ReferenceKernel
from ptyrecon.kernels.selector import select_kernel
from ptyrecon.messages import gpu_fallback
from ptyrecon.model.corrections import KINDS
from ptyrecon.model.problem import Problem
from ptyrecon.physics.batch import Batch, Gradients
from ptyrecon.physics.comparisons import FitCounts
from ptyrecon.physics.forward_model import ForwardModel
from ptyrecon.physics.noise import NOISE_MODELS
from ptyrecon.physics.operator import Operator, Setup

# Of an array's largest value. Rounding makes under a tenth of this.
TOLERANCE = 1e-3
FRAMES = 2
MODES = 2
SLICES = 2
BASIS_PROBES = 2
MARGIN_PX = 5
MEAN_COUNTS = 100


@dataclass(frozen=True)
class _Experiment:
    forward_model: ForwardModel
    shared: dict[str, Tensor]
    batch: Batch


def _made_up(
    window: tuple[int, int], operators: tuple[type[Operator], ...], dtype: torch.dtype, device: torch.device
) -> _Experiment:
    """The same numbers in either precision."""
    random = torch.Generator().manual_seed(0)

    def uniform(*shape: int) -> Tensor:
        """From -1 to 1."""
        return (2 * torch.rand(shape, generator=random) - 1).to(device, dtype)

    setup = Setup(
        slices=SLICES,
        window=window,
        frame_shape=window,
        dtype=dtype,
        device=device,
        gap_rad=(30.0, 20.0),
        pupil_floor=MEAN_COUNTS / 10,
        good=(uniform(*window) > -0.9).to(dtype),
    )
    canvas = (SLICES, window[0] + MARGIN_PX, window[1] + MARGIN_PX)
    shared = {
        "object": torch.polar(0.9 + 0.1 * uniform(*canvas), uniform(*canvas)),
        "probe": MEAN_COUNTS**0.5 * torch.view_as_complex(uniform(MODES, *window, 2)),
        "probe_basis": uniform(BASIS_PROBES, *window, 2),
        "background": 2 + uniform(*window),
        "thickness": 0.1 * uniform(1),
    }
    own_values = {
        "positions": uniform(FRAMES, 2) / 2,
        "tilt": uniform(FRAMES, 2),
        "beam_shift": uniform(FRAMES, 2),
        "flux": 0.1 * uniform(FRAMES),
        "probe_weights": uniform(FRAMES, BASIS_PROBES),
    }
    batch = Batch(
        counts=MEAN_COUNTS * (1 + uniform(FRAMES, *window)),
        corners=torch.randint(MARGIN_PX + 1, (FRAMES, 2), generator=random).to(device),
        rows=torch.arange(FRAMES, device=device),
        own_values=own_values,
    )
    return _Experiment(ForwardModel(setup, operators), shared, batch)


def _results(kind: type[Kernel], experiment: _Experiment) -> dict[str, Tensor]:
    kernel = kind(experiment.forward_model)
    shared = experiment.shared
    batch = experiment.batch
    results = {"the counts": torch.cat([counts for _, counts in kernel.expected_counts(shared, batch)])}
    for loss, noise in NOISE_MODELS.items():
        gradients = Gradients(
            summed={name: torch.empty_like(value) for name, value in shared.items()},
            by_row={
                name: torch.empty_like(value) for name, value in batch.own_values.items() if name != "tilt"
            },
        )
        results[f"the {loss} loss"] = kernel.run(shared, [batch], FitCounts(noise), gradients)[0]
        found = {**gradients.summed, **gradients.by_row}
        # That is one sum, whose terms may happen to cancel, so it is judged among others of its size.
        found["positions or thickness"] = torch.cat(
            [found.pop("positions").flatten(), found.pop("thickness")]
        )
        for name, gradient in found.items():
            results[f"the {loss} loss's gradient by {name}"] = gradient
    return results


def largest_error(kind: type[Kernel], window: tuple[int, int], device: torch.device) -> tuple[float, str]:
    """Over the largest value of the array in which it lies, and that array's name."""
    names = ("probe_basis", "beam_shift", "flux", "background")
    operators = tuple(operator for name in names if (operator := KINDS[name].correction.operator))
    found = _results(kind, _made_up(window, operators, torch.float32, device))
    expected = _results(ReferenceKernel, _made_up(window, operators, torch.float64, device))
    errors = {name: (found[name] - right).abs().max() / right.abs().max() for name, right in expected.items()}
    return max((float(error.nan_to_num(torch.inf)), name) for name, error in errors.items())


@cache
def why_unsound(kind: type[Kernel], window: tuple[int, int], device: torch.device) -> str | None:
    """None if it can be built here, and agrees with the reference."""
    try:
        error, where = largest_error(kind, window, device)
    except (OSError, AttributeError, RuntimeError) as failure:  # no library, too old a one, or its error
        require_alive(device, f"{kind.name} kernel")
        return str(failure)
    return None if error <= TOLERANCE else f"{where} is off by {error:.1e} of its largest value"


def kernel_for(stage: Stage, problem: Problem) -> type[Kernel]:
    """On all ranks together. CUDA's only if it is sound on all, as unlike kernels would round apart."""
    demands = Demands.of(
        stage,
        optics=problem.experiment.source.optics,
        precision=problem.experiment.design.precision,
        corrections=problem.model.corrections,
        device_type=problem.device.type,
    )
    kind = select_kernel(demands).kernel
    if problem.device.type != "cuda":
        return kind
    if problem.ranks.those_where(kind is not CudaKernel):
        return ReferenceKernel
    failure = problem.ranks.first_text(why_unsound(kind, problem.model.canvas.window, problem.device))
    if failure is None:
        return kind
    problem.warnings.append(gpu_fallback(f"The {kind.name} kernel", failure))
    return ReferenceKernel

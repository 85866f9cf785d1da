"""Made-up experiments for the kernels, and their right results under autograd."""

from dataclasses import dataclass, fields, replace

import torch
from reference import plain_counts, plain_loss

from ptyrecon.kernels.base import INDIRECT
from ptyrecon.kernels.reference import ReferenceKernel
from ptyrecon.model.corrections import KINDS
from ptyrecon.physics.batch import Batch, Gradients
from ptyrecon.physics.colours import Colours
from ptyrecon.physics.comparisons import FitCounts
from ptyrecon.physics.detector_grid import DetectorGrid
from ptyrecon.physics.forward_model import ForwardModel
from ptyrecon.physics.noise import NOISE_MODELS, deviance
from ptyrecon.physics.operator import Setup
from ptyrecon.physics.optics import Optics

FIXED = {"tilt", "point_spread", "travel", *INDIRECT}  # these have no gradient


@dataclass(frozen=True)
class Case:
    setup: Setup
    shared: dict
    batch: Batch

    @property
    def values(self):
        return self.shared | self.batch.own_values

    def to(self, device, dtype):
        def moved(item):
            if isinstance(item, Case | Batch | Setup):
                return type(item)(*(moved(getattr(item, field.name)) for field in fields(item)))
            if isinstance(item, DetectorGrid):
                return item.to(device, dtype)
            if isinstance(item, torch.dtype | torch.device):
                return dtype if isinstance(item, torch.dtype) else torch.device(device)
            if isinstance(item, dict):
                return {name: moved(value) for name, value in item.items()}
            if not isinstance(item, torch.Tensor):
                return item
            if item.is_complex():
                return item.to(device, dtype.to_complex())
            return item.to(device, dtype if item.is_floating_point() else None)

        return moved(self)

    def kernel(self, kind=ReferenceKernel):
        operators = [each.correction.operator for name, each in KINDS.items() if name in self.values]
        return kind(ForwardModel(self.setup, [operator for operator in operators if operator]))

    def gradients(self, names):
        """Full of NaN, which a kernel must overwrite."""
        arrays = {name: torch.full_like(self.values[name.split()[0]], torch.nan) for name in names}
        by_row = {name: array for name, array in arrays.items() if name.split()[0] not in self.shared}
        return Gradients({name: array for name, array in arrays.items() if name not in by_row}, by_row)


def make_case(slices, modes, window, frames=5, is_real=False, is_near=False, is_rich=False, sampling=None):
    """A real experiment has masks and the corrections that every kernel knows. A rich one has the others too.

    `sampling` is the frames' shape and their oversampling.
    """
    torch.manual_seed(0)
    is_real = is_real or is_rich
    frame_shape, oversample = sampling or (window, 1)

    def uniform(*shape):
        return torch.rand(shape, dtype=torch.float64)

    setup = Setup(
        slices=slices,
        window=window,
        frame_shape=frame_shape,
        dtype=torch.float64,
        device=torch.device("cpu"),
        gap_rad=(31.0, 17.0),
        near_rad=(2100.0, 870.0) if is_near else None,
        oversample=oversample,
        pupil_floor=0.3,
        good=(uniform(*frame_shape) > 0.2).double() if is_real else None,
        saturation=1.5 + 500 * uniform(*frame_shape) ** 8 if is_rich else None,
    )
    shared = {
        "object": torch.randn(slices, window[0] + 12, window[1] + 15, dtype=torch.complex128),
        "probe": 2 * torch.randn(modes, *window, dtype=torch.complex128),
    }
    own = {"positions": uniform(frames, 2) - 0.5}
    if is_real:
        shared["background"] = uniform(*frame_shape)
        own["flux"] = uniform(frames) - 0.5
        own["beam_shift"] = 6 * uniform(frames, 2) - 3
    if is_rich:
        own["flare"] = uniform(frames)
        own["tilt"] = 2 * uniform(frames, 2) - 1
        own["probe_weights"] = uniform(frames, 3) - 0.5
        shared["probe_basis"] = uniform(3, *window, 2) - 0.5
        shared["thickness"] = 0.3 * uniform(1)
        shared["object_modes"] = uniform(2, *shared["object"].shape, 2) - 0.5
        shared |= {"point_spread": uniform(3, 5) / 7} if sampling else {"blur": 0.3 + 0.3 * uniform(1)}
    counts = (3000 * oversample**2 * torch.rand(frames, *frame_shape) ** 12).to(torch.int32).to(torch.uint16)
    corners = torch.randint(13, (frames, 2))
    rows = torch.randperm(frames)
    is_recorded = (uniform(frames, *frame_shape) > 0.1).double() if is_real else None
    return Case(setup, shared, Batch(counts, corners, rows, own, is_recorded))


def with_states(case, moments=1, ratios=(1.0,), incidence_rad=None):
    """As a fly scan, in several colours, or in reflection."""
    colours = Colours(ratios, ratios)
    optics = Optics("photon", case.setup.window, (1.0, 1.0), 0.3, colours=colours)
    grid = DetectorGrid.of(optics if incidence_rad is None else optics.at_incidence(incidence_rad))
    setup = replace(case.setup, colours=colours, detector_grid=grid, flies=moments > 1)
    probe = case.shared["probe"]
    shared = case.shared | {
        "probe": torch.cat([torch.randn_like(probe) * 2 / len(ratios) ** 0.5 for _ in ratios])
    }
    own_values = dict(case.batch.own_values)
    if moments > 1:
        own_values["travel"] = 3 * torch.randn(len(case.batch), moments, 2, dtype=torch.float64)
    case = Case(setup, shared, replace(case.batch, own_values=own_values))
    return without(case, "probe_basis", "probe_weights") if len(ratios) > 1 else case


STATES = [
    {"moments": 3},
    {"ratios": (0.8, 1.0, 1.25)},
    {"incidence_rad": 1.2},
    {"moments": 2, "ratios": (1.15, 0.9), "incidence_rad": -0.7},
]


def without(case, *names):
    own_values = {name: value for name, value in case.batch.own_values.items() if name not in names}
    shared = {name: value for name, value in case.shared.items() if name not in names}
    return replace(case, shared=shared, batch=replace(case.batch, own_values=own_values))


def rich_case(**changes):
    return make_case(2, 2, (16, 24), is_rich=True, **changes)


def run_kernel(case, noise, kernel=None, names=None, batches=None):
    """The figures, the gradients, and the figures of two passes that go only forward."""
    kernel = kernel or case.kernel()
    gradients = case.gradients(names or case.values.keys() - FIXED)
    comparison = FitCounts(NOISE_MODELS[noise])
    found = {"figures": kernel.run(case.shared, batches or [case.batch], comparison, gradients)[:4]}
    found |= gradients.summed
    found |= {name: by_row[case.batch.rows] for name, by_row in gradients.by_row.items()}
    found["forward"] = kernel.run(case.shared, [case.batch], comparison, Gradients())[:4]
    found["deviance"] = kernel.run(case.shared, [case.batch], FitCounts(deviance), Gradients())[:4]
    return found


def by_autograd(case, noise):
    setup = case.setup
    values = {name: value.clone().requires_grad_() for name, value in case.values.items()}
    model = plain_counts(values, case.batch.corners, setup)
    counts = case.batch.counts.double()
    if setup.saturation is not None:
        is_beyond = (counts >= setup.saturation) & (model > counts)
        assert is_beyond.any()
        counts = torch.where(is_beyond, model.detach(), counts)
    if setup.good is not None:
        is_seen = setup.good * case.batch.is_recorded > 0
        model = model[is_seen]
        counts = counts[is_seen]
    assert (model > 3 * counts + 2).any() and (model + 0.02 < counts / 9).any(), "the straight parts too"
    loss = plain_loss(noise, model, counts).sum()
    loss.backward()
    statistics = [((model.sqrt() - counts.sqrt()) ** 2).sum(), counts.sum(), loss.new_tensor(len(case.batch))]
    deviance = 2 * (model - counts + (counts + 0.02) * ((counts + 0.02) / (model + 0.02)).log()).sum()
    expected = {name: torch.zeros(1) if value.grad is None else value.grad for name, value in values.items()}
    expected["figures"] = expected["forward"] = torch.stack([loss, *statistics])
    return expected | {"deviance": torch.stack([deviance, *statistics])}


def assert_close(found, expected, tolerance):
    for name, ours in found.items():
        theirs = expected[name].cpu()
        scale = theirs.abs() if name in ("figures", "forward", "deviance") else theirs.abs().max()
        assert ((ours.cpu() - theirs).abs() <= tolerance * scale).all(), name

"""How much light the scan puts where, which sets the curvature of the loss for each unknown.

Every rank knows all positions, so each works out the light on its own territory by a convolution.
"""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from ptyrecon.cluster.boxes import Box
from ptyrecon.cluster.territory import Territory
from ptyrecon.kernels.cpu.library import why_not_compiled
from ptyrecon.kernels.cpu.update import add_windows_
from ptyrecon.model.model import Model
from ptyrecon.model.warping import pixel_grid
from ptyrecon.physics.optics import power

ILLUMINATION_FLOOR = 0.05  # of the brightest pixel
SPARSE_COVERAGE = 50  # windows on a pixel


class _Surroundings:
    """The grid for those convolutions: it holds every window that touches the territory."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._own = model.territory.own
        self._box = self._own.widened(max(model.canvas.window), within=model.territory.canvas)
        # No window reaches into the padding, so it changes nothing.
        self._shape = [4 * next_fast_len(math.ceil(size / 4), real=True) for size in self._box.shape]

    def corners_of(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The (frames, 2) corners on this grid, and whether each window lies on it. Others get [0, 0]."""
        corners, _ = self._model.located(frames)
        if self._box == self._model.territory.canvas:
            return corners, torch.ones_like(frames, dtype=torch.bool)
        corners = corners - corners.new_tensor(self._box[:2])
        last = corners.new_tensor(self._box.shape) - corners.new_tensor(self._model.canvas.window)
        is_inside = ((corners >= 0) & (corners <= last)).all(1)
        return corners * is_inside[:, None], is_inside

    def of_visits(self) -> Tensor:
        """The spectrum of a map of the training windows' corners. Over the whole canvas it sums to 1."""
        height, width = self._shape
        corners, is_inside = self.corners_of(self._model.experiment.training_frames)
        visits = self._model.experiment.zeros(height * width)
        pixels = corners[:, 1].add(corners[:, 0], alpha=width)
        visits.index_add_(0, pixels, is_inside.to(visits.dtype))  # whole numbers, so in any order alike
        return torch.fft.rfft2(visits.view(height, width).div_(len(corners)))

    def added_up(self) -> Tensor | None:
        """The mean illumination, window by window, where that is quicker than by FFTs."""
        model = self._model
        training = model.experiment.training_frames
        is_sparse = (
            len(training) * math.prod(model.canvas.window) < SPARSE_COVERAGE * model.territory.canvas.area_px
        )
        if not (is_sparse and training.is_cpu and why_not_compiled(model.experiment.dtype) is None):
            return None
        corners, is_inside = self.corners_of(training)
        light = model.experiment.zeros(*self._box.shape)
        add_windows_(light, model.probe.intensity() / len(training), corners[is_inside])
        return light[self._own.inside(self._box)].contiguous()

    def of_beam(self) -> Tensor:
        return torch.fft.rfft2(self._model.probe.intensity(), s=self._shape)

    def of_own(self, image: Tensor) -> Tensor:
        """The spectrum of a (..., y, x) image on the territory, which is zero elsewhere."""
        placed = image.new_zeros(*image.shape[:-2], *self._shape)
        placed[self._own.inside(self._box)] = image
        return torch.fft.rfft2(placed)

    def image(self, spectrum: Tensor) -> Tensor:
        return torch.fft.irfft2(spectrum, s=self._shape)

    def own_part(self, spectrum: Tensor) -> Tensor:
        return self.image(spectrum)[self._own.inside(self._box)]


def mean_illumination(model: Model) -> Tensor:
    """(y, x) on the territory: the probe's intensity, averaged over the training positions."""
    grid = _Surroundings(model)
    if (light := grid.added_up()) is not None:
        return light
    return grid.own_part(grid.of_visits().mul_(grid.of_beam())).clamp(min=0)


def brightest_beam(model: Model) -> Tensor:
    """(y, x): the probe's highest intensity over the slices, as its focus may lie among them."""
    to_slices = model.forward_model.free_space.to_slices
    waves = torch.fft.ifft2(
        model.probe.as_complex * to_slices[:, None], norm="ortho"
    )  # (slices, modes, y, x)
    return power(waves).sum(1).amax(0)


def mean_window(model: Model, image: Tensor) -> Tensor:
    """(y, x): the average of the training frames' windows on a (y, x) image on the territory."""
    grid = _Surroundings(model)
    height, width = model.canvas.window
    own = grid.image(grid.of_visits().conj() * grid.of_own(image))[:height, :width]
    return model.territory.total(own).clamp(min=0)


def seen_by_probe(model: Model, images: Tensor) -> Tensor:
    """(all frames, images): each (y, x) image on the territory, summed under each frame's probe intensity."""
    grid = _Surroundings(model)
    beam = grid.of_beam().conj()
    corners, is_inside = grid.corners_of(torch.arange(model.experiment.num_frames, device=images.device))
    parts = images.split(1 if images.is_cpu else len(images))  # a CPU is spared memory, and a GPU launches
    seen = [grid.image(grid.of_own(part).mul_(beam))[:, corners[:, 0], corners[:, 1]] for part in parts]
    return model.territory.total(torch.cat(seen).T * is_inside[:, None])


def floored(light: Tensor, territory: Territory) -> Tensor:
    return light + ILLUMINATION_FLOOR * territory.largest(light.max())


def transmitted_share(model: Model, light: Tensor) -> Tensor:
    passed = model.object.passed_share().mul_(light).sum()
    passed, incident = model.territory.total(torch.stack([passed, light.sum()]))
    return passed / incident


def probe_radius_px(model: Model) -> float:
    """RMS, about its centre."""
    weights = model.probe.intensity().cpu()
    variances = []
    for profile in (weights.sum(1), weights.sum(0)):
        places_px = torch.arange(len(profile)).to(profile)
        shares = profile / profile.sum()
        variances.append(shares @ (places_px - shares @ places_px).square())
    return math.sqrt(sum(variances))


def probe_offsets_px(model: Model) -> tuple[Tensor, Tensor]:
    """The probe's centre in its window, and each pixel's (2, y, x) offset from it, in float64."""
    weights = model.probe.intensity().double()
    weights /= weights.sum()
    pixels = pixel_grid(Box.of_shape(model.canvas.window), weights).movedim(-1, 0)
    centre_px = (pixels * weights).sum((1, 2))
    return centre_px, pixels - centre_px[:, None, None]

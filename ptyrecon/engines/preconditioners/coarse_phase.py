"""Longer steps for the coarse features of the phase, which the frames see only weakly.

A slow phase variation only tilts the beam a little, so its curvature falls with the spatial frequency. How
fast it falls is measured on the model itself, and the step makes up for it. On a wide canvas that filter
reaches about a window, so a rank needs only its neighbours' blocks. `smooth_phase` sees to what is slower.
"""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, pad

from ptyrecon.engines.preconditioners.slice_steps import SliceSteps, weigh_slices_
from ptyrecon.engines.priors.regularizers import Penalty
from ptyrecon.model.curvature import Sample
from ptyrecon.model.problem import Problem
from ptyrecon.model.unknown import Stateful
from ptyrecon.partition.territories import BLOCK_PX
from ptyrecon.physics.canvas import Canvas
from ptyrecon.physics.filters import gains_of, tapered_taps
from ptyrecon.physics.optics import power
from ptyrecon.physics.patches import patches_for

# Frequencies whose contrast is below this are raised to it. Fine detail has a contrast of about a half.
LEAST_CONTRAST = 0.2
MAX_BOOST = 30
OCTAVES = 7
TYPICAL_SLOPE = 0.2  # of the object, for the curvature of total variation
SAMPLED_FRAMES = 2
MEASURED_EPOCHS = (0, 2, 16)  # of a stage; the contrast hardly changes once there is an object
DARK_FLOOR = 1e-4  # of the mean intensity
# The grid is padded so that the object's opposite edges do not feel each other, and so that FFTs are quick.
PADDING = 1.2
QUICK_MULTIPLE = 16
MAX_NARROW_SIDE_PX = 640  # up to which the filter spans the whole canvas
MIN_REACH_PX = 128
GRID_REACHES = 4  # the side of the grid on which a filter of limited reach is designed


def _contrasts(problem: Problem, cycles_per_px: Tensor) -> Tensor:
    """For each frequency, the share of the light on which a phase grating shows at the detector."""
    model = problem.model
    sample = Sample(problem, SAMPLED_FRAMES)
    projected = sample.shared["object"].prod(0)
    patches = patches_for(sample.batch.corners, model.canvas.window, projected).gather(projected)
    y, x = (torch.arange(size).to(cycles_per_px) for size in model.canvas.window)
    probe = model.probe.waves()

    def at_detector(waves: Tensor) -> Tensor:
        return model.experiment.source.optics.at_detector(torch.fft.fft2(waves, norm="ortho"))

    shown = torch.zeros_like(cycles_per_px)
    at_once = 1 if probe.is_cpu else len(cycles_per_px)  # a CPU wants its waves in cache
    for index, patch in enumerate(patches):
        angle_rad = math.pi * index / SAMPLED_FRAMES
        along_px = y[:, None] * math.cos(angle_rad) + x * math.sin(angle_rad)
        exit_waves = probe * patch
        plain = at_detector(exit_waves)
        intensity = power(plain).sum(0)
        weights = 1 / ((intensity + DARK_FLOOR * intensity.mean()) * intensity.sum())
        for frequencies, of_those in zip(cycles_per_px.split(at_once), shown.split(at_once), strict=True):
            phase = 2 * math.pi * frequencies[:, None, None, None] * along_px
            gratings = torch.stack([phase.cos(), phase.sin()], 1)  # (frequencies, 2, 1, y, x)
            change = (at_detector(exit_waves * gratings) * plain.conj()).imag.sum(2)
            of_those += (change.square() * weights).sum((1, 2, 3))
    return shown / len(patches)


def log_boosts(problem: Problem, penalty: Penalty, cycles_per_px: Tensor) -> Tensor:
    """On all ranks together: of the phase's step, at each of some frequencies."""
    like = problem.experiment.zeros()
    measured = 0.5 / BLOCK_PX * 2.0 ** -torch.arange(OCTAVES).to(like)
    contrasts = _contrasts(problem, measured).nan_to_num(1.0)
    contrasts += (penalty.smooth + penalty.tv / TYPICAL_SLOPE) * (2 * math.pi * measured) ** 2
    # No octave gets more boost than a coarser one.
    contrasts = contrasts.flip(0).cummax(0).values.flip(0)
    by_octave = (LEAST_CONTRAST / contrasts).clamp(1, MAX_BOOST).log()
    octave = (-(2 * BLOCK_PX * cycles_per_px).log2()).clamp(0, OCTAVES - 1).to(like)
    finer = octave.long().clamp(max=OCTAVES - 2)
    return torch.lerp(by_octave[finer], by_octave[finer + 1], octave - finer)


def _block_means(image: Tensor) -> Tensor:
    return avg_pool2d(image[None], BLOCK_PX, ceil_mode=True)[0]


def _quick(blocks: float) -> int:
    return QUICK_MULTIPLE * math.ceil(blocks / QUICK_MULTIPLE)


def reach_in_blocks(canvas: Canvas) -> int:
    """How far from its territory a rank needs the blocks' gradients."""
    is_narrow = max(canvas.shape) <= MAX_NARROW_SIDE_PX
    reach_px = max(canvas.shape) if is_narrow else max(MIN_REACH_PX, *canvas.window)
    return math.ceil(reach_px / BLOCK_PX)


class CoarsePhase(Stateful):
    """Its methods run on all ranks together."""

    extra: Tensor  # (grid y, grid x // 2 + 1): the boost less 1, by frequency

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self._problem = problem
        model = problem.model
        self._blocks = model.territory.in_blocks(BLOCK_PX)
        self._reach = reach_in_blocks(model.canvas)
        self._halo = self._blocks.surroundings(self._reach)
        self.own_blocks = self._blocks.own
        self.wanted_blocks = self._halo.box
        self._is_narrow = max(model.canvas.shape) <= MAX_NARROW_SIDE_PX
        if self._is_narrow:
            self._grid = [_quick(PADDING * size / BLOCK_PX) for size in model.canvas.shape]
            self.padded = self._grid
        else:
            self._grid = 2 * [GRID_REACHES * self._reach]
            self.padded = [_quick(next_fast_len(size + self._reach)) for size in self._halo.box.shape]
        self.register_buffer("extra", model.experiment.zeros(self._grid[0], self._grid[1] // 2 + 1))
        self._gains = model.experiment.zeros(self.padded[0], self.padded[1] // 2 + 1)

    def measure(self, penalty: Penalty, epoch_in_stage: int) -> None:
        is_missing = not self._is_narrow and not self.extra.any()  # from a checkpoint with another grid
        if epoch_in_stage not in MEASURED_EPOCHS and not is_missing:
            return
        along_y = torch.fft.fftfreq(self._grid[0])
        along_x = torch.fft.rfftfreq(self._grid[1])
        cycles_per_px = torch.hypot(along_y[:, None], along_x) / BLOCK_PX
        self.extra.copy_(log_boosts(self._problem, penalty, cycles_per_px).expm1())

    def prepare(self) -> None:
        """Make the filter from what was last measured."""
        if self._is_narrow:
            self._gains.copy_(self.extra)
        else:  # one block short, as the boost is also needed one block beyond the territory
            self._gains.copy_(gains_of(tapered_taps(self.extra, self._reach - 1), self.padded))

    def borrow_(self, grids: Tensor) -> None:
        """Fill in the other ranks' part of (..., y, x) grids that begin with the wanted blocks."""
        if self._blocks.is_split:
            self._halo.borrow_([grids[self.own_blocks.inside(self.wanted_blocks)]], [grids])

    def filtered(self, weighted: Tensor, norm: str = "backward") -> Tensor:
        """(padded y, padded x), from the wanted blocks. `norm` is that of the inverse FFT."""
        spectrum = torch.fft.rfft2(weighted, s=self.padded).mul_(self._gains)
        return torch.fft.irfft2(spectrum, s=self.padded, norm=norm)

    def boost_rad(self, by_phase: Tensor, weights: Tensor) -> Tensor:
        """The further step of each block's phase, from the blocks' mean gradient by it and their weights.

        It has a border of one block, for interpolation.
        """
        roots = weights.sqrt()
        ((weighted, roots),) = self._halo.fetched(torch.stack([by_phase * roots, roots]))
        boost_rad = self.filtered(weighted)[: len(roots), : roots.shape[1]] * roots
        bordered_rad = pad(boost_rad[None], (1, 1, 1, 1), mode="replicate")[0]
        own = self.own_blocks
        shifted = own._replace(bottom=own.bottom + 2, right=own.right + 2)
        return bordered_rad[shifted.inside(self._halo.box)].contiguous()

    def further_step_rad(self, by_phase: Tensor, curvature: Tensor | None, weights: Tensor) -> Tensor:
        """That of each pixel. All are (y, x), and the first two are as from `Object.by_phase`."""
        by_block = _block_means(by_phase)
        if curvature is not None:
            by_block /= _block_means(curvature).clamp_(min=1)
        coarse_rad = self.boost_rad(by_block, _block_means(weights))
        phase_rad = interpolate(coarse_rad[None, None], scale_factor=BLOCK_PX, mode="bilinear")[0, 0]
        return phase_rad[BLOCK_PX:, BLOCK_PX:][: len(by_phase), : by_phase.shape[1]]

    def step_from_(self, gradient: Tensor, weights: Tensor, factors: SliceSteps) -> Tensor:
        """Turn a (slices, y, x, 2) gradient into a step, given the (y, x) weights of fine detail."""
        specimen = self._problem.model.object
        (_, shared_phase_factor), _ = factors.by_part(len(gradient))
        phase_rad = self.further_step_rad(*specimen.by_phase(gradient), weights * shared_phase_factor)
        step = weigh_slices_(gradient, weights, factors)
        specimen.add_phase_(step, phase_rad)
        return step

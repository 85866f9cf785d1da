"""All the unknowns of a reconstruction, and the forward model that they make."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from ptyrecon.cluster.boxes import Box
from ptyrecon.model.correction import Correction
from ptyrecon.model.experiment import Experiment
from ptyrecon.model.objects import Object
from ptyrecon.model.probe import Probe
from ptyrecon.model.stretch import Stretch
from ptyrecon.model.unknown import Unknown
from ptyrecon.model.view import View
from ptyrecon.model.warping import sampled
from ptyrecon.partition.territories import box_under
from ptyrecon.physics.forward_model import ForwardModel
from ptyrecon.physics.operator import Setup
from ptyrecon.physics.optics import SLOPE_REACH_PX
from ptyrecon.physics.windows import locate

# Fewer slices may well be separate layers.
MIN_CONTINUOUS_SLICES = 4


class Model(nn.Module):
    def __init__(
        self, experiment: Experiment, specimen: Object, probe: Probe, corrections: Sequence[Correction]
    ) -> None:
        super().__init__()
        self.experiment = experiment
        self.object = specimen
        self.territory = specimen.territory
        self.probe = probe
        self.corrections = {correction.name: correction for correction in corrections}
        for correction in corrections:
            self.add_module(correction.name, correction)
        self.forward_model = self.forward_model_in(experiment.setup)
        self.canvas = experiment.canvas
        self.slices = experiment.setup.slices
        self.locate = locate  # until a stage puts its kernel's in its place
        self.began_empty = True  # and not from an earlier result
        self.began_coarse = False  # with a fit on a coarser grid, before its first epoch
        self.probe_is_hidden = False  # behind a beamstop, so that it cannot be refined
        self.given_probe_scale: float | None = None  # the factor that brought a given probe to the counts

    @property
    def began_blind(self) -> bool:
        """Whether its first epoch knew nothing of the object."""
        return self.began_empty and not self.began_coarse

    @property
    def is_continuous(self) -> bool:
        """Whether its slices stand for a continuous potential."""
        return self.object.is_unwrapped and self.slices >= MIN_CONTINUOUS_SLICES

    def forward_model_in(self, setup: Setup) -> ForwardModel:
        return ForwardModel(setup, [each.operator for each in self.corrections.values() if each.operator])

    def unknowns(self, names: Collection[str] | None = None) -> dict[str, Unknown]:
        """All of them, or those of the names that a stage's `refine` lists."""
        every: list[Unknown] = [self.object, self.probe, *self.corrections.values()]
        return {unknown.name: unknown for unknown in every if names is None or unknown.is_among(names)}

    def project_(self) -> None:
        for unknown in self.unknowns().values():
            unknown.project_()

    def view(self, margin_px: int = SLOPE_REACH_PX, earlier: Box | None = None) -> View:
        """On all ranks together: the object under this rank's frames where they now are, and a margin."""
        box = self.territory.canvas
        if self.territory.is_split:
            corners, _ = self.located(self.experiment.own_frames)
            under = box_under(corners.cpu().numpy(), self.canvas.window)
            box = under.widened(margin_px, within=box) if len(corners) else under
        return View(self.object, box, earlier)

    def shared_values(self) -> dict[str, Tensor]:
        """On all ranks together: what a kernel needs beside a batch of this rank's frames."""
        return self.shared_values_with(self.view().for_kernel())

    def shared_values_with(self, of_object: dict[str, Tensor]) -> dict[str, Tensor]:
        values = {**of_object, "probe": self.probe.as_complex}
        for correction in self.corrections.values():
            correction.offer_(values)
        return values

    def own_values(self, frames: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """The corners and the own values of a batch of these frames."""
        values: dict[str, Tensor] = {}
        for correction in self.corrections.values():
            correction.offer_(values, frames)
        corners, values["positions"] = self.located(frames)
        return corners, values

    def located(self, frames: Tensor, further_px: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The corners and shifts of frames where they now are, or further. They stay on the canvas."""
        offered = [further_px, *(each.moves_px(frames) for each in self.corrections.values())]
        return self.locate(
            self.experiment.recorded_windows, frames, [each for each in offered if each is not None]
        )

    def centres_px(self) -> Tensor:
        """(all frames, 2): where the middle of each frame's probe lies on the canvas."""
        device = self.experiment.device
        corners, shifts_px = self.located(torch.arange(self.experiment.num_frames, device=device))
        return corners + shifts_px + torch.tensor(self.canvas.window, device=device) // 2

    def stretches(self, refine: Collection[str]) -> list[Stretch]:
        return [each for each in self.unknowns(refine).values() if isinstance(each, Stretch)]

    def move_scan_(self, moves_px: Tensor, refine: Collection[str]) -> Tensor:
        """Add (all frames, 2) moves: their scales to any refined stretches, and the rest to the positions.

        Returns the (2,) move that all frames have made beyond that.
        """
        if stretches := self.stretches(refine):
            before_px = self.centres_px()
            offsets_px = before_px - before_px.mean(0)
            fields_px = torch.stack(
                [offsets_px * offsets_px.new_tensor(each.axes) for each in stretches]
            ).flatten(1)
            # Single frames' own steps may have stretched the scan too.
            so_far_px = self.corrections["positions"].value if "positions" in refine else 0
            inverse = torch.linalg.pinv(fields_px @ fields_px.T, hermitian=True)
            for stretch, share in zip(
                stretches, inverse @ fields_px @ (moves_px + so_far_px).flatten(), strict=True
            ):
                stretch.value -= share.log1p()
            moves_px = moves_px - (self.centres_px() - before_px)
        if "positions" not in refine:
            return -moves_px.mean(0)
        self.corrections["positions"].value += moves_px
        return moves_px.new_zeros(2)

    def turn_pupil_(self, phase_rad: Tensor) -> None:
        """Add a (y, x) phase to the probe's spectrum."""
        for spectra in self.probe_spectra():
            spectra.mul_(torch.exp(1j * phase_rad))

    def probe_spectra(self) -> list[Tensor]:
        """Views of all that adds to the probe, each (planes, y, x) complex."""
        basis = self.corrections.get("probe_basis")
        return [self.probe.as_complex, *([torch.view_as_complex(basis.value)] if basis else [])]

    def warp_object_(self, sources_px: Tensor, slices: slice = slice(None)) -> None:
        """Give each pixel of the territory, in these slices, what lies at its (y, x, 2) source."""
        images = [self.object.value]
        if "object_modes" in self.corrections:
            images += self.corrections["object_modes"].value.unbind()
        for image in images:
            image[slices] = sampled(image[slices], sources_px, self.territory)

    @property
    def positions_m(self) -> np.ndarray:
        """(all frames, 2)."""
        recorded_m = self.experiment.source.positions_m
        if "positions" not in self.corrections:
            return recorded_m
        return recorded_m + self.corrections["positions"].value.cpu().double().numpy() * self.canvas.pixel_m

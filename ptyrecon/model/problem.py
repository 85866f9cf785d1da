"""What every engine works on."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.geometry import Optics
from ptyrecon.data.lanes import Partition
from ptyrecon.data.scan import Scan
from ptyrecon.kernels.selector import best_kernel
from ptyrecon.model.model import Model
from ptyrecon.physics.batch import Batch
from ptyrecon.physics.detector import Detector

# A long pass looks for a stop after so many rounds of the lanes, or so many pixels on all ranks together.
ROUNDS_PER_POLL = 12
PIXELS_PER_POLL = 2**22


class Problem:
    """A model, this rank's frames, and the kernel that connects them."""

    def __init__(
        self, model: Model, scan: Scan, partition: Partition, optics: Optics, spacing_m: float, ranks: Ranks
    ) -> None:
        """`spacing_m` is the distance between slices."""
        self.model, self.scan, self.partition, self.optics, self.ranks = model, scan, partition, optics, ranks
        self.dtype, self.device = model.probe.split.dtype, ranks.device
        # Every rank calls this together, in the middle of long work. It may raise Stopped.
        self.poll: Callable[[], None] = lambda: None
        self.rounds_per_poll = min(
            ROUNDS_PER_POLL, 1 + PIXELS_PER_POLL // (partition.global_batch_size * scan.good.numel())
        )
        good = None if scan.good.all() else scan.good.to(self.device, self.dtype)
        near = optics.near_propagator()
        self.kernel = best_kernel(
            optics.propagator(spacing_m if model.slices > 1 else 0).to(self.device, self.dtype.to_complex()),
            Detector(good, model.background),
            None if near is None else near.to(self.device, self.dtype.to_complex()),
        )
        self.own_frames = torch.from_numpy(scan.frames).to(self.device)  # (rows,): the frame in each row
        self.training_frames = torch.from_numpy(partition.training).to(self.device)  # of all ranks
        corners, shifts_px = model.canvas.locate(model.recorded_m)
        self._corners = torch.from_numpy(corners).to(self.device)  # (all frames, 2), as recorded
        self._shifts_px = torch.from_numpy(shifts_px).to(self.device, self.dtype)  # the same
        self._last_corner = torch.tensor(
            np.subtract(model.canvas.shape, model.canvas.window), device=self.device
        )

    def located(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        """The corners and shifts of frames at their present positions, which stay on the canvas."""
        corners, shifts_px = self._corners[frames], self._shifts_px[frames]
        if self.model.moves_px is None:
            return corners, shifts_px
        shifts_px += self.model.moves_px[frames].nan_to_num_()
        # A blown-up state must reach the guard, and not an index error.
        moved = torch.minimum((corners + shifts_px.round().long()).clamp_(min=0), self._last_corner)
        return moved, shifts_px - (moved - corners)

    def batch(self, rows: Tensor) -> Batch:
        frames, log_flux = self.own_frames[rows], self.model.log_flux
        flux = None if log_flux is None else log_flux[frames].exp()
        return Batch(self.scan.counts.select(rows), *self.located(frames), rows, flux)

    def own_rows(self, rounds: np.ndarray, merged: int = 1) -> list[Tensor]:
        """This rank's rows for each group of `merged` rounds of a (rounds, lanes) table of frames."""
        own = self.partition.own(rounds, self.ranks.rank)
        rows = [self.scan.rows_of(own[start : start + merged]) for start in range(0, len(own), merged)]
        self.scan.counts.expect(rows)
        return (
            list(torch.from_numpy(np.concatenate(rows)).to(self.device).split(list(map(len, rows))))
            if rows
            else []
        )

    def batches(self, rounds: np.ndarray) -> Iterator[Batch]:
        """This rank's share of a long pass, during which a stop is noticed."""
        for index, rows in enumerate(self.own_rows(rounds, self.rounds_per_poll)):
            if index:
                self.poll()
            yield self.batch(rows)

    def constrain_(self) -> None:
        """Return every unknown to its allowed values."""
        model = self.model
        model.object.constrain_()
        if model.background is not None:
            model.background.clamp_(min=0)
        if model.moves_px is not None:
            recorded_px = self._corners + self._shifts_px
            model.moves_px.clamp_(-recorded_px, self._last_corner - recorded_px)

    def share_frame_unknowns(self) -> None:
        """Give every rank the positions and fluxes that the frames' owners hold."""
        for tensor in self.model.unknowns(("positions", "flux")).values():
            own = tensor[self.own_frames]
            self.ranks.sum_(tensor.zero_().index_copy_(0, self.own_frames, own))

"""What every engine works on: a model, this rank's frames, and the kernel that connects them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.design.stages import Stage
from ptyrecon.kernels.base import Kernel
from ptyrecon.kernels.cuda.kernel import CudaKernel
from ptyrecon.kernels.cuda.program import Program
from ptyrecon.messages import RunWarning
from ptyrecon.model.false_ring import without_false_ring
from ptyrecon.model.model import Model
from ptyrecon.model.unknown import Scope
from ptyrecon.physics.batch import Batch, Gradients, SharedValues
from ptyrecon.physics.comparisons import FitCounts
from ptyrecon.physics.noise import Noise

# A long pass looks for a stop after so many rounds of the lanes, or so many pixels on all ranks together.
ROUNDS_PER_POLL = 12
PIXELS_PER_POLL = 2**22
GPU_POLL_FACTOR = 16
CPU_BATCH_PIXELS = 2**20
SAMPLED_BATCH_PIXELS = 2**17


class Problem:
    stage: Stage  # the present one
    kernel: Kernel  # of all good pixels
    fitting_kernel: Kernel  # of those that are fitted, which are mostly the same
    program: Program | None  # where the kernel is CUDA's, which then also serves the engines' steps

    def __init__(self, model: Model, ranks: Ranks) -> None:
        self.model = model
        self.ranks = ranks
        self.experiment = model.experiment
        self.scan = model.experiment.scan
        self.partition = model.experiment.partition
        self.dtype = model.experiment.dtype
        self.device = model.experiment.device
        self.warnings: list[RunWarning] = []  # the Trainer takes them at the end of each epoch
        # Every rank calls this together, in the middle of long work. It may raise Stopped.
        self.poll: Callable[[], None] = lambda: None
        round_pixels = self.partition.global_batch_size * self.scan.good.numel()
        self.rounds_per_poll = min(ROUNDS_PER_POLL, 1 + PIXELS_PER_POLL // round_pixels)
        # A pass in which nothing is updated takes so many at once.
        self.rounds_per_batch = self.rounds_per_poll * GPU_POLL_FACTOR
        if self.device.type == "cpu":  # where more would only take memory
            self.rounds_per_batch = min(self.rounds_per_poll, 1 + CPU_BATCH_PIXELS // round_pixels)

    def begin_stage(self, stage: Stage, kind: type[Kernel]) -> None:
        self.stage = stage
        self.kernel = self.fitting_kernel = kind(self.model.forward_model)
        if setup := without_false_ring(self.model):
            self.fitting_kernel = kind(self.model.forward_model_in(setup))
        self.program = self.kernel.program if isinstance(self.kernel, CudaKernel) else None
        self.model.locate = self.kernel.locate

    def batch(self, rows: Tensor) -> Batch:
        corners, own_values = self.model.own_values(self.experiment.own_frames[rows])
        counts, is_recorded = self.scan.select(rows, self.dtype)
        return Batch(counts, corners, rows, own_values, is_recorded)

    def own_rows(self, rounds: np.ndarray, merged: int = 1) -> list[Tensor]:
        """This rank's rows for each group of `merged` rounds of a (rounds, lanes) table of frames."""
        own = self.partition.own(rounds, self.ranks.rank)
        groups = [self.scan.rows_of(own[start : start + merged]) for start in range(0, len(own), merged)]
        self.scan.counts.expect(groups)
        if not groups:
            return []
        joined = torch.from_numpy(np.concatenate(groups)).to(self.device)  # one transfer for all
        return list(joined.split([len(rows) for rows in groups]))

    def batches(self, rounds: np.ndarray) -> Iterator[Batch]:
        """This rank's share of a long pass, during which a stop is noticed."""
        for index, rows in enumerate(self.own_rows(rounds, self.rounds_per_batch)):
            if index:
                self.poll()
            yield self.batch(rows)

    def sampled_batches(self, count: int) -> Iterator[Batch]:
        """This rank's share of up to so many training frames, from all over the scan."""
        training = self.partition.training
        sampled = training[np.linspace(0, len(training) - 1, count).round().astype(int)]
        rows = torch.from_numpy(self.scan.rows_of(np.intersect1d(sampled, self.scan.frames)))
        parts = rows.to(self.device).split(max(1, SAMPLED_BATCH_PIXELS // self.scan.good.numel()))
        return (self.batch(part) for part in parts if len(part))

    def modelled_counts(self, shared: SharedValues, batch: Batch) -> Tensor:
        """(frames, y, x), zero where a pixel is not fitted."""
        return torch.cat([counts.clone() for _, counts in self.fitting_kernel.expected_counts(shared, batch)])

    def fit_counts(
        self, batches: Iterable[Batch], noise: Noise, gradients: Gradients | None = None
    ) -> Tensor:
        """On all ranks together: the `Figures` of this rank's batches.

        `gradients` are overwritten with those by the unknowns. The object's is on the territory. If that is
        split it holds all ranks' frames, and otherwise this rank's, like the other gradients.
        """
        gradients = gradients or Gradients()
        view = self.model.view(margin_px=0)
        shared = self.model.shared_values_with(view.for_kernel())
        if "object" not in gradients:
            return self.fitting_kernel.run(shared, batches, FitCounts(noise), gradients)
        owned = gradients.summed["object"]
        in_view = view.zeros_like(owned) if view.is_split else owned
        gradients = replace(gradients, summed={**gradients.summed, "object": in_view})
        figures = self.fitting_kernel.run(shared, batches, FitCounts(noise), gradients)
        view.pull_back_(in_view)
        view.deposit_([in_view])
        owned.copy_(view.own_part(in_view))
        return figures

    def share_rows_(self, by_frame: Tensor) -> None:
        """Give every rank those rows of an (all frames, ...) array that the frames' owners hold."""
        own_frames = self.experiment.own_frames
        own = by_frame[own_frames]
        self.ranks.sum_(by_frame.zero_().index_copy_(0, own_frames, own))

    def share_frame_unknowns(self) -> None:
        for correction in self.model.corrections.values():
            if correction.scope is Scope.FRAME:
                self.share_rows_(correction.value)

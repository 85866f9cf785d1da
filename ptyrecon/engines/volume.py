"""Gradient steps on a volume, from the frames of a few whole scans at a time.

The logarithm of a projection is linear in the voxels (Gürsoy, Opt. Lett. 42, 3169, 2017). So a step projects
them, runs the usual kernel on those images, and back-projects its gradient.
"""

from dataclasses import replace

import torch
from torch import Tensor

from ptyrecon.cluster.buffer import FlatBuffer
from ptyrecon.design.stages import Stage
from ptyrecon.engines.base import TALLY, Epoch
from ptyrecon.engines.batched import BatchedEngine
from ptyrecon.engines.momentum import MOMENTUM, nesterov_
from ptyrecon.engines.preconditioners.probe_shape import ProbeShape
from ptyrecon.engines.preconditioners.step_sizes import decay
from ptyrecon.engines.view_steps import ViewSteps
from ptyrecon.engines.voxel_step import VoxelStep
from ptyrecon.model.light import mean_illumination
from ptyrecon.model.problem import Problem
from ptyrecon.model.volume import Volume
from ptyrecon.physics.batch import Batch
from ptyrecon.physics.comparisons import FitCounts
from ptyrecon.physics.noise import NOISE_MODELS
from ptyrecon.physics.optics import power

PROBE_STEP = 0.3
# Of their usual shares, as a volume gives way to a single frame less than an image does.
CORRECTION_STEP = 0.5
DECAY_POWER = 0.1  # for each epoch in which the steps shrink
LIKE_A_VIEWS = ("positions", "flux", "beam_shift")  # its shift, and its plane


class VolumeEngine(BatchedEngine):
    probe_velocity: Tensor  # like the probe's real-split unknown
    light: Tensor  # (y, x) on the territory, in counts
    _volume: Volume

    on_territory = ("light",)

    def __init__(self, stage: Stage, problem: Problem) -> None:
        volume = problem.model.object
        assert isinstance(volume, Volume)
        views = volume.views
        shapes = ViewSteps.shapes(volume)
        moves_volume = "object" in stage.refine
        super().__init__(stage, problem, shapes | {"voxels": volume.voxels.shape if moves_volume else (0,)})
        vars(self)["_volume"] = volume  # not as a submodule, which a checkpoint would hold twice
        self.view_steps = ViewSteps(problem, volume)
        self.voxel_step = VoxelStep(problem, volume) if moves_volume else None
        self.register_buffer("probe_velocity", torch.zeros_like(problem.model.probe.value))
        self.register_buffer("light", problem.experiment.zeros(*volume.territory.own.shape))
        scans = torch.arange(len(views.frames)).repeat_interleave(torch.from_numpy(views.frames))
        self._scan_of_row = scans[problem.scan.frames].to(problem.device)
        self._probe_shape = None if problem.experiment.is_near else ProbeShape(problem.scan, boldness=1)

    def begin_epoch(self, epoch: Epoch) -> None:
        problem = self.problem
        torch.mul(mean_illumination(problem.model), problem.experiment.num_frames, out=self.light)
        if self.voxel_step:
            self.voxel_step.begin_epoch(self.light.view(-1, *self._volume.views.band))
        self.view_steps.begin_epoch()
        self.corrections.measure_curvature()

    def _pace(self, epoch: Epoch) -> float:
        return epoch.step_scale * decay(self.stage, epoch.in_stage + epoch.share_done, DECAY_POWER)

    def _on_strip(self, rows: Tensor, place: int) -> Batch:
        """The frames of one scan, on a strip whose band at that place is theirs."""
        height, _ = self._volume.views.band
        batch = self.problem.batch(rows)
        corners = batch.corners.clone()
        tops = corners[:, 0] - height * self._scan_of_row[rows]
        corners[:, 0] = tops.clamp(0, height - self.problem.model.canvas.window[0]) + place * height
        return replace(batch, corners=corners)

    def compute_gradients(self, rows: Tensor, epoch: Epoch) -> FlatBuffer:
        self.set_shares(replace(epoch, step_scale=CORRECTION_STEP * epoch.step_scale))
        self.sums.flat.zero_()
        if not len(rows):  # as a sector may be one scan short
            return self.sums
        problem = self.problem
        volume = self._volume
        scans, sizes = torch.stack(self._scan_of_row[rows].unique_consecutive(return_counts=True)).tolist()
        projections = volume.projections(scans)
        transmission = volume.transmission_of(projections + volume.drifts(scans))
        gradient = torch.empty_like(transmission)
        strip = (1, -1, volume.views.band[1])
        figures = problem.fitting_kernel.run(
            problem.model.shared_values_with({"object": transmission.view(strip)}),
            (self._on_strip(of_scan, place) for place, of_scan in enumerate(rows.split(sizes))),
            FitCounts(NOISE_MODELS[self.noise_name()]),
            self.gradients_into(gradient.view(strip)),
        )
        self.note_batch(rows, figures)
        volume.pull_back_(gradient, transmission)
        light = self.light.view(-1, *volume.views.band)[[scan - volume.own_scans.start for scan in scans]]
        self.view_steps.measure_(self.sums, scans, projections, gradient, light * power(transmission))
        if self.voxel_step:
            self.sums["voxels"].copy_(volume.back_project(gradient, scans))
        return self.sums

    def update(self, epoch: Epoch) -> None:
        pace = self._pace(epoch)
        tally = dict(zip(TALLY, self.sums["tally"].tolist(), strict=True))
        self.view_steps.note(self.sums)
        self.update_shared()
        if "probe" in self.stage.refine and not self.problem.model.probe_is_hidden:
            self._step_probe(pace * PROBE_STEP)
        if self.voxel_step:
            # A pixel's loss is about the variance of its amplitude, whatever the unit of the counts.
            variance = tally["loss"] / tally["frames"] / int(self.problem.scan.good.sum())
            share_done = (epoch.in_stage + epoch.share_done) / self.stage.epochs
            self.voxel_step.take(self.sums["voxels"], pace, variance, share_done)

    def _step_probe(self, size: float) -> None:
        problem = self.problem
        probe = problem.model.probe
        transmitted = problem.scan.counts_per_frame / power(probe.as_complex).sum()
        step = self.sums["probe"].mul_(size / (2 * problem.partition.global_batch_size * transmitted))
        if self._probe_shape:
            self._probe_shape.weigh_(torch.view_as_complex(step), probe.as_complex)
        nesterov_(probe.value, self.probe_velocity, step, MOMENTUM)

    def _recenter_by_scan_(self) -> None:
        """What all frames of a scan share is its view's to correct. Both together would overshoot."""
        frames = self._volume.views.frames.tolist()
        for name in self.corrections.steppers.keys() & LIKE_A_VIEWS:
            for of_scan in self.problem.model.corrections[name].value.split(frames):
                of_scan -= of_scan.mean(0)

    def finish_epoch(self, epoch: Epoch) -> Tensor:
        self.view_steps.take(self._pace(replace(epoch, share_done=1.0)))
        self.corrections.fit_held_out(NOISE_MODELS[self.noise_name()])
        self.corrections.recenter_(epoch)
        self._recenter_by_scan_()
        self.problem.model.project_()
        return self.empty_tally()

    def drop_momentum(self) -> None:
        if self.voxel_step:
            self.voxel_step.velocity.zero_()
        self.probe_velocity.zero_()
        self.view_steps.velocity.zero_()

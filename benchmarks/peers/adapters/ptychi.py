"""Pty-Chi: LSQML, with Nesterov's momentum on the object."""

import numpy as np
from ptychi import api
from ptychi.api.task import PtychographyTask

from peers.problem import Estimate, Problem
from peers.progress import Progress


def reconstruct(
    problem: Problem,
    epochs: int,
    progress: Progress,
    *,
    batch_size: int,
    object_step: float,
    probe_step: float,
    decay: float,
    momentum: float,
    damping: float,
    noise: str,
    depth_smoothing: float = 0,
) -> None:
    options = api.LSQMLOptions()
    options.data_options.wavelength_m = problem.wavelength_m

    solver = options.reconstructor_options
    solver.default_device = api.Devices.CPU
    solver.random_seed = 0
    solver.batch_size = batch_size
    solver.noise_model = api.NoiseModels(noise)
    solver.preconditioning_damping_factor = damping
    # That would spend an epoch on a probe that already fits the counts.
    solver.rescale_probe_intensity_in_first_epoch = False

    options.object_options.pixel_size_m = problem.pixel_m
    if problem.slices > 1:
        options.object_options.slice_spacings_m = [problem.slice_m] * (problem.slices - 1)
        options.object_options.multislice_regularization.enabled = depth_smoothing > 0
        options.object_options.multislice_regularization.weight = depth_smoothing
        options.object_options.multislice_regularization.unwrap_phase = False
    # Through torch's optimiser, since LSQML's own momentum needs compact batches.
    options.object_options.optimizer_params = {"momentum": momentum, "nesterov": True}
    for unknown, step in ((options.object_options, object_step), (options.probe_options, probe_step)):
        unknown.step_size = step
        unknown.optimization_plan.step_size_scheduler_class = "ExponentialLR"
        unknown.optimization_plan.step_size_scheduler_options = {"gamma": decay}

    empty = problem.empty_object()
    from_middle_px = np.float32(problem.positions_px - np.round(np.divide(empty.shape[1:], 2)))
    task = PtychographyTask(
        options,
        diffraction_data=problem.frames,
        object_data=empty,
        probe_data=problem.probe[np.newaxis] / problem.frame_px,  # its FFT is not unitary
        probe_position_y_px=from_middle_px[:, 0],
        probe_position_x_px=from_middle_px[:, 1],
    )
    progress.start()
    for _ in range(epochs):
        task.run(1)
        transmission = task.get_data_to_cpu("object", as_numpy=True)
        probe = task.get_data_to_cpu("probe", as_numpy=True)[0]
        progress.end_epoch(Estimate(transmission, probe, problem.origin_m))

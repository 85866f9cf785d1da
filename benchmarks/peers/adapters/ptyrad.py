"""PtyRAD: Adam on the object's amplitude and phase, with a Poisson loss."""

import math
from typing import Any

import numpy as np
import torch
from ptyrad.core import PtychoModel
from ptyrad.params import PtyRADParams
from ptyrad.solver import PtyRADSolver, reconstruction

from peers.problem import Estimate, Problem
from peers.progress import Progress

ENERGY_KV = 300
WAVELENGTH_A = 0.0196875  # at that energy
PIXEL_A = 0.15


def _inputs(problem: Problem) -> dict[str, Any]:
    # X-ray mode fails in 1.0.0, so each scan is posed as electrons with the same Fresnel number of a slice.
    spread_px2 = problem.wavelength_m * problem.slice_m / problem.pixel_m**2
    slice_a = spread_px2 * PIXEL_A**2 / WAVELENGTH_A
    rows = math.isqrt(len(problem.frames))
    return {
        "meas_source": "custom",
        "meas_params": problem.frames,
        "meas_Npix": problem.frame_px,
        "meas_calibration": {"mode": "dx", "value": PIXEL_A},
        "probe_source": "custom",
        "probe_params": problem.probe,
        "probe_pmode_max": len(problem.probe),
        "probe_kv": ENERGY_KV,
        "obj_source": "custom",
        "obj_params": problem.empty_object()[np.newaxis],
        "obj_Nlayer": problem.slices,
        "obj_slice_thickness": slice_a or 1.0,
        "pos_source": "custom",
        "pos_params": problem.corners_px,
        "pos_scan_rand_std": None,
        "pos_N_scan_slow": rows,
        "pos_N_scan_fast": rows,
        # These are required, but the arrays above take their place.
        "pos_scan_step_size": 1.0,
        "probe_conv_angle": 20.0,
        "probe_aberrations": {"C10": 0},
    }


def reconstruct(
    problem: Problem,
    epochs: int,
    progress: Progress,
    *,
    batch_size: int,
    object_step: float,
    amplitude_share: float,
    probe_step: float,
    decay: float,
    loss_floor: float,
    depth_blur_slices: float = 0,
) -> None:
    constraints = {
        "pos_recenter": {"start_iter": None},
        "obj_rblur": {"start_iter": None},
        "obja_thresh": {"start_iter": None},
        "obj_zblur": {"std": depth_blur_slices},
    }
    params = PtyRADParams(
        init_params=_inputs(problem),
        model_params={
            "optimizer_params": {"name": "Adam", "configs": {"fused": True}},
            "scheduler_params": {"name": "ExponentialLR", "configs": {"gamma": decay}},
            "update_params": {
                "objp": {"start_iter": 1, "lr": object_step},
                "obja": {"start_iter": 1, "lr": object_step * amplitude_share},
                "probe": {"start_iter": 1, "lr": probe_step},
                "probe_pos_shifts": {"start_iter": None, "lr": 0},
            },
        },
        loss_params={"loss_single": {"state": False}, "loss_poissn": {"state": True, "eps": loss_floor}},
        constraint_params=constraints,
        recon_params={"BATCH_SIZE": {"size": batch_size}, "SAVE_ITERS": None},
    ).model_dump()

    # The steps of `PtyRADSolver.reconstruct`, which cannot be looked at between epochs.
    solver = PtyRADSolver(params, device="cpu", seed=0)
    model = PtychoModel(solver.init.init_variables, params["model_params"], device="cpu")
    optimizer = reconstruction.create_optimizer(model.optimizer_params, model.optimizable_params)
    scheduler = reconstruction.create_scheduler(model.scheduler_params, optimizer)
    _, batches, _ = reconstruction.prepare_recon(model, solver.init, params)
    progress.start()
    for epoch in range(1, epochs + 1):
        reconstruction.toggle_grad_requires(model, epoch)
        reconstruction.recon_step(
            batches=[torch.from_numpy(batch) for batch in batches],
            grad_accumulation=1,
            model=model,
            optimizer=optimizer,
            scheduler=scheduler,
            loss_fn=solver.loss_fn,
            constraint_fn=solver.constraint_fn,
            niter=epoch,
            compute_loss_fn=reconstruction.compute_loss,
        )
        transmission = torch.polar(model.opt_obja[0], model.opt_objp[0])
        probe = torch.view_as_complex(model.opt_probe)
        progress.end_epoch(
            Estimate(transmission.numpy(force=True), probe.numpy(force=True), problem.origin_m)
        )

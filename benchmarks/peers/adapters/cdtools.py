"""CDTools: Adam on the logarithm of a single slice, with a Poisson loss."""

import numpy as np
import torch
from cdtools.datasets import Ptycho2DDataset
from cdtools.models import FancyPtycho
from cdtools.reconstructors import AdamReconstructor
from cdtools.tools.interactions import translations_to_pixel

from peers.problem import MARGIN_PX, Estimate, Problem
from peers.progress import Progress

DISTANCE_M = 2.0  # any will do, with the detector pixel that gives the same object pixel


def _dataset(problem: Problem) -> Ptycho2DDataset:
    detector_pixel_m = problem.wavelength_m * DISTANCE_M / (problem.frame_px * problem.pixel_m)
    # Its laboratory's x and y run against the detector's columns and rows.
    basis_m = -detector_pixel_m * np.array([[0, 1], [1, 0], [0, 0]])
    translations_m = np.zeros((len(problem.frames), 3), np.float32)
    translations_m[:, :2] = -problem.positions_m[:, ::-1]
    geometry = {"basis": basis_m, "distance": DISTANCE_M}
    return Ptycho2DDataset(
        translations_m, problem.frames, wavelength=problem.wavelength_m, detector_geometry=geometry
    )


def reconstruct(
    problem: Problem,
    epochs: int,
    progress: Progress,
    *,
    batch_size: int,
    object_step: float,
    probe_step: float,
    decay: float,
) -> None:
    torch.manual_seed(0)
    dataset = _dataset(problem)
    model = FancyPtycho.from_dataset(
        dataset, n_modes=len(problem.probe), exponentiate_obj=True, loss="poisson_nll", obj_padding=MARGIN_PX
    )
    peak = float(abs(problem.probe).max())
    model.probe_norm.fill_(peak)
    model.probe.data = torch.from_numpy(problem.probe / peak)
    # The scans have none of these faults, and no other program fits them.
    model.translation_offsets.requires_grad_(False)
    model.weights.requires_grad_(False)
    model.background.requires_grad_(False)

    # It lays out the object by itself.
    corners_px = translations_to_pixel(model.obj_basis, dataset.translations) - model.min_translation
    origin_m = problem.origin_m + (problem.corners_px - corners_px.numpy()).mean(0) * problem.pixel_m

    solver = AdamReconstructor(model, dataset, lr_factors={"probe": probe_step / object_step})
    progress.start()
    for epoch in range(epochs):
        for _ in solver.optimize(1, batch_size, object_step * decay**epoch, thread=False):
            pass  # it works only while it is iterated
        transmission = torch.exp(1j * model.obj).numpy(force=True)[np.newaxis]
        progress.end_epoch(Estimate(transmission, model.probe.numpy(force=True), origin_m))

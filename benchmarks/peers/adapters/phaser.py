"""phaser: its gradient engine on JAX, with Nesterov's Adam and a Poisson loss."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import pane
from phaser.execute import prepare_for_engine
from phaser.hooks import EngineHook
from phaser.observer import Observer
from phaser.state import IterState, ObjectState, Patterns, ProbeState, ReconsState, ScanState
from phaser.utils.num import Sampling
from phaser.utils.object import ObjectSampling

from peers.problem import Estimate, Problem
from peers.progress import Progress

ANGSTROM_M = 1e-10


class _Reporter(Observer):
    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def start_engine(self, state: ReconsState) -> None:
        self._progress.start()

    def update_iteration(self, state: ReconsState, *_: Any) -> None:
        # The engine may have padded the object.
        origin_m = np.asarray(state.object.sampling.corner) * ANGSTROM_M
        estimate = Estimate(np.asarray(state.object.data), np.asarray(state.probe.data), origin_m)
        self._progress.end_epoch(estimate)


def _first_state(problem: Problem) -> ReconsState:
    pixel_a = (problem.pixel_m / ANGSTROM_M,) * 2
    positions_a = np.float32(problem.positions_m / ANGSTROM_M)
    empty = problem.empty_object()
    grid = ObjectSampling(empty.shape[1:], np.array(pixel_a), problem.origin_m / ANGSTROM_M)
    thicknesses_a = [problem.slice_m / ANGSTROM_M] * problem.slices if problem.slices > 1 else []
    return ReconsState(
        iter=IterState.empty(),
        wavelength=problem.wavelength_m / ANGSTROM_M,
        probe=ProbeState(Sampling(problem.probe.shape[1:], sampling=pixel_a), problem.probe),
        object=ObjectState(grid, empty, np.array(thicknesses_a, np.float32)),
        scan=ScanState(positions_a, positions_a.copy()),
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
    momentum: float,
    loss_floor: float,
    depth_blur_slices: float = 0,
) -> None:
    solvers = {
        unknown: {
            "type": "adam",
            "nesterov": True,
            "b1": momentum,
            "learning_rate": {"type": "expr", "expr": f"{step} * {decay} ** (i - 1)"},
        }
        for unknown, step in (("object", object_step), ("probe", probe_step))
    }
    depth_blur = {"type": "layers", "sigma": depth_blur_slices * problem.slice_m / ANGSTROM_M}
    plan = {
        "type": "gradient",
        "niter": epochs,
        "grouping": batch_size,
        "solvers": solvers,
        "noise_model": {"type": "poisson", "eps": loss_floor},
        "probe_modes": len(problem.probe),
        "bwlim_frac": None,  # the frames have counts out to their corners
        "obj_pad_px": 1.0,
        "regularizers": [],
        "group_constraints": [],
        "iter_constraints": [depth_blur] if depth_blur_slices else [],
    }
    engine = pane.from_data(plan, EngineHook)
    patterns = Patterns(np.fft.ifftshift(problem.frames, axes=(1, 2)), np.ones_like(problem.frames[0]))

    # The steps of `execute_engine`, which takes no seed.
    patterns, state = prepare_for_engine(patterns, _first_state(problem).to_xp(jnp), jnp, engine.props)
    engine(
        {
            "data": patterns,
            "state": state,
            "dtype": np.float32,
            "xp": jnp,
            "recons_name": "peers",
            "observer": _Reporter(progress),
            "seed": 0,
        }
    )

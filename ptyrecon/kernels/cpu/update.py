"""The compiled passes over a rank's part of the object, of update.c."""

import ctypes

import torch
from torch import Tensor

from ptyrecon.data.territories import BLOCK_PX
from ptyrecon.kernels.cpu.library import address, library

# Rows are worked on on the stack.
MAX_WIDTH_PX = 20_000


class _Update(ctypes.Structure):
    _fields_ = (
        *(
            (name, ctypes.c_int64)
            for name in ("slices", "height", "width", "threads", "is_potential", "is_clamped")
        ),
        *((name, ctypes.c_double * 2) for name in ("shared", "differing")),
        *((name, ctypes.c_double) for name in ("size", "floor", "momentum")),
        *((name, ctypes.c_void_p) for name in ("gradient", "usual_light", "light", "blocks", "boost")),
        *((name, ctypes.c_void_p) for name in ("unknown", "velocity", "squares")),
    )


def add_windows_(canvas: Tensor, window: Tensor, corners: Tensor) -> None:
    """Add a (y, x) window at each of the (frames, 2) corners, which must keep it on the canvas."""
    places = address(corners, torch.int64)
    library().add_windows(
        address(window), *window.shape, places, len(corners), address(canvas), canvas.shape[1]
    )


class CompiledUpdate:
    """Bound to one stage's real-split (slices, y, x, 2) arrays and (y, x) lights."""

    def __init__(self, is_potential: bool, momentum: float, **arrays: Tensor) -> None:
        slices, height, width, _ = arrays["unknown"].shape
        self._arrays = arrays  # kept alive
        self._blocks = torch.zeros(3, -(-height // BLOCK_PX), -(-width // BLOCK_PX))
        self._squares = torch.zeros(slices, height, dtype=torch.float64)
        addresses = {name: address(array) for name, array in (arrays | {"blocks": self._blocks}).items()}
        self._job = _Update(slices, height, width, torch.get_num_threads(), is_potential, **addresses)
        self._job.momentum = momentum
        self._job.squares = address(self._squares, torch.float64)

    def weigh(self, size: float, floor: float) -> Tensor:
        """Turn the light into weights. Returns blocks' means of: those, the gradient by phase, the power."""
        self._job.size = size
        self._job.floor = floor
        library().weigh(ctypes.byref(self._job))
        return self._blocks

    def step(
        self, boost_rad: Tensor, shared: tuple[float, float], differing: tuple[float, float], is_clamped: bool
    ) -> Tensor:
        """Unless clamped, returns the squared phase step times the usual light, by slice and row."""
        job = self._job
        job.boost = address(boost_rad)
        job.shared = shared
        job.differing = differing
        job.is_clamped = is_clamped
        library().step(ctypes.byref(job))
        return self._squares

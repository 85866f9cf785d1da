"""The compiled passes over a rank's part of the object, of update.c."""

import ctypes

import torch
from torch import Tensor

from ptyrecon.kernels.cpu.library import address, library
from ptyrecon.partition.territories import BLOCK_PX

# Rows are worked on on the stack.
MAX_WIDTH_PX = 20_000


_SIZES = ("slices", "height", "width", "threads", "is_potential", "is_clamped", "view_height", "view_width")
_ARRAYS = ("usual_light", "unknown", "velocity", "gradient", "light", "mirror", "blocks", "boost", "squares")


class _Update(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in _SIZES),
        *((name, ctypes.c_double * 2) for name in ("shared", "differing")),
        *((name, ctypes.c_double) for name in ("size", "pace", "floor", "momentum")),
        *((name, ctypes.c_void_p) for name in _ARRAYS),
    )


def add_windows_(canvas: Tensor, window: Tensor, corners: Tensor) -> None:
    """Add a (y, x) window at each of the (frames, 2) corners, which must keep it on the canvas."""
    places = address(corners, torch.int64)
    library().add_windows(
        address(window), *window.shape, places, len(corners), address(canvas), canvas.shape[1]
    )


class CompiledUpdate:
    """Bound to one epoch's real-split (slices, y, x, 2) arrays and (y, x) lights."""

    def __init__(
        self,
        is_potential: bool,
        momentum: float,
        on_territory: dict[str, Tensor],
        gradient: Tensor,
        light: Tensor,
        mirror: Tensor | None,
    ) -> None:
        """The last three are the territory's part of arrays on a view. `mirror` gets the new unknown too."""
        slices, height, width, _ = on_territory["unknown"].shape
        self._arrays = (on_territory, gradient, light, mirror)  # kept alive
        self._blocks = torch.zeros(3, -(-height // BLOCK_PX), -(-width // BLOCK_PX))
        self._squares = torch.zeros(slices, height, dtype=torch.float64)
        addresses = {
            name: address(array) for name, array in (on_territory | {"blocks": self._blocks}).items()
        }
        self._job = _Update(slices, height, width, torch.get_num_threads(), is_potential, **addresses)
        self._job.momentum = momentum
        self._job.view_width = light.stride(0)
        self._job.view_height = gradient.stride(0) // gradient.stride(1)
        self._job.gradient = gradient.data_ptr()
        self._job.light = light.data_ptr()
        self._job.mirror = None if mirror is None else mirror.data_ptr()
        self._job.squares = address(self._squares, torch.float64)

    def weigh(self, size: float, pace: float, floor: float) -> Tensor:
        """Turn the light into weights. Returns blocks' means of: those, the gradient by phase, the power."""
        self._job.size = size
        self._job.pace = pace
        self._job.floor = floor
        library().weigh(ctypes.byref(self._job))
        return self._blocks

    def step(
        self, boost_rad: Tensor, shared: tuple[float, float], differing: tuple[float, float], is_clamped: bool
    ) -> Tensor:
        """It leaves the gradient and the light at zero.

        Unless clamped, returns the squared phase step times the usual light, by slice and row.
        """
        job = self._job
        job.boost = address(boost_rad)
        job.shared = shared
        job.differing = differing
        job.is_clamped = is_clamped
        library().step(ctypes.byref(job))
        return self._squares

"""What every engine works on."""

import torch
from torch import Tensor

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.geometry import Optics
from ptyrecon.data.lanes import Partition
from ptyrecon.data.scan import Scan
from ptyrecon.model.model import Model
from ptyrecon.physics.kernel import Batch, Kernel
from ptyrecon.physics.optics import frequencies_per_m, fresnel_propagator


def slice_propagator(optics: Optics, slices: int, spacing_m: float) -> Tensor:
    """The (y, x) complex128 factor from one slice to the next. One slice needs no wavelength."""
    wavelength_m = optics.wavelength_m("model.object.slices") if slices > 1 else 0.0
    return fresnel_propagator(*frequencies_per_m(optics.frame_shape, optics.pixel_m), wavelength_m, spacing_m)


class Problem:
    """A model, this rank's frames, and the kernel that connects them."""

    def __init__(
        self, model: Model, scan: Scan, partition: Partition, propagator: Tensor, ranks: Ranks
    ) -> None:
        self.model, self.scan, self.partition, self.ranks = model, scan, partition, ranks
        self.dtype, self.device = model.probe.split.dtype, ranks.device
        good = None if scan.good.all() else scan.good.to(self.device, self.dtype)
        self.kernel = Kernel(propagator.to(self.device, self.dtype.to_complex()), good)
        corners, shifts_px = model.canvas.locate(model.positions_m[scan.frames])
        self._corners = torch.from_numpy(corners).to(self.device)  # (this rank's frames, 2)
        self._shifts_px = torch.from_numpy(shifts_px).to(self.device, self.dtype)  # the same

    def frame_state(self) -> dict[str, Tensor]:
        """Real tensors with a row for each of this rank's frames, which a checkpoint restores in place."""
        return {"shifts_px": self._shifts_px}

    def batch(self, rows: Tensor) -> Batch:
        return Batch(self.scan.select(rows), self._corners[rows], self._shifts_px[rows])

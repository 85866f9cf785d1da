"""Lets a model go on from where a simpler one stands, on the same scan."""

import torch

from ptyrecon.cluster.boxes import Box
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.data.scan import Scan
from ptyrecon.model.coloured_probe import in_colours
from ptyrecon.model.initial_probe import with_modes
from ptyrecon.model.model import Model
from ptyrecon.model.objects import resliced
from ptyrecon.train.initial import initial_model
from ptyrecon.train.spec import FitSpec


def _on_canvas_of(model: Model, earlier: Model, images: torch.Tensor) -> torch.Tensor:
    """The earlier model's (..., y, x) images on this one's territory. Their edge fills a wider canvas."""
    room_px = (model.canvas.shape[0] - earlier.canvas.shape[0]) // 2
    rows, columns = (
        (pixels - room_px).clamp(0, side - 1)
        for pixels, side in zip(model.territory.pixels(torch.arange(0)), earlier.canvas.shape, strict=True)
    )
    box = Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1)
    (fetched,) = earlier.territory.halo_for(box).fetched(images)
    return fetched[..., rows[:, None] - box.top, columns - box.left]


def model_after(earlier: Model, spec: FitSpec, scan: Scan, ranks: Ranks) -> Model:
    """On all ranks together. It may have more modes, colours, slices and corrections, and a wider canvas."""
    model = initial_model(spec, scan, ranks)
    specimen = _on_canvas_of(model, earlier, earlier.object.as_complex)
    if model.slices == earlier.slices:
        model.object.as_complex.copy_(specimen)
    else:
        exponent = specimen if model.object.is_unwrapped else specimen.log()
        model.object.assign_(resliced(exponent.cpu(), model.slices))
    spectra = earlier.probe.by_colour.to("cpu", torch.complex128)
    if len(spectra) < model.probe.colours:
        spectra = in_colours(spectra[0], spec.source.optics.colours)
    model.probe.by_colour.copy_(torch.stack([with_modes(each, model.probe.modes) for each in spectra]))
    for name, before in earlier.corrections.items():
        now = model.corrections[name]
        if name == "object_modes":
            if model.slices == earlier.slices:
                modes = _on_canvas_of(model, earlier, torch.view_as_complex(before.value))
                now.value.copy_(torch.view_as_real(modes))
        else:  # its first guess may know more now
            now.value += before.value - model.experiment.on_device(before.initial_value)
    model.project_()
    return model

"""A series' volume in its report."""

from collections.abc import Iterator

import numpy as np

from ptyrecon.io.series_folder import SeriesFolder
from ptyrecon.io.series_summary import SeriesSummary
from ptyrecon.io.volume import open_volume
from ptyrecon.report.object_view import spanning
from ptyrecon.report.panels import draw_correlation
from ptyrecon.report.tiles import image_tile, plot_tile

SEARCHED_ROWS = 32


def volume_tiles(summary: SeriesSummary, folder: SeriesFolder) -> Iterator[str]:
    """Three cuts of δ and of β, through the axis and the row that holds most, and the resolution."""
    if not (summary.volume and summary.fsc):
        return
    with open_volume(folder.path) as volume:
        height, side, _ = volume.delta.shape
        rows = np.unique(np.linspace(0, height - 1, SEARCHED_ROWS).astype(int))
        row = int(max(rows, key=lambda each: abs(volume.delta[each]).sum()))
        height_m, _, width_m = volume.voxel_m
        cuts = {
            f"across the axis, at row {row}: z down, x across": (np.s_[row], width_m),
            "along the axis, as seen at 0°": (np.s_[:, side // 2], height_m),
            "along the axis, as seen at 90°": (np.s_[:, :, side // 2], height_m),
        }
        for name, values in (("δ", volume.delta), ("β", volume.beta)):
            images = [values[cut] for cut, _ in cuts.values()]
            limits = spanning(np.concatenate([image.ravel() for image in images]))
            for image, (title, (_, down_m)) in zip(images, cuts.items(), strict=True):
                yield image_tile(image, f"{name} {title}", limits, (down_m, width_m))
    title = "Fourier shell correlation of the two-step volume, from alternate angles"
    resolution_m = summary.volume["two_step_resolution_m"]
    yield plot_tile(title, draw_correlation, summary.fsc, max(volume.voxel_m), resolution_m)

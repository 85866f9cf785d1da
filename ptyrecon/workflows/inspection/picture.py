"""The mean pattern beside an overview of the scan."""

import math
from pathlib import Path

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from ptyrecon.data.beam import beam_pixels
from ptyrecon.data.screening import load_alone
from ptyrecon.design.units import LENGTH, format_length
from ptyrecon.io.files import replacing
from ptyrecon.io.own_files import SIGNATURE
from ptyrecon.workflows.inspection.survey import Survey

MAX_FRAMES = 4096
MAX_PIXELS = 2**27


def write_picture(survey: Survey, path: Path) -> None:
    figure = Figure(figsize=(12, 5.4), layout="constrained")
    pattern, overview = figure.subplots(1, 2)
    brightest = float(np.nanmax(survey.mean_frame, initial=0)) or 1.0
    shown = pattern.imshow(
        survey.mean_frame.clip(min=1e-5 * brightest), norm=LogNorm(1e-5 * brightest, brightest)
    )
    pattern.set(title="Mean pattern; bad pixels are red", facecolor="red")
    figure.colorbar(shown, label="counts")
    if survey.plan is None:
        overview.axis("off")
        overview.text(0.5, 0.5, "The overview needs the geometry and the positions.", ha="center")
    else:
        source = survey.plan.source
        most = min(MAX_FRAMES, max(16, MAX_PIXELS // survey.mean_frame.size))
        source = source.only(np.sort(np.random.default_rng(0).permutation(source.frames.num_frames)[:most]))
        scan = load_alone(source)
        is_bright = beam_pixels(scan.mean_frame.numpy())
        counts = scan.on_host(scan.frames)[:, is_bright].sum(1, dtype=float)
        unit = format_length(np.ptp(source.positions_m, axis=0).max()).split()[1]
        y, x = (source.positions_m - source.positions_m.min(0)).T / LENGTH.sizes[LENGTH.unit(unit)]
        dots = overview.scatter(
            x, y, s=(290 / math.sqrt(len(x))) ** 2, c=counts, cmap="gray", marker="s", linewidths=0
        )
        overview.set(
            title="Bright field, at the recorded positions", xlabel=f"x ({unit})", ylabel=f"y ({unit})"
        )
        overview.set(aspect="equal", facecolor="#dde6ee")
        overview.invert_yaxis()
        figure.colorbar(dots, label="counts")
    with replacing(path) as partial:
        figure.savefig(partial, format="png", dpi=100, metadata={"Software": SIGNATURE})

"""What the user is told of the pixels and frames that were left out, and of frames that look wrong."""

from collections.abc import Iterator

import numpy as np

from ptyrecon.data.calibration.appearance import fills_the_detector
from ptyrecon.data.screening.bad_pixels import Pixels
from ptyrecon.data.source import ScanSource
from ptyrecon.messages import InputError, RunWarning, listed

_KEEP = "data.find_bad_pixels: false would keep them."
_OF_PIXELS = {
    "marked": ("pixels_masked", "hold a marker (NaN, negative or saturated) and are masked."),
    "hot": ("hot_pixels", f"are hot or stuck, and are masked. {_KEEP}"),
    "dead": ("dead_pixels", "never count though their neighbours do, and are masked."),
    "shadowed": (
        "shadowed_pixels",
        f"get no light where some is expected, as behind a beamstop, and are masked. {_KEEP}",
    ),
}


def pixel_warnings(source: ScanSource, pixels: Pixels) -> Iterator[RunWarning]:
    for kind, (code, text) in _OF_PIXELS.items():
        if number := np.count_nonzero(pixels.bad.get(kind, 0)):
            yield RunWarning(code, f"{number} detector pixels {text}")
    lines = [
        f"{name}{'s' * (len(indices) > 1)} {listed(source.cleaning.as_recorded(indices, axis))}"
        for axis, (name, indices) in enumerate(zip(("row", "column"), pixels.seams, strict=True))
        if indices
    ]
    if lines:
        number = pixels.bad["seam"].sum()
        message = f"The detector has another gain in {' and '.join(lines)}, so {number} pixels are masked."
        yield RunWarning("seam_pixels", f"{message} {_KEEP}")


def frame_warnings(
    source: ScanSource, empty: np.ndarray, bursts: np.ndarray, lost_px: np.ndarray
) -> Iterator[RunWarning]:
    def named(frames: np.ndarray) -> str:
        return listed(source.input_indices(frames))

    if len(empty):
        yield RunWarning(
            "empty_frames", f"{len(empty)} frames hold next to no counts, and are left out: {named(empty)}."
        )
    if len(bursts):
        message = f"{len(bursts)} frames hold a burst of counts that their neighbours lack, and are left out"
        yield RunWarning("burst_frames", f"{message}: {named(bursts)}.")
    if lost_px.any():
        worst_first = np.argsort(-lost_px, kind="stable")[: np.count_nonzero(lost_px)]
        message = (
            f"{len(worst_first)} frames have up to {lost_px.max()} pixels that were lost or struck, "
            f"and are masked in those frames alone: {named(worst_first)}."
        )
        yield RunWarning("frames_masked", message)


def check_propagation(source: ScanSource, mean_frame: np.ndarray, good: np.ndarray) -> None:
    if source.may_be_near and fills_the_detector(mean_frame, good):
        raise InputError(
            "the file does not state this, and the beam fills the detector as in the near field. "
            "Choose from: far, near.",
            "geometry.propagation",
        )

"""Everything about a scan that can be known without reading its frames."""

import math
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from ptyrecon.data.cleaning import Cleaning
from ptyrecon.data.positions import Recorded
from ptyrecon.data.travel import along_neighbours
from ptyrecon.design.schema import Geometry
from ptyrecon.io.formats.base import StoredArray
from ptyrecon.io.formats.views import FrameMasks, Selected
from ptyrecon.io.truth import Truth
from ptyrecon.messages import RunWarning
from ptyrecon.physics.canvas import Canvas
from ptyrecon.physics.optics import Optics


@dataclass(frozen=True)
class FrameSource:
    """Frames and how to clean them, which needs no geometry."""

    frames: StoredArray  # as recorded, but only those that are chosen
    cleaning: Cleaning
    _: KW_ONLY
    good: np.ndarray | None = None  # (y, x) bool, laid out like the stored frames
    finds_bad_pixels: bool = False
    frame_masks: FrameMasks | None = None  # of the input frames, which hold markers where these are bad
    full_count: float | None = None  # where its counters stop, if the file states their depth


@dataclass(frozen=True)
class ScanSource(FrameSource):
    geometry: Geometry  # the design's, completed from the file
    optics: Optics  # of the cleaned frames
    input_positions_m: np.ndarray  # (input frames, 2), (y, x)
    canvas: Canvas
    chosen: np.ndarray | None = None  # ascending indices into the input; None for all
    recorded: Recorded | None = None  # None for a simulated scan
    probe: np.ndarray | None = None  # (modes, y, x) complex, centred
    point_spread: np.ndarray | None = None  # (y, x) with odd sides, in pixels of the cleaned frames
    exposures: np.ndarray | None = None  # (input frames,), in any unit, where they differ
    field: "ScanSource | None" = None  # the whole field of view, if this is a tile of it
    truth: Truth | None = None
    strays: tuple[int, ...] = ()  # input frames that are not chosen for lying far from the rest
    may_be_near: bool = False  # if nobody has stated the propagation, and the file could not
    warnings: tuple[RunWarning, ...] = ()
    notes: tuple[str, ...] = ()  # for the log

    @property
    def positions_m(self) -> np.ndarray:
        """(frames, 2)."""
        return self.input_positions_m if self.chosen is None else self.input_positions_m[self.chosen]

    @property
    def input_leds_m(self) -> np.ndarray:
        """(input frames, 2), in Fourier ptychography."""
        assert self.optics.microscope
        return self.optics.microscope.leds_m(self.input_positions_m)

    def travel_m(self, times: np.ndarray, duty: float) -> np.ndarray:
        """(frames, times, 2): the beam's offsets in a fly scan, at times from -0.5 to 0.5 of an exposure."""
        recorded = self.recorded
        if recorded is None or recorded.encoder is None:
            offsets_m = along_neighbours(self.input_positions_m, duty * times)
        else:
            # The positions have the axes, the rotation and the unit, even if those were found or refined.
            to_metres = np.linalg.lstsq(
                recorded.values - recorded.values.mean(0),
                self.input_positions_m - self.input_positions_m.mean(0),
            )[0]
            offsets_m = recorded.encoder.offsets(times, duty)[recorded.by_frame] @ to_metres
        return offsets_m if self.chosen is None else offsets_m[self.chosen]

    @property
    def frame_bytes(self) -> int:
        """Of a cleaned frame."""
        return math.prod(self.optics.frame_shape) * self.cleaning.dtype(self.frames.dtype).itemsize

    def input_indices(self, frames: np.ndarray) -> np.ndarray:
        return frames if self.chosen is None else self.chosen[frames]

    def only(self, frames: np.ndarray) -> "ScanSource":
        """Some of the frames, on the same canvas."""
        return replace(self, frames=Selected(self.frames, frames), chosen=self.input_indices(frames))

    def as_in_memory(self, frames: np.ndarray) -> np.ndarray:
        """Cleaned frames are centred, but in the far field are held with their zero frequency at [0, 0]."""
        return np.fft.ifftshift(frames, (-2, -1)) if self.optics.near_distance_m is None else frames

    def as_centred(self, frames: np.ndarray) -> np.ndarray:
        return np.fft.fftshift(frames, (-2, -1)) if self.optics.near_distance_m is None else frames

    def saturated_counts(self) -> np.ndarray | None:
        """(y, x) as in memory. None if no pixel saturates. A bin with such a pixel is lost instead."""
        if self.cleaning.saturation is None or self.cleaning.binning > 1:
            return None
        return self.as_in_memory(self.cleaning.saturated_counts())

    def as_saved(self, frame: np.ndarray) -> np.ndarray:
        """A frame from memory, with its zero frequency where the input has it."""
        centred = self.as_centred(frame)
        return np.fft.ifftshift(centred) if self.cleaning.is_wrapped else centred

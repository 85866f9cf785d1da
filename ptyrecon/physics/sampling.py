"""Between the model's far field and a detector that covers less of it, or has coarser pixels.

Both have their zero frequency at [0, 0]. A detector pixel integrates `oversample` model pixels a side.
"""

import torch
from torch import Tensor


def _covered(frame_shape: tuple[int, int], like: Tensor) -> tuple[Tensor, Tensor]:
    """The rows, as (y, 1), and the columns of a padded frame that the detector has."""
    rows, columns = (
        torch.fft.ifftshift(torch.arange(side, device=like.device) - side // 2) for side in frame_shape
    )
    return rows[:, None], columns


def to_frame(intensity: Tensor, frame_shape: tuple[int, int], oversample: int) -> Tensor:
    """What the detector's pixels gather of a (..., window y, window x) intensity."""
    if intensity.shape[-2:] == frame_shape:
        return intensity
    aligned = intensity.roll((oversample // 2, oversample // 2), (-2, -1))
    padded = aligned.unflatten(-1, (-1, oversample)).sum(-1).unflatten(-2, (-1, oversample)).sum(-2)
    rows, columns = _covered(frame_shape, intensity)
    return padded[..., rows, columns]


def to_window(frame: Tensor, window: tuple[int, int], oversample: int) -> Tensor:
    """The transpose of `to_frame`: each model pixel takes its detector pixel's value, or else zero."""
    *leading, height, width = frame.shape
    if (height, width) == window:
        return frame
    padded = frame.new_zeros(*leading, window[0] // oversample, window[1] // oversample)
    rows, columns = _covered((height, width), frame)
    padded[..., rows, columns] = frame
    aligned = padded.repeat_interleave(oversample, -1).repeat_interleave(oversample, -2)
    return aligned.roll((-(oversample // 2), -(oversample // 2)), (-2, -1))

"""Single images as a camera's program saves them: PNG, and grey that is stored as colours."""

from pathlib import Path

import numpy as np

from ptyrecon.io.formats.base import LoadedArray
from ptyrecon.messages import InputError

PNG_MAGIC = b"\x89PNG"


def as_grey(path: Path, image: np.ndarray, key: str) -> LoadedArray:
    """Of (y, x) or (y, x, channels). Opacity is the second of two channels, or the fourth."""
    channels = np.atleast_3d(image)
    if channels.shape[2] > 2 and (channels[..., 1:3] != channels[..., :1]).any():
        raise InputError(
            f"{path} is in colour, but a frame has one wavelength. "
            "Save the channel of the light's colour as a grey image.",
            key,
        )
    return LoadedArray(str(path), channels[..., 0])


def open_png(path: Path, key: str) -> LoadedArray:
    from imagecodecs import png_decode  # Pillow cuts 16-bit colours to 8

    return as_grey(path, png_decode(path.read_bytes()), key)

"""Numbers as colours, in 8 bits, so that a large picture takes little memory."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

BLANK = (221, 230, 238)  # where there is no number
LEVELS = 255  # of a palette; the last of its 256 entries is the blank
# Evenly spaced colours of matplotlib's palettes of these names.
PALETTES = {
    "gray": "000000 ffffff",
    "viridis": "440154 481f70 443983 3b528b 31688e 287c8e 21918c 20a486 35b779 5ec962 90d743 c8e020 fde725",
    "magma": "000004 100b2d 2c115f 51127c 721f81 932b80 b73779 d8456c f1605d fc8961 feb078 fed799 fcfdbf",
    "inferno": "000004 110a30 320a5e 57106e 781c6d 9a2865 bc3754 d84c3e ed6925 f98e09 fbb61a f4df53 fcffa4",
    "RdBu_r": "053061 2065ab 4393c3 90c4dd d1e5f0 f7f6f6 fddbc7 f3a481 d6604d b1182b 67001f",
}


def _table(palette: str) -> np.ndarray:
    """(LEVELS + 1, 3)"""
    stops = np.frombuffer(bytes.fromhex(PALETTES[palette]), np.uint8).reshape(-1, 3)
    places = np.linspace(0, len(stops) - 1, LEVELS)
    channels = [np.interp(places, np.arange(len(stops)), channel) for channel in stops.T]
    return np.vstack([np.transpose(channels).round(), BLANK]).astype(np.uint8)


@dataclass(frozen=True)
class Scale:
    limits: tuple[float, float]
    palette: str = "gray"
    is_log: bool = False

    @classmethod
    def spanning(cls, values: np.ndarray, palette: str) -> "Scale":
        finite = values[np.isfinite(values)]
        return cls((float(finite.min()), float(finite.max())) if finite.size else (0, 1), palette)

    def _levels(self, values: np.ndarray) -> np.ndarray:
        low, high = self.limits
        if self.is_log:
            values = np.log(values.clip(min=low))
            low, high = np.log(self.limits).tolist()
        levels = np.subtract(values, low, dtype=np.result_type(values, np.float32))
        levels *= LEVELS / (high - low + 1e-30)
        levels.clip(0, LEVELS - 1, out=levels)
        levels[np.isnan(levels)] = LEVELS
        return levels.astype(np.uint8)

    def colours(self, values: np.ndarray) -> np.ndarray:
        """(..., 3)"""
        return _table(self.palette)[self._levels(values)]

    def picture(self, image: np.ndarray) -> Image.Image:
        picture = Image.fromarray(self._levels(image))
        picture.putpalette(_table(self.palette).tobytes())
        return picture


def wave_picture(wave: np.ndarray) -> Image.Image:
    """Hue is phase, and brightness is amplitude."""
    hue = np.angle(wave) / (2 * np.pi) % 1
    brightness = abs(wave) / (abs(wave).max() + 1e-30)
    channels = np.nan_to_num(np.stack([hue, np.full_like(hue, 0.7), brightness], -1))
    pixels = (255 * channels).round().astype(np.uint8)
    return Image.frombytes("HSV", wave.shape[::-1], pixels.tobytes()).convert("RGB")

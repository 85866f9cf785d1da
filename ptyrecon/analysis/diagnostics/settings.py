"""What a run has set already, so that no diagnosis advises it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    finds_defocus: bool = False  # or has no use for one
    finds_axes: bool = False
    finds_rotation: bool = False
    finds_gain: bool = False
    is_searched: bool = False
    has_stride: bool = False
    is_binned: bool = False
    is_poisson: bool = False
    is_regularized: bool = False
    holds_probe: bool = False
    gain: float = 1.0


def cures(*offers: tuple[object, str]) -> str:
    """A sentence of those offers whose condition holds, or none."""
    texts = [text for applies, text in offers if applies]
    sentence = ", or ".join(texts)
    return f" {sentence[0].upper()}{sentence[1:]}." if texts else ""

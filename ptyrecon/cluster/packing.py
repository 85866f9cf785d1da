"""A message to a neighbour is one flat, real tensor, which holds parts of images one after another."""

from collections.abc import Iterator

from torch import Tensor

Parts = dict[int, list[Tensor]]  # real views into images, by the rank at the other end


def pieces(message: Tensor, parts: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each part, and the piece of the message that has its shape."""
    start = 0
    for part in parts:
        stop = start + part.numel()
        yield part, message[start:stop].view(part.shape)
        start = stop


def pack_(message: Tensor, parts: list[Tensor]) -> Tensor:
    for part, piece in pieces(message, parts):
        piece.copy_(part)
    return message

"""Smooth fields over a scan, as sums of Legendre's polynomials in y and x."""

from collections.abc import Sequence

import torch
from torch import Tensor


def terms_up_to(degree: int) -> int:
    return (degree + 1) * (degree + 2) // 2


def _orders(degree: int) -> tuple[list[int], list[int]]:
    """Each term's along y, and along x."""
    pairs = [(total - of_x, of_x) for total in range(degree + 1) for of_x in range(total + 1)]
    return [of_y for of_y, _ in pairs], [of_x for _, of_x in pairs]


def _along(places_px: Tensor, scan_px: Tensor, degree: int) -> Tensor:
    """(..., degree + 1) on one axis. They span the scan, and beyond it each goes on along its tangent."""
    low_px, high_px = scan_px.aminmax()
    scaled = ((2 * places_px - low_px - high_px) / (high_px - low_px + 1))[..., None]
    inside = scaled.clamp(-1, 1)
    orders = torch.arange(degree + 1).to(scaled)
    edge_slopes = orders * (orders + 1) / 2 * inside ** (orders + 1)
    return torch.special.legendre_polynomial_p(inside, orders) + edge_slopes * (scaled - inside)


def polynomials(places_px: Tensor, scan_px: Tensor, degree: int) -> Tensor:
    """(..., terms) at (..., 2) places over a (frames, 2) scan, by rising degree: 1, y, x and so on."""
    along_y, along_x = (_along(places_px[..., axis], scan_px[:, axis], degree) for axis in (0, 1))
    of_y, of_x = _orders(degree)
    return along_y[..., of_y] * along_x[..., of_x]


def polynomial_image(multiples: Tensor, pixels: Sequence[Tensor], scan_px: Tensor, degree: int) -> Tensor:
    """(y, x): the sum of those terms on some rows and columns, without making an image of each."""
    along_y, along_x = (_along(pixels[axis], scan_px[:, axis], degree) for axis in (0, 1))
    of_y, of_x = _orders(degree)
    return (along_y[:, of_y] * multiples) @ along_x[:, of_x].T

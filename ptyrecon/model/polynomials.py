"""Smooth fields over a scan, as sums of Legendre's polynomials in y and x."""

import torch
from torch import Tensor


def terms_up_to(degree: int) -> int:
    return (degree + 1) * (degree + 2) // 2


def polynomials(places_px: Tensor, scan_px: Tensor, degree: int) -> Tensor:
    """(..., terms) at (..., 2) places, by rising degree: 1, y, x and so on.

    They span the box of the (frames, 2) scan. Beyond it, each goes on along its tangent.
    """
    low_px, high_px = scan_px.aminmax(dim=0)
    scaled = (2 * places_px - low_px - high_px) / (high_px - low_px + 1)
    inside = scaled.clamp(-1, 1)
    along = []
    for order in range(degree + 1):
        edge_slope = order * (order + 1) / 2 * inside ** (order + 1)
        along.append(torch.special.legendre_polynomial_p(inside, order) + edge_slope * (scaled - inside))
    orders = [(total - of_x, of_x) for total in range(degree + 1) for of_x in range(total + 1)]
    return torch.stack([along[of_y][..., 0] * along[of_x][..., 1] for of_y, of_x in orders], -1)

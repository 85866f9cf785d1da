"""Smooth fields over a scan, as sums of Legendre's polynomials in y and x."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor


def terms_up_to(degree: int) -> int:
    return (degree + 1) * (degree + 2) // 2


def _orders(degree: int) -> tuple[list[int], list[int]]:
    """Each term's along y, and along x."""
    pairs = [(total - of_x, of_x) for total in range(degree + 1) for of_x in range(total + 1)]
    return [of_y for of_y, _ in pairs], [of_x for _, of_x in pairs]


@cache
def _tables(degree: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, ...]:
    """The orders, each one's slope at 1, one more than each, and the orders of each term as indices."""
    orders = torch.arange(degree + 1, dtype=dtype, device=device)
    of_y, of_x = torch.tensor(_orders(degree), device=device)
    return orders, orders * (orders + 1) / 2, orders + 1, of_y, of_x


def _along(places_px: Tensor, scan_px: Tensor, degree: int) -> Tensor:
    """(..., degree + 1) on one axis, or on each. They span the scan, and beyond it follow their tangents."""
    orders, edge_slopes, next_orders, _, _ = _tables(degree, places_px.dtype, places_px.device)
    low_px, high_px = scan_px.aminmax(dim=0)
    scaled = (torch.add(-low_px - high_px, places_px, alpha=2) / (high_px - low_px + 1))[..., None]
    inside = scaled.clamp(-1, 1)
    values = torch.special.legendre_polynomial_p(inside, orders)
    return values.addcmul_(edge_slopes * inside**next_orders, scaled - inside)


def polynomials(places_px: Tensor, scan_px: Tensor, degree: int) -> Tensor:
    """(..., terms) at (..., 2) places over a (frames, 2) scan, by rising degree: 1, y, x and so on."""
    along_y, along_x = _along(places_px, scan_px, degree).unbind(-2)
    *_, of_y, of_x = _tables(degree, places_px.dtype, places_px.device)
    return along_y[..., of_y] * along_x[..., of_x]


def curls(scan_px: Tensor, degree: int) -> Tensor:
    """(places, terms, 2) in float64: the curl of each term as a field along y or x, on a grid over a scan."""
    scan_px = scan_px.double()
    low_px, high_px = scan_px.aminmax(dim=0)
    shares = torch.linspace(-0.4, 0.4, degree + 1).to(scan_px)
    places_px = (low_px + high_px) / 2 + torch.cartesian_prod(shares, shares) * (high_px - low_px + 1)
    nudges_px = 1e-3 * torch.eye(2).to(scan_px)[:, None]
    ahead, behind = (polynomials(places_px + sign * nudges_px, scan_px, degree) for sign in (1, -1))
    slopes_y, slopes_x = ahead - behind
    return torch.stack([-slopes_x, slopes_y], -1)


def polynomial_factors(
    multiples: Tensor, pixels: Sequence[Tensor], scan_px: Tensor, degree: int
) -> tuple[Tensor, Tensor]:
    """(..., y, terms) and (terms, x), whose product is the sum of (..., terms) multiples of those terms."""
    along_y, along_x = (_along(pixels[axis], scan_px[:, axis], degree) for axis in (0, 1))
    of_y, of_x = _orders(degree)
    return along_y[:, of_y] * multiples[..., None, :], along_x[:, of_x].T

"""The linear maps between a volume and its projections."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ptyrecon.physics.angles import why_no_volume, widths_rad
from ptyrecon.physics.pose import Pose
from ptyrecon.physics.projector import Projector
from ptyrecon.physics.total_variation import denoise_, variation_gradient

ANGLES = st.lists(st.floats(-400, 400) | st.sampled_from([0.0, 45.0, 90.0, 135.0]), min_size=1, max_size=4)


def noise(*shape, seed=0, dtype=torch.complex128, device="cpu"):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)).to(device)


def posed_projector(side, width, angles_deg, tilt_rad, device):
    projector = Projector(side, width, torch.float64, torch.device(device))
    pose = Pose(2 * noise(len(angles_deg), 2, dtype=torch.float64, device=device), tilt_rad, aspect=1.3)
    angles_rad = np.radians(angles_deg).tolist()
    return (
        lambda volume: pose.applied(projector.project(volume, angles_rad)),
        lambda images: projector.back_project(pose.undone(images), angles_rad),
    )


def assert_adjoint(side, width, rows, angles_deg, tilt_rad, device="cpu"):
    forward, adjoint = posed_projector(side, width, angles_deg, tilt_rad, device)
    volume = noise(side, side, rows, device=device).requires_grad_()
    images = noise(len(angles_deg), rows, width, seed=1, device=device)
    (by_autograd,) = torch.autograd.grad(forward(volume), volume, images)
    torch.testing.assert_close(adjoint(images), by_autograd, rtol=0, atol=1e-12)


@given(st.integers(3, 14), st.integers(3, 14), st.integers(1, 6), ANGLES, st.floats(-0.2, 0.2))
def test_the_adjoint_is_that_of_autograd(side, width, rows, angles_deg, tilt_rad):
    assert_adjoint(side, width, rows, angles_deg, tilt_rad)


def test_the_adjoint_holds_on_each_device_when_the_angles_go_in_turns(device, monkeypatch):
    monkeypatch.setattr("ptyrecon.physics.projector.MAX_TABLE_ENTRIES", 2 * 4 * 12**2)
    assert_adjoint(12, 11, 4, [0, 20, 50, 100, 170], 0.1, device)


@pytest.mark.parametrize("angle_deg", [0, 30, 45, 100, 250])
def test_a_blob_projects_to_where_the_conventions_say(angle_deg):
    sigma, (at_y, at_z, at_x), tilt_rad, shift_px = 2.0, (-6, 5, -3), 0.1, (1.3, -0.6)
    z, x, y = np.indices((36, 36, 44)) - np.reshape([18, 18, 22], (3, 1, 1, 1))
    blob = np.exp(-((y - at_y) ** 2 + (z - at_z) ** 2 + (x - at_x) ** 2) / (2 * sigma**2))
    turn = np.radians(angle_deg)
    upright = Projector(36, 41, torch.float64, torch.device("cpu")).project(torch.from_numpy(blob), [turn])
    seen = Pose(torch.tensor([shift_px], dtype=torch.float64), tilt_rad).applied(upright)[0].numpy()

    # With a positive tilt, what lies above the middle leans to the right.
    place = (at_x * np.cos(turn) + at_z * np.sin(turn) + 1j * at_y) * np.exp(1j * tilt_rad)
    y, x = np.indices((44, 41)) - np.reshape([22 + shift_px[0], 20 + shift_px[1]], (2, 1, 1))
    expected = np.sqrt(2 * np.pi) * sigma * np.exp(-(abs(x + 1j * y - place) ** 2) / (2 * sigma**2))
    assert abs(seen - expected).max() < 0.005 * expected.max()


def test_the_slopes_are_those_of_a_small_move():
    y, x = np.indices((40, 40)) - 20
    image = torch.from_numpy(np.exp(-((y - 5) ** 2 + (x + 4) ** 2) / 30))[None]
    start = torch.tensor([[1.0, -2.0, 0.05]], dtype=torch.float64)

    def pose(values):
        return Pose(values[:, :2], float(values[0, 2]), aspect=0.8)

    posed = pose(start).applied(image)
    for slope, nudge in zip(pose(start).slopes(posed)[0], 1e-5 * torch.eye(3), strict=True):
        change = (pose(start + nudge).applied(image) - posed)[0] / 1e-5
        assert (slope - change).norm() < 0.05 * change.norm()


def test_the_priors_gradient_is_that_of_hubers_total_variation():
    volume = noise(5, 6, 7, dtype=torch.float64).requires_grad_()
    ends = [volume.narrow(axis, -1, 1) for axis in range(3)]
    along_z, along_x, along_y = (volume.diff(dim=axis, append=end) for axis, end in enumerate(ends))
    lengths = torch.stack([(along_z**2 + along_x**2 + 1e-300).sqrt(), along_y])
    penalty = torch.nn.functional.smooth_l1_loss(lengths, 0 * lengths.detach(), beta=0.8, reduction="sum")
    found = variation_gradient(volume.detach(), 0.8)
    torch.testing.assert_close(found, torch.autograd.grad(penalty, volume)[0])


def test_denoising_lowers_a_step_by_the_weight_over_its_width():
    step = (torch.arange(8) >= 4).double().expand(3, 3, 8)
    fluxes = torch.zeros(3, 3, 3, 8, dtype=torch.float64)
    for _ in range(300):
        denoised = step.clone()
        denoise_(denoised, fluxes, 0.4)
    torch.testing.assert_close(denoised, 0.1 + 0.8 * step)


@given(st.lists(st.floats(-720, 720), min_size=1, max_size=30))
def test_the_angles_share_half_a_turn(angles_deg):
    assert widths_rad(np.array(angles_deg)).sum() == pytest.approx(np.pi)


@pytest.mark.parametrize(
    ("angles_deg", "words"),
    [
        ([5] * 20, "one direction"),
        ([0, 180, -180, 360, 179.999], "one direction"),
        (range(0, 360, 45), "4 directions over 135°"),
        (np.radians(range(0, 180, 10)), "18 directions over 2.96°"),
        (range(-60, 61, 15), None),
    ],
)
def test_which_angles_make_no_volume(angles_deg, words):
    cause = why_no_volume(np.array(angles_deg, float))
    assert words in cause if words else cause is None

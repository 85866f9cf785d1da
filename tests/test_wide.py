"""What keeps the cost of a wide scan in proportion: boxes, grouped updates, and images that come in parts."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import problem_of, train
from scans import make_scan
from scipy import ndimage

from ptyrecon.analysis.projection import project
from ptyrecon.analysis.resolution import ring_correlation
from ptyrecon.cluster.boxes import Box
from ptyrecon.cluster.halo import HaloPlan
from ptyrecon.design.schema import DesignValues
from ptyrecon.engines import ENGINES, grouping
from ptyrecon.engines.base import Epoch
from ptyrecon.io import large_images
from ptyrecon.io.result import Reconstruction
from ptyrecon.partition.lanes import Partition
from ptyrecon.partition.territories import Split
from ptyrecon.physics.canvas import Canvas
from ptyrecon.plan.splitting import traffic_of

WINDOW = (32, 32)


def planned(positions_px, world_size, batch_size, window=WINDOW):
    positions_px = positions_px - positions_px.min(0)
    shape = tuple((np.ceil(positions_px.max(0)) + window).astype(int).tolist())
    canvas = Canvas(shape, (1.0, 1.0), (-window[0] // 2, -window[1] // 2), window)
    design = DesignValues(data={"file": "x", "validation_fraction": 0.1}, batch_size=batch_size)
    partition = Partition.of(design, positions_px, world_size)
    return canvas, positions_px, partition, Split.of(canvas, positions_px, partition)


@given(st.integers(2, 40), st.integers(1, 60), st.integers(0, 300), st.integers(0, 300), st.integers(0, 9))
def test_each_pixel_has_one_owner_and_neighbours_agree(world_size, batch_size, height, width, seed):
    positions_px = np.random.default_rng(seed).random((80, 2)) * (height, width)
    canvas, *_, split = planned(positions_px, world_size, batch_size)
    if split is None:
        assert np.prod(canvas.shape) < 100 * world_size
        return
    owners = np.zeros(canvas.shape, int)
    for box in split.owned:
        owners[Box(*box).inside(Box.of_shape(canvas.shape))] += 1
    assert (owners == 1).all()
    plans = [HaloPlan(split.owned, split.seen, rank) for rank in range(world_size)]
    for rank, plan in enumerate(plans):
        assert all(plans[peer].lent[rank] == box for peer, box in plan.borrowed.items())
        assert plan.kept.area_px + sum(box.area_px for box in plan.borrowed.values()) == plan.wanted.area_px


def test_a_rank_sends_no_more_when_scan_and_ranks_grow_together():
    def sent_mb(side, world_size):
        raster_px = 3.0 * np.indices((side, side)).reshape(2, -1).T
        plan = planned(raster_px, world_size, 32 * world_size, window=(128, 128))
        return traffic_of(*plan, slices=6, modes=6, real_bytes=4).sent_bytes / 1e6

    assert sent_mb(512, 120) < 1.05 * (on_30 := sent_mb(256, 30))
    assert on_30 < 10


def test_a_step_between_updates_leaves_the_object_alone_and_adds_only_under_its_windows(monkeypatch):
    monkeypatch.setattr(grouping, "CHEAP_UPDATE_PX", 1)
    make_scan((16, 16), (12, 12), step_px=5).write()
    stage, problem = problem_of("batch_size=2")
    engine = ENGINES["gradient"](stage, problem)
    assert engine.steps_per_update > 5
    epoch = Epoch(0, 0, 1.0, updates_object=False)
    engine.begin_epoch(epoch)
    engine.begin_steps()
    rows = engine.schedule(epoch)[0]
    sent = engine.compute_gradients(rows, epoch)
    engine.update(epoch)
    assert len(sent.flat) < 3 * 16**2  # the probe, and a few numbers
    assert (problem.model.object.as_complex == 1).all()
    assert 0 < engine.sums["object"][..., 0].count_nonzero() <= 2 * 16**2


@pytest.mark.slow
def test_grouped_updates_converge_as_single_ones_do(monkeypatch):
    make_scan((24, 24), (20, 20), step_px=4, counts=1e5).write()
    flags = ("--set=truth.file=scan.truth.h5", "--set=batch_size=2", "--epochs=4")
    single = train(*flags, folder="single").summary["final"]
    monkeypatch.setattr(grouping, "CHEAP_UPDATE_PX", 1)
    grouped = train(*flags).summary["final"]
    assert grouped["misfit"] != single["misfit"]
    assert grouped["nrmse"] < 1.15 * single["nrmse"]


def test_a_large_batch_needs_few_more_epochs(monkeypatch):
    make_scan((32, 32), (16, 16), is_edge_soft=True).write()
    flags = (
        "--set=truth.file=scan.truth.h5",
        "--set=batch_size=40",
        "--set=model.probe.modes=2",
        "--epochs=3",
    )
    bold = train(*flags).summary["final"]["nrmse"]
    monkeypatch.setattr("ptyrecon.engines.gradient.boldness_of", lambda _: 0.0)
    assert bold < 0.9 * train(*flags, folder="timid").summary["final"]["nrmse"]


def test_images_in_a_file_slice_as_arrays_do(tmp_path):
    values = np.random.default_rng(0).random((3, 20, 30)).astype(np.complex64)
    stored = large_images.FileImages(values.shape, values.dtype, tmp_path)
    stored[:, :, :] = 0
    stored[:, :7, :] = values[:, :7]
    stored[..., 7:, :11] = values[:, 7:, :11]
    for plane in range(3):
        stored[plane, 7:99, 11:] = values[plane, 7:, 11:]
    for key in (np.s_[:, :, :], np.s_[1, 3:9, 4:], np.s_[..., 2:19:3, 5:99:4], np.s_[:, 5:5, 3:4]):
        np.testing.assert_array_equal(stored[key], values[key], strict=True)
    assert list(tmp_path.iterdir()) == []


def result_with(phase_rad, positions_px):
    probe = ndimage.gaussian_filter(np.pad([[1.0]], 12), 4)[None].astype(complex)
    transmission = (0.9 * np.exp(1j * phase_rad))[None].astype(np.complex64)
    return Reconstruction(
        transmission, np.angle(transmission), False, probe, positions_px, (1.0, 1.0), (0.0, 0.0)
    )


def make_wide(monkeypatch):
    for name, value in {"MAX_NARROW_PX": 0, "TILE_PX": 64, "BAND_PX": 4000, "THINNED_PX": 130**2}.items():
        monkeypatch.setattr(large_images, name, value)


@pytest.mark.parametrize("hole_px", [0, 70])
def test_a_projection_by_tiles_has_the_true_phase(hole_px, monkeypatch):
    """The hill is three turns high, and the scan is a disc or a ring."""
    y, x = np.indices((256, 256)) - 128
    true_rad = -20 * np.clip(1 - ((y + 45) / 75) ** 2 - (x / 110) ** 2, 0, None) ** 2
    raster_px = 4.0 * np.indices((60, 60)).reshape(2, -1).T + 10
    radii_px = np.hypot(*(raster_px - 128).T)
    result = result_with(true_rad + 0.3 * y - 0.2 * x, raster_px[(hole_px <= radii_px) & (radii_px < 112)])
    lowest_rows = (((0.8, 1.0), (0.0, 1.0)),)
    whole = project(result, lowest_rows)
    make_wide(monkeypatch)
    tiled = project(result, lowest_rows)
    np.testing.assert_array_equal(tiled.scanned, whole.scanned)
    assert (tiled.empty != whole.empty).mean() < 0.01
    assert abs(tiled.phase_rad - true_rad)[tiled.scanned].max() < 0.02
    np.testing.assert_allclose(tiled.amplitude, whole.amplitude, atol=1e-3)


def test_the_resolution_by_tiles_is_that_of_the_whole(monkeypatch):
    random = np.random.default_rng(0)
    specimen_rad = 2 * ndimage.gaussian_filter(random.normal(size=(256, 256)), 1.5)
    raster_px = 4.0 * np.indices((60, 60)).reshape(2, -1).T + 10
    halves = [result_with(specimen_rad + random.normal(0, 0.1, (256, 256)), raster_px) for _ in range(2)]
    whole = ring_correlation(*halves)
    make_wide(monkeypatch)
    assert ring_correlation(*halves).resolution_m == pytest.approx(whole.resolution_m, rel=0.07)
    unrelated = replace(halves[1], phase_rad=random.normal(0, 0.1, (1, 256, 256)))
    assert ring_correlation(halves[0], unrelated).resolution_m > 5 * whole.resolution_m

"""Frames that do not line up with their scan: what the keys say, and what the frames themselves prove."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pytest
from running import cleaned, codes, invoke, plan_of, refusal, train
from scans import PIXEL_M, make_scan
from test_rounds import SCORED, kept, write
from writers import OPTICS

SHAPE = (12, 12)
COUNT = 144
ZIGZAG = np.concatenate([line[:: (-1) ** row] for row, line in enumerate(np.arange(COUNT).reshape(SHAPE))])
# For each stored frame, the position at which it was taken.
ORDERS = {
    "early": np.r_[0, : COUNT - 1],
    "lost": np.r_[:70, 71:COUNT, COUNT - 1],
    "zigzag": ZIGZAG,
}
DRIFTING = """
seed: 4028
geometry: {radiation: photon, energy: 8 keV, distance: 2 m, detector_pixel: 150 um, scan_step: 160 nm}
model: {probe: {defocus: 0.5 mm}}
simulate:
  counts_per_frame: 50000
  object: {pattern: grains, phase: 1 rad, absorption: 0.15}
  probe: {defocus: 0.55 mm, semiangle: 0.65 mrad}
  position_errors: {drift: 60 nm}
"""


@cache
def whole():
    return make_scan((32, 32), SHAPE, counts=1e5, jitter_px=0, is_edge_soft=True)


def write_raster(order, **data):
    scan = replace(whole(), frames=whole().frames[order], positions_m=whole().positions_m[order])
    data = {"file": "scan.h5", "frames": "frames", "scan_shape": list(SHAPE)} | data
    write(scan, epochs=None, data=data, geometry=OPTICS | {"scan_step": f"{3.3 * PIXEL_M} m"})


@pytest.mark.parametrize(
    ("order", "keys", "used"),
    [
        (ORDERS["early"], {"extra_frames": [0]}, COUNT - 1),
        (ORDERS["lost"], {"lost_frames": [70]}, COUNT - 1),
        (ZIGZAG, {"scan_order": "zigzag"}, COUNT),
        (np.delete(ZIGZAG, [15, 16]), {"scan_order": "zigzag", "lost_frames": [15, 16]}, COUNT - 2),
        (np.r_[:COUNT, 5, 5, 5], {"unpaired": "drop"}, COUNT),
        (np.arange(100), {"unpaired": "drop"}, 100),
    ],
)
def test_the_keys_give_each_frame_the_position_at_which_it_was_taken(order, keys, used):
    write_raster(order, **keys)
    source = plan_of("scan").source
    assert source.frames.num_frames == used
    taken = order[source.input_indices(np.arange(used))]
    np.testing.assert_array_equal(source.frames.read(), whole().frames[taken])
    assert np.ptp(source.positions_m - whole().positions_m[taken], axis=0).max() < 1e-6 * PIXEL_M


@pytest.mark.parametrize("count", [COUNT - 5, COUNT + 3])
def test_counts_that_differ_are_refused_with_both_and_the_key_that_gets_past(count):
    scan = whole()
    replace(scan, frames=scan.frames[np.arange(count) % COUNT]).write()
    message = refusal("train", "--design=scan")
    assert all(words in message for words in (str(count), str(COUNT), "data.unpaired: drop"))
    assert codes(train("--set=data.unpaired=drop").summary)[0] == "unpaired_frames"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cure", "change"),
    [
        ("early", "frame_order", {"data.extra_frames": [0]}),
        ("lost", "frame_order", {"data.lost_frames": [70]}),
        ("zigzag", "scan_order", {"data.scan_order": "zigzag"}),
    ],
)
def test_the_frames_prove_their_own_order(fault, cure, change):
    write_raster(ORDERS[fault])
    run = train(SCORED)
    [entry] = [each for each in run.summary["search"] if each["kept"] and each["name"] == cure]
    assert change.items() <= entry["change"].items()
    assert run.summary["verdict"] == "sound"
    assert run.summary["final"]["nrmse"] < 0.07


@pytest.mark.slow
def test_a_drift_that_looks_like_a_slip_is_cured_as_a_drift():
    Path("made.hpar.yaml").write_text(DRIFTING)
    assert invoke("simulate", "--design=made", "--out=scan").exit_code == 0
    run = train()
    assert run.summary["search"][0]["name"] == "frame_order"
    assert kept(run) == ["positions"]


@pytest.mark.slow
def test_an_order_that_is_pinned_is_kept_and_blamed():
    write_raster(ZIGZAG)
    run = train("--set=pin=scan_order")
    assert "scan_order" not in kept(run)
    assert (run.summary["verdict"], run.summary["cause"]) == ("wrong", "scan_order")
    assert any("data.scan_order" in warning["message"] for warning in run.summary["warnings"])


def test_a_gap_between_chips_is_put_back_and_left_out_of_the_fit():
    scan = make_scan()
    starts = np.delete(np.arange(24), [11, 13])
    replace(scan, frames=np.add.reduceat(scan.frames, starts, 1)).write()
    counts = cleaned("data.chip_gaps={rows: [11], width: 2}", "data.center=[11, 12]")
    expected = scan.frames[:, 1:-1].astype(float)
    expected[:, 9:13] = np.nan  # the gap, and the wide pixels beside it
    np.testing.assert_array_equal(counts, expected)


def test_what_a_virtual_dataset_never_got_is_left_out_and_named():
    scan = make_scan()
    scan.write()
    layout = h5py.VirtualLayout(scan.frames.shape, scan.frames.dtype)
    for name, rows, count in (("upper.h5", slice(10), 40), ("lower.h5", slice(10, None), 64)):
        with h5py.File(name, "w") as file:
            file["data"] = scan.frames[:count, rows]
            layout[:count, rows] = h5py.VirtualSource(file["data"])
    with h5py.File("scan.h5", "r+") as file:
        del file["frames"]
        file.create_virtual_dataset("frames", layout)
    is_left_out = np.isnan(cleaned("data.center=[12, 12]"))
    assert is_left_out[40:, :10].all()
    assert not is_left_out[:40].any() and not is_left_out[:, 10:].any()
    assert "in those frames alone: 40, 41" in train().summary["warnings"][0]["message"]

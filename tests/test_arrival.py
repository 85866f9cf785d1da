"""What a live run takes for written, in files that are caught at each stage of their writing."""

import os
from pathlib import Path

import detector
import h5py
import numpy as np
import pytest
import tifffile
import writers
from detector import recording
from hypothesis import given
from hypothesis import strategies as st
from running import wait_until
from scans import make_scan

from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.loading import Overrides, load_text
from ptyrecon.design.stages import Stage
from ptyrecon.io.growing import growing_files
from ptyrecon.live import pacing
from ptyrecon.live.arrival import look
from ptyrecon.live.lookout import Lookout
from ptyrecon.live.patches import MIN_PATCH_FRAMES, next_patch
from ptyrecon.run.sketch import are_near
from ptyrecon.train.convergence import epochs_to_skip_after_live

FRAMES = np.random.default_rng(0).poisson(5, (40, 8, 8)).astype(np.uint16)
POSITIONS_M = 1e-8 * (1.0 + np.indices((5, 8)).reshape(2, -1).T)
IN_FILE = "{file: a.h5, frames: frames, positions: positions}"
IN_FOLDER = "{file: a, positions: a.csv}"


def design_of(data=IN_FILE, geometry="{}"):
    return load_text(f"{{data: {data}, geometry: {geometry}}}", "design", Overrides()).design


def arrival(data=IN_FILE, geometry="{}", is_last=False):
    design = design_of(data, geometry)
    with growing_files():
        return look(design, ScanFile.of(design), is_last=is_last)


def write(libver="earliest", can_grow=False, **arrays):
    with h5py.File("a.h5", "w", libver=libver) as file:
        for name, values in ({"frames": FRAMES, "positions": POSITIONS_M} | arrays).items():
            file.create_dataset(name, data=values, maxshape=(None, *values.shape[1:]) if can_grow else None)


def write_folder(numbers, positions_m=POSITIONS_M):
    np.savetxt("a.csv", positions_m, header="y (m) x (m)")
    Path("a").mkdir()
    for number in numbers:
        tifffile.imwrite(f"a/{number}.tif", FRAMES[number])


@pytest.mark.parametrize("fill", [0, 65535, np.nan])
@pytest.mark.parametrize("count", [1, 17, 39])
def test_frames_that_are_only_allocated_have_not_arrived(fill, count):
    write(frames=np.where(np.arange(40)[:, None, None] < count, FRAMES, fill))
    seen = arrival()
    assert (seen.frames, seen.positions, seen.is_full) == (count, 40, False)


def test_a_shut_shutter_does_not_hide_the_frames_after_it():
    frames = FRAMES.copy()
    frames[3:12] = frames[30:] = 0
    write(frames=frames)
    assert arrival().frames == 30
    frames[3:29] = 0
    write(frames=frames)
    assert arrival(is_last=True).frames == 30


@pytest.mark.parametrize(("fill", "count"), [(0, 30), (np.nan, 30), (0, 39)])
def test_positions_that_are_only_allocated_have_not_arrived(fill, count):
    write("earliest", True, positions=np.where(np.arange(40)[:, None] < count, POSITIONS_M, fill))
    assert arrival().positions == count


def test_a_scan_may_end_on_the_origin():
    write("earliest", True, positions=POSITIONS_M - POSITIONS_M[-1])
    assert arrival().positions == 40


def test_one_motor_may_be_ahead_of_the_other():
    write(y=POSITIONS_M[:33, 0], x=POSITIONS_M[:31, 1])
    assert arrival("{file: a.h5, frames: frames, positions: {columns: [y, x]}}").paired == 31


@pytest.mark.parametrize("can_grow", [False, True])
def test_a_closed_file_that_can_grow_may_be_opened_again(can_grow):
    write("latest", can_grow)
    lookout = Lookout(design_of())
    with growing_files():
        assert lookout.look().has_ended != can_grow


@pytest.mark.parametrize("is_sliced", [False, True])
@pytest.mark.parametrize("is_allocated", [False, True])
def test_a_frame_has_arrived_when_all_modules_have_written_it(is_sliced, is_allocated):
    """A gap lies between them, and its fill value is not theirs."""
    layout = h5py.VirtualLayout((40, 17, 8), "i4")
    for name, rows in (("top", slice(8)), ("bottom", slice(9, None))):
        source = h5py.VirtualSource(f"{name}.h5", "frames", FRAMES.shape)
        layout[:, rows] = source[:, :, :] if is_sliced else source
    with h5py.File("a.h5", "w") as file:
        file.create_virtual_dataset("frames", layout, fillvalue=-1)
        file["positions"] = POSITIONS_M
    make_scan(frame_shape=(8, 8), scan_shape=(5, 8)).write()
    with recording(detector.modules, holds=[25], lag=7, is_allocated=is_allocated):
        wait_until(Path("held_at_25").exists)
        seen = arrival()
    assert (seen.frames, seen.has_writer) == (18, True)


@pytest.mark.parametrize("count", [1, 2, 8])
def test_a_table_that_has_only_a_first_line_may_go_on(count):
    write_folder(range(count), POSITIONS_M[:count])
    assert not arrival(IN_FOLDER).is_full


def test_a_raster_is_known_from_the_shape_of_its_allocated_frames():
    write(frames=np.where(np.arange(40)[:, None, None] < 19, FRAMES, 0).reshape(5, 8, 8, 8))
    seen = arrival("{file: a.h5, frames: frames}", "{scan_step: 10 nm}")
    assert (seen.frames, seen.positions) == (19, 40)


@pytest.mark.parametrize("size", [0, 5, 100, -1])
def test_a_file_that_is_cut_short_has_not_arrived(size):
    write_folder(range(40))
    assert arrival(IN_FOLDER).is_full
    Path("a/39.tif").write_bytes(Path("a/39.tif").read_bytes()[:size])
    seen = arrival(IN_FOLDER)
    assert (seen.frames, seen.is_full) == (39, False)


def test_a_missing_number_is_waited_for_but_not_for_ever():
    write_folder([*range(20), *range(21, 30)])
    assert (arrival(IN_FOLDER).frames, arrival(IN_FOLDER, is_last=True).frames) == (20, 29)
    later_s = Path("a/21.tif").stat().st_mtime + 10
    os.utime("a/29.tif", (later_s, later_s))
    assert arrival(IN_FOLDER).frames == 29


def test_a_table_that_came_with_the_frames_may_go_on():
    write_folder(range(40))
    later_s = Path("a/0.tif").stat().st_mtime + 1
    os.utime("a.csv", (later_s, later_s))
    assert not arrival(IN_FOLDER).is_full


def test_a_table_may_end_anywhere_in_its_last_line():
    write_folder(range(40))
    text = Path("a.csv").read_text()
    for size in range(text.rindex("\n", 0, -1), len(text)):
        Path("a.csv").write_text(text[:size])
        assert arrival(IN_FOLDER).positions in (39, 40)


def test_a_dectris_master_may_link_to_files_that_are_to_come():
    writers.dectris(FRAMES, POSITIONS_M)
    data = "{file: a_master.h5, positions: motors.txt}"
    assert arrival(data).is_full
    Path("a_data_000002.h5").unlink()
    seen = arrival(data)
    assert (seen.frames, seen.is_full) == (20, False)


@given(st.integers(0, 300), st.integers(1, 300), st.integers(0, 400))
def test_a_patch_is_bounded_and_takes_the_oldest_new_frames(fitted, new, affordable):
    positions_m = np.column_stack(np.divmod(np.arange(fitted + new), 20)).astype(float)
    patch = next_patch(positions_m, np.arange(fitted + new) < fitted, affordable)
    most = max(MIN_PATCH_FRAMES, affordable)
    taken = patch[patch >= fitted]
    assert len(patch) == min(most, fitted + new) and len(taken) >= min(new, most // 2)
    np.testing.assert_array_equal(taken, fitted + np.arange(len(taken)))


@pytest.mark.parametrize(
    ("now", "is_near"),
    [
        ({"scan_rotation_deg": -179.5, "defocus_m": 1.1e-3}, True),
        ({"scan_rotation_deg": 0.0}, False),
        ({"defocus_m": -1e-3}, False),
        ({"center": [31, 32]}, False),
        ({"position_axes": ["x", "y"]}, False),
        ({"gain": 3.0}, False),
    ],
)
def test_only_a_near_calibration_keeps_the_fit(now, is_near):
    before = {"scan_rotation_deg": 179.5, "defocus_m": 1e-3, "center": [32, 32], "position_axes": ["y", "x"]}
    assert are_near(before, before | now) == is_near


@pytest.mark.parametrize(
    ("epochs", "losses", "left"),
    [
        (20, [1, 0.995], 5),
        (20, [1, 0.95], 18),
        (20, [1], 19),
        (20, [2, 1.1, 1.005, 1], 16),
        (8, [1, 1], 6),
        (8, [1, 1, 1], 3),
    ],
)
def test_the_last_fit_is_cut_short_once_it_has_settled(epochs, losses, left):
    assert epochs - len(losses) - epochs_to_skip_after_live(Stage(epochs=epochs), losses) == left


def test_it_says_once_that_it_is_behind_and_then_that_it_has_caught_up(monkeypatch, caplog):
    caplog.set_level("INFO", "ptyrecon")
    delay = pacing.Delay()
    for now_s, arrived, fitted in [(0, 100, 50), (4, 500, 90), (6, 700, 95), (8, 900, 400), (9, 900, 900)]:
        monkeypatch.setattr(pacing.time, "monotonic", lambda now_s=now_s: now_s)
        delay.note_arrived(arrived)
        delay.note_fitted(fitted)
    assert [message.split(".")[0] for message in caplog.messages] == [
        "The fit is 605 frames behind the detector",
        "The fit has caught up",
    ]

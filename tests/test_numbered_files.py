"""Numbered files as one scan, amplitudes, and arrays in chunks."""

import os
from contextlib import nullcontext
from itertools import permutations
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
import yaml
from hypothesis import given
from hypothesis import strategies as st
from running import assert_same_run, cleaned, codes, invoke, plan_of, refusal, start, summary_of, train
from scans import PIXEL_M, WAVELENGTH_M, make_scan
from writers import WRITERS, write_matlab

from ptyrecon.io.formats.chunked import ChunkedArray
from ptyrecon.io.formats.numbering import Numbering

SERIES = "--set=data={file: frames, frames: null, positions: {file: scan.h5, dataset: positions}}"


@pytest.fixture
def scan():
    (scan := make_scan()).write()
    Path("frames").mkdir()
    for index, frame in enumerate(scan.frames):
        np.save(f"frames/dp_{index}.npy", frame)
    return scan


def test_few_files_are_open_at_once(scan):
    few = "import resource, os; n = len(os.listdir('/dev/fd')) + 12; resource.setrlimit(7, (n, n))"
    for path in Path("frames").iterdir():
        np.savez(path.with_suffix(""), frame=np.load(path)[None].repeat(2, 0))
        path.unlink()
    flags = ("--set=data={file: frames, frames: null, positions: null}", "--set=geometry.scan_step=30 nm")
    process = start("train", "--design=scan", "--base-path=run", *flags, output="out", prelude=few)
    assert process.wait() == 0, Path("out").read_text()
    assert summary_of("run")["num_frames"] == 128


def test_what_else_is_in_the_folder_is_named_and_left_out(scan):
    np.save("frames/dark.npy", scan.frames[0])
    assert_same_run(train(SERIES), train(folder="whole"), 0)
    assert "left out: dark.npy" in Path("run/train.log").read_text()


@pytest.mark.parametrize(
    ("files", "shape", "cause"),
    [
        (["dark_1.npy", "dark_2.npy"], (24, 24), "dark_1.npy and dp_0.npy are not numbered as one series"),
        (["dp_-1.npy", "dp_-2.npy"], (24, 24), "in the order of recording, without signs"),
        (["dp_07.npy"], (24, 24), "dp_07.npy and dp_7.npy have the same number"),
        (["dp_9.npy"], (24, 25), "dp_9.npy holds uint32 of shape (24, 25), unlike dp_0.npy"),
        (["dp_9.npy"], (2, 24, 24), "dp_9.npy holds uint32 of shape (2, 24, 24), unlike dp_0.npy"),
        (["dp_64.npy"], (24, 24), "has 64 positions, but"),
    ],
)
def test_files_that_make_no_one_scan_are_refused(scan, files, shape, cause):
    for name in files:
        np.save(f"frames/{name}", np.ones(shape, "u4"))
    assert cause in refusal("train", "--design=scan", SERIES)


def test_a_missing_number_is_named(scan):
    Path("frames/dp_20.npy").rename("frames/dp_64.npy")
    (warning,) = (each for each in train(SERIES).summary["warnings"] if each["code"] == "doubtful_file")
    assert "missing after dp_19.npy" in warning["message"]
    assert "no file matches" in refusal("inspect", "frames/other_*.npy")


def test_a_few_tiff_darks_are_not_taken_for_the_scan(scan):
    for index in range(3):
        tifffile.imwrite(f"frames/dark_{index}.tif", scan.frames[0])
    assert "not numbered as one series" in refusal("inspect", "frames")


def grid_of(form, rows, columns):
    return [form.format(row=row, column=column) for row in rows for column in columns]


@pytest.mark.parametrize(
    ("names", "shape", "doubt"),
    [
        (["t2359_8", "t0001_9", "t0003_10"], None, ""),
        (["x9_y4_1", "x2_y4_2", "x2_y1_3", "x9_y1_4"], None, ""),
        (grid_of("r{row}_c{column}", range(3), range(8, 12)), (3, 4), ""),
        (grid_of("r{row}_c{column}", range(3), range(4))[:-1], None, "no whole and even grid"),
        (grid_of("r{row}_c{column}", (0, 1, 3), range(4)), (3, 4), "no whole and even grid"),
        (grid_of("scan{row}_{column}", (7, 8), range(40)), (2, 40), "If those are separate scans"),
        (grid_of("x{row}_y{column}", range(3), range(4)), (3, 4), "x before y"),
    ],
)
def test_the_order_of_names_with_several_numbers(names, shape, doubt):
    numbering = Numbering([Path(name) for name in sorted(names, reverse=True)])
    assert ([file.name for file in numbering.files], numbering.grid_shape()) == (names, shape)
    assert [doubt in each for each in numbering.doubts()] == [True] * bool(doubt)


DETECTOR = "entry_1/instrument_1/detector_1"


def write_parts(scan, layout, frames_a_file, fields_of):
    """Numbered files with their own positions, and with what `fields_of` gives for each one's number."""
    for number, rows in enumerate(np.arange(len(scan.frames)).reshape(-1, frames_a_file)):
        if layout == "cxi":
            WRITERS["cxi"](scan.frames[rows], scan.positions_m[rows])
            Path("scan.bin").rename(f"part{number}.h5")
        with h5py.File(f"part{number}.h5", "a") as file:
            if layout == "plain":
                file.update(frames=scan.frames[rows], positions=scan.positions_m[rows])
            for name, value in fields_of(number).items():
                file.pop(name, None)
                file[name] = value
    if layout == "cxi":
        scan.write(data={"file": "part*.h5"}, geometry={})
    else:
        scan.write(data={"file": "part*.h5", "frames": "frames", "positions": "positions"})


@pytest.mark.parametrize("frames_a_file", [1, 8])
@pytest.mark.parametrize(
    ("layout", "name", "flags"),
    [("cxi", f"{DETECTOR}/mask", []), ("plain", "bad", ["data.mask={dataset: bad}"])],
)
def test_each_file_has_its_own_positions_and_mask(layout, name, flags, frames_a_file):
    scan = make_scan(scan_shape=(4, 6))
    is_bad = np.zeros((24 // frames_a_file, 24, 24), bool)
    is_bad[:, 2, 3] = is_bad[0, 5] = is_bad[2, :, 9] = True
    write_parts(scan, layout, frames_a_file, lambda number: {name: is_bad[number].astype("u4")})
    expected = np.where(is_bad.repeat(frames_a_file, 0), np.nan, scan.frames)
    np.testing.assert_array_equal(cleaned(*flags), expected)
    np.testing.assert_allclose(plan_of("scan", *flags).source.positions_m, scan.positions_m)


ENERGY = "entry_1/instrument_1/source_1/energy"
ENERGY_J = 1.98644586e-25 / WAVELENGTH_M


@pytest.mark.parametrize(
    ("layout", "name", "first", "later", "flags", "named"),
    [
        ("cxi", f"{DETECTOR}/data_dark", np.ones((24, 24)), 2, [], "data.dark"),
        ("cxi", f"{DETECTOR}/data_dark", np.ones((24, 24)), 2, ["data.dark=0"], None),
        ("plain", "dark", np.ones((24, 24)), 2, ["data.dark={dataset: dark}"], "data.dark"),
        ("plain", "dark", np.ones((24, 24)), 1, ["data.dark={dataset: dark}"], None),
        ("cxi", ENERGY, ENERGY_J, 1.05, [], "geometry."),
        ("cxi", ENERGY, ENERGY_J, 1.0001, [], None),
    ],
)
def test_what_differs_in_a_later_file_is_named(layout, name, first, later, flags, named):
    write_parts(make_scan(), layout, 16, lambda number: {name: first * (later if number >= 2 else 1)})
    messages = [warning.message for warning in plan_of("scan", *flags).source.warnings]
    assert [named in each and "in part2.h5" in each for each in messages] == [True] * bool(named)


def test_a_wildcard_that_the_shell_expanded(scan):
    files = sorted(Path("frames").iterdir())
    assert "frames/dp_*.npy" in invoke("inspect", *files).output
    assert "not all those of one numbered series" in refusal("inspect", *files[1:])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_amplitudes_are_squared_or_warned_of(dtype):
    scan = make_scan((48, 48), counts=5e3)
    roots = np.sqrt(scan.frames) * {"u1": 1, "u2": 50, "f4": 1}[dtype]
    stored = roots.astype(dtype) if dtype == "f4" else np.rint(roots).astype(dtype)
    scan.frames = stored.astype(float) ** 2
    scan.write()
    expected = train(folder="counts")
    assert "like_amplitudes" not in codes(expected.summary)
    scan.frames = stored
    scan.write()
    assert_same_run(train("--set=data.stored_as=amplitude"), expected, 1e-4)
    assert "like_amplitudes" in codes(train("--overwrite").summary)
    assert "like_amplitudes" not in codes(train("--overwrite", "--set=data.stored_as=counts").summary)


@pytest.mark.slow
def test_matlab_files_of_amplitudes_need_no_script():
    scan = make_scan((48, 48), (10, 10), counts=1e5, jitter_px=0)
    scan.write()
    Path("my data").mkdir()
    for number, frame in enumerate(np.sqrt(scan.frames / scan.frames.max()), 1):
        write_matlab(f"my data/dp_{number}.mat", dp=np.rint(255 * frame).astype("u1"))
    geometry = f"radiation: photon, wavelength: {WAVELENGTH_M} m, object_pixel: {PIXEL_M} m, scan_step: 33 nm"
    shown = invoke("inspect", "my data/*.mat", "--write-design=my", f"--set=geometry={{{geometry}}}").output
    assert "data.stored_as: amplitude" in shown and "data.scan_shape: [10, 10]" in shown
    assert yaml.safe_load(Path("my.hpar.yaml").read_text())["data"]["file"] == f"my data{os.sep}*.mat"
    known = ("--set=data.position_axes=[y, x]", "--set=truth.file=scan.truth.h5", "--epochs=10")
    assert train(*known, design="my").summary["final"]["nrmse"] < 0.15


class Counting:
    """An array that counts how often each of its values' chunks is touched."""

    def __init__(self, values, chunks):
        self.values = values
        self.chunk_of = np.ravel_multi_index(
            np.indices(values.shape) // np.reshape(chunks, (-1, 1, 1, 1, 1)), values.shape
        )
        self.touched = []

    def __getitem__(self, box):
        self.touched += np.unique(self.chunk_of[box]).tolist()
        return self.values[box]


@given(
    chunks=st.tuples(*[st.integers(1, 5)] * 4),
    order=st.sampled_from(list(permutations(range(4)))),
    seed=st.integers(0, 99),
)
def test_each_chunk_is_read_once_whatever_the_order_of_the_axes(chunks, order, seed):
    values = np.arange(7 * 6 * 5 * 8).reshape(7, 6, 5, 8)
    counting = Counting(values, chunks)
    stored = ChunkedArray("it", lambda: nullcontext(counting), values.shape, values.dtype, chunks, order)
    wanted = np.flatnonzero(np.random.default_rng(seed).random(stored.num_frames) < 0.5)
    expected = values.transpose(order).reshape(-1, *stored.frame_shape)[wanted]
    np.testing.assert_array_equal(stored.read_frames(wanted), expected)
    assert len(counting.touched) == len(set(counting.touched))

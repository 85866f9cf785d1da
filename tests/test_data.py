from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import assert_same_run, codes, invoke, refusal, train
from scans import PIXEL_M, make_scan

from ptyrecon.data.loading import read_share
from ptyrecon.design.loading import Overrides, load_design
from ptyrecon.design.schema import DesignValues
from ptyrecon.io.formats import find_array, open_container
from ptyrecon.partition.lanes import Partition
from ptyrecon.plan.inputs import open_inputs
from ptyrecon.plan.plan import make_plan


def plan_with(*assignments):
    return make_plan(open_inputs(load_design("scan", Overrides(assignments=assignments))), 1)


def add_arrays(**arrays):
    with h5py.File("scan.h5", "a") as file:
        file.update(arrays)


def write_hdf5(frames, **options):
    with h5py.File("frames.any", "w") as file:
        file.create_dataset("entry/frames", data=frames, **options)


WRITERS = {
    "hdf5": lambda frames, file: write_hdf5(frames),
    "hdf5 in chunks": lambda frames, file: write_hdf5(frames, chunks=True, compression="gzip"),
    "hdf5 big-endian": lambda frames, file: write_hdf5(frames.astype(">u2")),
    "npy": lambda frames, file: np.save(file, frames),
    "npy column-major": lambda frames, file: np.save(file, np.asfortranarray(frames)),
    "npz": lambda frames, file: np.savez_compressed(file, frames=frames, other=[1]),
}


@pytest.mark.parametrize("leading", [(24,), (4, 6), (1, 24, 1), (2, 3, 4)])
@pytest.mark.parametrize("writer", WRITERS)
def test_any_container_gives_the_frames_asked_for(writer, leading):
    frames = np.arange(24 * 5 * 7, dtype=np.uint16).reshape(24, 5, 7)
    with Path("frames.any").open("wb") as file:
        WRITERS[writer](frames.reshape(*leading, 5, 7), file)
    stored = find_array(open_container(Path("frames.any"), "key"), None, "key", min_axes=3)
    wanted = np.array([0, 1, 2, 5, 6, 9, 11, 12, 23])
    np.testing.assert_array_equal(stored.read_frames(wanted), frames[wanted])


def test_one_scan_stored_two_ways_gives_one_result():
    scan = make_scan((21, 24))
    scan.write()
    corner = np.fft.ifftshift(scan.frames, (1, 2)).astype(np.float32).reshape(1, 8, 8, 21, 24)
    np.savez("other.npz", data=corner)
    np.save("table.npy", scan.positions_m[:, ::-1] * [1, -1] / PIXEL_M)
    other = "file: other.npz, frames: data, zero_frequency: corner"
    other = f"{{{other}, positions: table.npy, position_unit: px, position_axes: [x, -y]}}"
    exact = "--set=precision=float64"
    assert_same_run(train(exact, f"--set=data={other}", folder="other"), train(exact))


def test_counts_keep_their_type():
    make_scan().write()
    share = read_share(plan_with().source, np.array([3, 4]))
    assert (share.counts.dtype, len(share.counts)) == (np.uint32, 2)


@pytest.mark.parametrize(
    ("axes", "rotation", "along_fast", "along_slow"),
    [("[y, x]", 0, (0, 3), (2, 0)), ("[x, -y]", 0, (-3, 0), (0, 2)), ("[x, y]", 90, (0, 3), (-2, 0))],
)
def test_raster_takes_axes_then_rotation(axes, rotation, along_fast, along_slow):
    make_scan(scan_shape=(4, 5)).write()
    raster = f"data={{positions: null, scan_shape: [4, 5], position_axes: {axes}}}"
    plan = plan_with(raster, f"geometry={{scan_step: [20 nm, 30 nm], scan_rotation: {rotation} deg}}")
    np.testing.assert_allclose(
        plan.source.positions_m[[1, 5]] / PIXEL_M, [along_fast, along_slow], atol=1e-12
    )


def test_the_design_overrules_the_file():
    make_scan((24, 48)).write(geometry={})
    with h5py.File("scan.h5", "a") as file:
        file.attrs.update(
            radiation=np.bytes_("photon"), energy_eV=12398.42, distance_m=1.0, detector_pixel_m=1e-4
        )
    assert plan_with().source.optics.pixel_m == pytest.approx((1e-6 / 24, 1e-6 / 48), rel=1e-6, abs=0)
    assert plan_with("geometry.wavelength=2 A").source.optics.pixel_m[0] == pytest.approx(
        2e-6 / 24, rel=1e-6, abs=0
    )
    assert plan_with("geometry.object_pixel=9 nm").source.optics.pixel_m == pytest.approx(
        (9e-9, 9e-9), rel=1e-6, abs=0
    )


def test_masked_pixels_never_matter():
    scan = make_scan(counts=1e5)
    bad = np.zeros((24, 24), bool)
    bad[13], bad[:, 3] = True, True
    scan.write()
    add_arrays(bad=bad)
    expected = train("--set=data.mask=bad")
    np.save("good.npy", (~bad).astype(float))
    for index, (dtype, filling, flags) in enumerate(
        [
            ("u4", 5000, ["--set=data.mask=good.npy"]),
            ("u4", 2**32 - 1, []),
            ("u2", 65535, []),
            ("i4", -1, []),
            ("f4", np.nan, []),
            ("f4", -1, []),
            ("f4", 2**32 - 1, []),
        ]
    ):
        scan.frames = scan.frames.astype(dtype)
        scan.frames[:, bad] = filling
        scan.write()
        found = train(*flags, folder=f"run{index}")
        assert_same_run(found, expected, 0)
        assert codes(found.summary) == ([] if flags else ["pixels_masked"])
        assert found.summary["cleaning"]["masked_pixels" if flags else "marked_pixels"] == 47


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("data.file=scn.h5", "data.file: there is no file"),
        ("data.file=scan.hpar.yaml", "is not HDF5, .npz or .npy"),
        (
            "data={file: cut.npy, frames: null, positions: {file: scan.h5, dataset: positions}}",
            "ends within frame",
        ),
        ("data.file=cut.h5", "cannot read"),
        ("data.frames=frame", "has no array 'frame'. Did you mean 'frames'? Choose from: "),
        ("data.frames=null", "name the array"),
        ("data.frames=positions", "frames are real counts"),
        ("data.frames=dark", "has no counts"),
        ("data.positions=short", "has 63 positions, but 'frames' in"),
        ("data={frames: grid, positions: transposed}", "has the scan axes (16, 4), but"),
        ("data.frames=linked", "is a link to /frames in gone.h5, which is missing"),
        ("data.frames=virtual", "is in gone.h5, which is missing"),
        ("truth.file=flawed.h5", "is not a truth"),
        ("data.positions=holed", "position 5 of"),
        ("data.positions=pickled.npy", "holds no numbers"),
        ("data.positions=null", "Add data.positions, or geometry.scan_step"),
        ("data.position_unit=px", "the probe would hardly move"),
        ("geometry.object_pixel=10 pm", "the frames could not overlap"),
        ("geometry.object_pixel=null", "the pixel size is unknown"),
        ("geometry.wavelength=null", "model.probe.defocus: this needs the wavelength"),
        ("geometry={wavelength: null, energy: 8 keV}", "Choose from: photon, electron"),
        ("geometry={wavelength: null, energy: 8 kV, radiation: photon}", "volts are for electrons"),
        ("model.probe.semiangle=2 deg", "does not suit a detector"),
        ("model.probe={defocus: null, dataset: positions}", "a probe is up to 64 modes"),
        ("data.mask=positions", "but a frame is (24, 24)"),
        ("data.mask=half", "Set data.mask_marks"),
        ("truth.file=scan.h5", "has no array 'phase'"),
    ],
)
def test_bad_data_is_refused_before_anything_is_written(assignment, message):
    scan = make_scan()
    scan.write()
    Path("cut.h5").write_bytes(Path("scan.h5").read_bytes()[:5000])
    np.save("cut.npy", scan.frames)
    Path("cut.npy").write_bytes(Path("cut.npy").read_bytes()[:-100])
    np.save("pickled.npy", np.array([{}]))
    holed = scan.positions_m.copy()
    holed[5] = np.nan
    add_arrays(short=scan.positions_m[1:], holed=holed, dark=0 * scan.frames, half=np.tri(24))
    add_arrays(grid=scan.frames.reshape(4, 16, 24, 24), transposed=scan.positions_m.reshape(16, 4, 2))
    add_arrays(linked=h5py.ExternalLink("gone.h5", "/frames"))
    layout = h5py.VirtualLayout(scan.frames.shape, "u4")
    layout[:] = h5py.VirtualSource("gone.h5", "frames", scan.frames.shape)
    with h5py.File("scan.h5", "a") as file, h5py.File("flawed.h5", "w") as flawed:
        if "virtual" in assignment:
            file.create_virtual_dataset("virtual", layout)
        flawed.update(phase=scan.phase[None], positions=holed)
        flawed.attrs.update(pixel_m=PIXEL_M, origin_m=[0, 0])
    text = refusal("train", "--design=scan", "--base-path=run", "--set", assignment)
    assert message in text
    assert text.startswith("Error: scan.hpar.yaml")
    assert not Path("run").exists()


def test_negative_noise_is_no_marker_and_an_empty_frame_is_named():
    scan = make_scan()
    scan.frames = scan.frames.astype("i4") - np.random.default_rng(0).integers(0, 2, scan.frames.shape)
    scan.frames[9] = 0
    scan.write()
    assert codes(train().summary) == ["empty_frames"]


def test_dry_run_reads_no_frame():
    scan = make_scan()
    scan.write()
    np.save("cut.npy", scan.frames)
    Path("cut.npy").write_bytes(Path("cut.npy").read_bytes()[:200])
    data = "{file: cut.npy, frames: null, positions: {file: scan.h5, dataset: positions}}"
    assert invoke("train", "--design=scan", "--dry-run", f"--set=data={data}").exit_code == 0


@given(
    st.integers(1, 90), st.integers(1, 100), st.integers(1, 9), st.integers(1, 100), st.sampled_from([0, 0.2])
)
def test_every_frame_has_one_owner_and_one_turn(frames, batch, world_size, cap, fraction):
    design = DesignValues(
        data={"file": "x", "validation_fraction": fraction}, batch_size=batch, frames_per_epoch=cap
    )
    positions = np.random.default_rng(0).random((frames, 2))
    partition = Partition.of(design, positions, world_size)
    shares = [partition.frames_of(rank) for rank in range(world_size)]
    assert sorted(np.concatenate(shares)) == list(range(frames))
    assert np.ptp((partition.lanes >= 0).sum(0)) <= 1
    rounds = partition.epoch_rounds(3)
    taken = rounds[rounds >= 0]
    assert len(set(taken)) == len(taken) == min(cap, frames - len(partition.held_out))
    assert not set(taken) & set(partition.held_out)
    assert all(set(partition.own(rounds, rank).flat) <= {-1, *share} for rank, share in enumerate(shares))
    np.testing.assert_array_equal(rounds, Partition.of(design, positions, 1).epoch_rounds(3))


def test_lanes_are_compact_and_epochs_differ():
    positions = np.indices((16, 16)).reshape(2, -1).T
    partition = Partition.of(DesignValues(data={"file": "x"}, batch_size=16), positions, 1)
    assert (np.ptp(positions[partition.lanes], axis=0) == 3).all()
    assert (partition.epoch_rounds(1) != partition.epoch_rounds(2)).mean() > 0.8

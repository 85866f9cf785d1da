"""One scan, written as each instrument or program would. Each writer returns the design that reads it.

The scan is a raster of 5 x 6 frames, which every format can hold. EMPAD's frames must be 128 x 128.
"""

from pathlib import Path

import h5py
import hdf5plugin
import numpy as np
import scipy.io
import tifffile
import zarr
from PIL import Image
from scans import PIXEL_M, WAVELENGTH_M

SCAN_SHAPE, STEP_M = (5, 6), 3.3 * PIXEL_M
ENERGY_EV, DISTANCE_M = 1.239841984e-6 / WAVELENGTH_M, 2.0
OPTICS = {"wavelength": f"{WAVELENGTH_M} m", "object_pixel": f"{PIXEL_M} m"}
STEP = {"scan_step": f"{STEP_M} m"}
WRITERS = {}


def writer(function):
    WRITERS[function.__name__] = function
    return function


def pitch_m(frames):
    return [WAVELENGTH_M * DISTANCE_M / (side * PIXEL_M) for side in frames.shape[1:]]


def cube(frames):
    return frames.reshape(*SCAN_SHAPE, *frames.shape[1:])


def with_units(group, name, value, units):
    group[name] = value
    group[name].attrs["units"] = units


def raster_design(file, **data):
    return {"data": {"file": file, "scan_shape": list(SCAN_SHAPE), **data}, "geometry": OPTICS | STEP}


@writer
def cxi(frames, positions_m):
    """With its detector turned, so that rows run along +x and columns along -y."""
    with h5py.File("scan.bin", "w") as file:
        detector = file.create_group("entry_1/instrument_1/detector_1")
        basis = np.array([[1, 0, 0], [0, -1, 0]]) * np.array(pitch_m(frames))[:, None]
        detector.update(
            data=frames, distance=DISTANCE_M, basis_vectors=basis.T, mask=np.full(frames.shape[1:], 0x1000)
        )
        file["entry_1/instrument_1/source_1/energy"] = ENERGY_EV * 1.602176634e-19
        file["entry_1/sample_1/geometry_1/translation"] = positions_m @ [[-1, 0, 0], [0, 1, 0]]
    return {"data": {"file": "scan.bin"}}


@writer
def nexus(frames, positions_m):
    with h5py.File("scan.nxs", "w") as file:
        classes = {
            "e": "entry",
            "e/i": "instrument",
            "e/i/d": "detector",
            "e/i/b": "beam",
            "e/i/s": "source",
            "e/p": "data",
        }
        for name, kind in classes.items():
            file.create_group(name).attrs["NX_class"] = f"NX{kind}"
        file.update({"e/definition": "NXptycho", "e/i/d/data": cube(frames)})
        with_units(file, "e/i/s/energy", 3, "GeV")
        with_units(file, "e/i/b/energy", ENERGY_EV / 1e3, "keV")
        with_units(file, "e/i/d/distance", 1e3 * DISTANCE_M, "mm")
        for index, axis in enumerate("yx"):
            with_units(file, f"e/i/d/{axis}_pixel_size", 1e6 * pitch_m(frames)[index], "micron")
            with_units(file, f"e/p/{axis}", 1e6 * positions_m[:, index].reshape(SCAN_SHAPE), "um")
    return {"data": {"file": "scan.nxs"}}


@writer
def ptyd(frames, positions_m):
    """In more than ten chunks, of which one is in a file of its own."""
    with h5py.File("scan.ptyd", "w") as file, h5py.File("scan.ptyd.part010", "w") as part:
        center = np.array(frames.shape[1:]) // 2
        file.create_group("meta").update(
            energy=ENERGY_EV / 1e3, distance=DISTANCE_M, psize=pitch_m(frames), center=center
        )
        file["chunks/10"] = h5py.ExternalLink("scan.ptyd.part010", "/")
        for number, rows in enumerate(np.array_split(np.arange(len(frames)), 12)):
            chunk = part if number == 10 else file.create_group(f"chunks/{number}")
            chunk.update(
                data=frames[rows],
                indices=rows,
                positions=positions_m[rows],
                weights=np.ones(frames[rows].shape),
            )
    return {"data": {"file": "scan.ptyd"}}


@writer
def ptylab(frames, positions_m):
    with h5py.File("scan.hdf5", "w") as file:
        file.update(ptychogram=frames[..., ::-1].swapaxes(1, 2), orientation=5, encoder=positions_m)
        file.update(wavelength=[WAVELENGTH_M], zo=[DISTANCE_M], dxd=pitch_m(frames))
    return {"data": {"file": "scan.hdf5"}}


@writer
def fold_slice(frames, positions_m):
    """As MATLAB writes it, with all axes in reverse."""
    with h5py.File("roi0_dp.hdf5", "w") as file, h5py.File("roi0_para.hdf5", "w") as parameters:
        file["dp"] = frames.swapaxes(1, 2)
        parameters.update(ppY=positions_m[None, :, 0], ppX=positions_m[None, :, 1])
    return {"data": {"file": "roi0_dp.hdf5", "frames": "/dp"}, "geometry": OPTICS}


@writer
def fold_slice_from_python(frames, positions_m):
    with h5py.File("roi0_dp.hdf5", "w") as file, h5py.File("roi0_para.hdf5", "w") as parameters:
        file["dp"] = frames
        parameters.update(ppY=positions_m[:, 0], ppX=positions_m[:, 1])
    return {"data": {"file": "roi0_dp.hdf5"}, "geometry": OPTICS}


@writer
def dectris(frames, positions_m):
    with h5py.File("a_master.h5", "w") as master:
        for number, part in enumerate(np.array_split(frames, 2), 1):
            with h5py.File(name := f"a_data_{number:06}.h5", "w") as file:
                file.create_dataset(
                    "entry/data/data", data=part, chunks=(1, *part.shape[1:]), **hdf5plugin.Bitshuffle()
                )
            master[f"entry/data/data_{number:06}"] = h5py.ExternalLink(name, "/entry/data/data")
        with_units(master, "entry/instrument/beam/incident_wavelength", 1e10 * WAVELENGTH_M, "angstrom")
        detector = master.create_group("entry/instrument/detector")
        detector.update(detector_distance=DISTANCE_M, beam_center_x=0.0, beam_center_y=0.0)
        detector.update(y_pixel_size=pitch_m(frames)[0], x_pixel_size=pitch_m(frames)[1])
    np.savetxt("motors.txt", 1e6 * positions_m[:, ::-1], header="x_um y_um")
    return {"data": {"file": "a_master.h5", "positions": "motors.txt"}}


@writer
def emd(frames, positions_m):
    with h5py.File("scan.emd", "w") as file:
        file.attrs.update(version_major=1, version_minor=0)
        file["root/cube/data"] = cube(frames)
        steps = [(1e9 * STEP_M, "nm")] * 2 + [(1e-10 / (side * PIXEL_M), "A^-1") for side in frames.shape[1:]]
        for index, (step, unit) in enumerate(steps):
            with_units(file, f"root/cube/dim{index}", [0, step], unit)
    return {
        "data": {"file": "scan.emd"},
        "geometry": {"wavelength": OPTICS["wavelength"], "radiation": "photon"},
    }


@writer
def empad(frames, positions_m):
    np.pad(frames.astype("<f4"), ((0, 0), (0, 2), (0, 0)), constant_values=9e9).tofile("scan_x6_y5.raw")
    panel = '<scan_parameters mode="acquire"><scan_resolution_x>128</scan_resolution_x></scan_parameters>'
    Path("scan.xml").write_text(f'<root name="a"><raw_file filename="scan_x6_y5.raw"/>{panel}</root>')
    return {"data": {"file": "scan.xml"}, "geometry": OPTICS | STEP | {"radiation": "photon"}}


@writer
def merlin(frames, positions_m):
    """A single chip's frames of 32 bits, each behind a header of 384 bytes, and upside down."""
    height, width = frames.shape[1:]
    with Path("scan.mib").open("wb") as file:
        for index, frame in enumerate(frames, 1):
            fields = f"MQ1,{index:06},00384,01,{width:04},{height:04},U32,   1x1,01,"
            fields += "2021-01-01 00:00:00.000001,0.001,0,0,0"
            extension = "MQ1A,2021-01-01T00:00:00.000001000Z,1000000ns,24,"
            file.write(
                f"{fields},{'0,' * 36}{extension}".encode().ljust(384, b"\0")
                + frame[::-1].astype(">u4").tobytes()
            )
    design = raster_design("scan.mib")
    return design | {"geometry": design["geometry"] | {"radiation": "photon"}}


def write_matlab(name="scan.mat", **arrays):
    with h5py.File(name, "w", userblock_size=512) as file:
        file.update({key: array.T for key, array in arrays.items()})
    with Path(name).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


@writer
def matlab(frames, positions_m):
    write_matlab(dp=np.moveaxis(frames, 0, -1), pos=positions_m)
    return {"data": {"file": "scan.mat", "positions": "pos"}, "geometry": OPTICS}


@writer
def matlab_with_frames_first(frames, positions_m):
    write_matlab(dp=frames, y=positions_m[:, :1], x=positions_m[:, 1:])
    return {"data": {"file": "scan.mat", "positions": {"columns": ["y", "x"]}}, "geometry": OPTICS}


@writer
def tiff_stack(frames, positions_m):
    tifffile.imwrite("scan.tif", cube(frames), photometric="minisblack", byteorder=">")
    return raster_design("scan.tif")


@writer
def tiff_pages(frames, positions_m):
    with tifffile.TiffWriter("scan.tif") as file:
        for frame in frames:
            file.write(frame, compression="zlib")
    return raster_design("scan.tif")


@writer
def tiff_folder(frames, positions_m):
    Path("frames").mkdir()
    for index, frame in enumerate(frames):
        tifffile.imwrite(f"frames/Shot_{index}.TIF", frame)
    Path("frames/._Shot_0.TIF").write_text("what a Mac leaves behind")
    return raster_design("frames")


@writer
def raw(frames, positions_m):
    Path("scan.dat").write_bytes(b"header" + b"--".join(frame.astype(">i4").tobytes() for frame in frames))
    return raster_design("scan.dat", raw={"shape": list(frames.shape), "dtype": ">i4", "offset": 6, "gap": 2})


PHOTONS = {"wavelength": OPTICS["wavelength"], "radiation": "photon"}


def axes_of(frames):
    """A step and a unit for each axis of the cube."""
    return [(1e9 * STEP_M, "nm")] * 2 + [(1e-9 / (side * PIXEL_M), "1/nm") for side in frames.shape[1:]]


@writer
def emd_from_hyperspy(frames, positions_m):
    with h5py.File("scan.emd", "w") as file:
        file.attrs.update(version_major="0", version_minor="2")
        file["signals/a/data"] = cube(frames).T
        file["signals/a"].attrs["signal_type"] = ""
        for index, (step, unit) in enumerate(axes_of(frames)[::-1], 1):
            with_units(file, f"signals/a/dim{index}", [0, step], f"[{'_'.join(unit)}]")
    return {"data": {"file": "scan.emd"}, "geometry": PHOTONS}


def _as_hyperspy(root, values, axes):
    root.attrs["file_format"] = "HyperSpy"
    signal = root.create_group("Experiments/a")
    signal["data"] = values
    for index, (step, unit) in enumerate(axes):
        signal.create_group(f"axis-{index}").attrs.update({"scale": step, "units": unit})


@writer
def hspy_with_the_detector_first(frames, positions_m):
    with h5py.File("scan.hspy", "w") as file:
        _as_hyperspy(file, cube(frames).transpose(2, 3, 0, 1), axes_of(frames)[::-1])
    return {"data": {"file": "scan.hspy"}, "geometry": PHOTONS}


@writer
def zspy(frames, positions_m):
    _as_hyperspy(zarr.open_group("scan.zspy", mode="w", zarr_format=2), cube(frames), axes_of(frames))
    return {"data": {"file": "scan.zspy"}, "geometry": PHOTONS}


@writer
def abtem_zipped(frames, positions_m):
    axes = {
        f"axis_{index}": {"sampling": step, "units": unit}
        for index, (step, unit) in enumerate(axes_of(frames))
    }
    with zarr.storage.ZipStore("scan.zarr.zip", mode="w") as store:
        zarr.create_group(store, attributes={"metadata0": {"type": "DiffractionPatterns", "axes": axes}})
        zarr.create_array(store, name="array0", data=cube(frames), chunks=(2, 4, 64, 128))
    return {"data": {"file": "scan.zarr.zip"}, "geometry": PHOTONS}


@writer
def zarr_array(frames, positions_m):
    zarr.create_array("scan.zarr", data=cube(frames), chunks=(3, 2, 128, 128))
    return raster_design("scan.zarr")


@writer
def electron_events(frames, positions_m):
    """Two frames at each position."""
    with h5py.File("scan.h5", "w") as file:
        file.attrs["version"] = 3
        events = file.create_dataset("electron_events/frames", 2 * len(frames), h5py.vlen_dtype("u4"))
        for index, frame in enumerate(frames):
            hits = np.repeat(np.arange(frame.size, dtype="u4"), frame.ravel())
            events[2 * index] = hits[::2]
            events[2 * index + 1] = hits[1::2]
        events.attrs.update(Nx=frames.shape[1], Ny=frames.shape[2])
        file["electron_events/scan_positions"] = np.arange(len(frames))
        file["electron_events/scan_positions"].attrs.update(Ny=SCAN_SHAPE[0], Nx=SCAN_SHAPE[1])
    Path("scan.h5").rename("events.h5")
    return {"data": {"file": "events.h5"}, "geometry": OPTICS | STEP | PHOTONS}


@writer
def matlab_v7(frames, positions_m):
    scipy.io.savemat(
        "scan.mat", {"dp": np.moveaxis(frames, 0, -1), "p": {"pos": positions_m}}, do_compression=True
    )
    return {"data": {"file": "scan.mat", "positions": "p/pos"}, "geometry": OPTICS}


@writer
def matlab_v5_from_python(frames, positions_m):
    """With the scan's axes first, which nothing in the file says."""
    scipy.io.savemat("scan.mat", {"dp": cube(frames)})
    return raster_design("scan.mat")


@writer
def hdf5_with_the_detector_first(frames, positions_m):
    with h5py.File("cube.h5", "w") as file:
        file["cube"] = cube(frames).transpose(2, 3, 0, 1)
    return raster_design("cube.h5")


@writer
def cxi_with_its_axes_named(frames, positions_m):
    design = cxi(frames.transpose(2, 1, 0), positions_m)
    with h5py.File("scan.bin", "a") as file:
        detector = file["entry_1/instrument_1/detector_1"]
        del detector["basis_vectors"], detector["mask"], file["entry_1/sample_1/geometry_1/translation"]
        detector["data"].attrs["axes"] = "x:y:translation"
        detector.update(y_pixel_size=pitch_m(frames)[0], x_pixel_size=pitch_m(frames)[1])
        file["entry_1/data_1/translation"] = positions_m @ [[0, 1, 0], [1, 0, 0]]
    return design


@writer
def tiff_lzw(frames, positions_m):
    first, *others = (Image.fromarray(frame.astype("u2")) for frame in frames)
    first.save("scan.tif", save_all=True, append_images=others, compression="tiff_lzw")
    return raster_design("scan.tif")


@writer
def a_matlab_file_a_frame(frames, positions_m):
    Path("in [a] folder").mkdir()
    for index, frame in enumerate(frames, 1):
        write_matlab(
            f"in [a] folder/dp_{index}.mat",
            dp=frame,
            number=np.array([[index]]),
            pos=positions_m[[index - 1]],
        )
    return {"data": {"file": "in [a] folder/dp_*.mat", "positions": "pos"}, "geometry": OPTICS}


@writer
def a_npy_file_a_row(frames, positions_m):
    Path("rows").mkdir()
    for index, row in enumerate(cube(frames)):
        np.save(f"rows/row{8 + index}.npy", row)
    np.save("rows/dark.npy", frames[0])
    return {"data": {"file": "rows"}, "geometry": OPTICS | STEP}


@writer
def an_hdf5_file_a_frame_by_row_and_column(frames, positions_m):
    for row, column in np.ndindex(SCAN_SHAPE):
        with h5py.File(f"y{row}_x{column}.h5", "w") as file:
            file["entry/data"] = cube(frames)[row, column][None]
    return {"data": {"file": "y*_x*.h5"}, "geometry": OPTICS | STEP}


@writer
def cxi_files_with_their_positions(frames, positions_m):
    for number, rows in enumerate(np.array_split(np.arange(len(frames)), 4)):
        cxi(frames[rows], positions_m[rows])
        Path("scan.bin").rename(f"part{number}.cxi")
    return {"data": {"file": "part?.cxi"}}


@writer
def merlin_file_a_row(frames, positions_m):
    for number, row in enumerate(cube(frames)):
        design = merlin(row, positions_m)
        Path("scan.mib").rename(f"row{number}.mib")
    return design | {"data": {"file": "*.mib"}}

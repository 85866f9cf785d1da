"""A microscope's wide field, whose defocus varies across it: its seams, its ranks and its memory."""

import h5py
import numpy as np
from commands import Bench, python
from scipy import ndimage

SIDE_PX = 1024
TILE_PX = 144
SEAM_PX = 8  # of the images, on either side of the line where two tiles count alike
SETTINGS = (
    f"simulate.frame_shape={SIDE_PX}",
    "simulate.object={pattern: grains, tilt: [20 mrad, 30 mrad]}",
    f"tile_size={TILE_PX}",
)


def _errors(bench: Bench, truth_path: str) -> tuple[float, float]:
    """The phase's, at the seams and elsewhere, over the truth's RMS."""
    with h5py.File(bench.run_folder / "recon.h5") as result, h5py.File(truth_path) as truth:
        found = result["phase"][0]
        pixel_m, origin_m = (result["object"].attrs[name][0] for name in ("pixel_m", "origin_m"))
        centres_m = result["tile_centres_m"][:, 0, 0]
        first_px = (origin_m - truth.attrs["origin_m"]) / truth.attrs["pixel_m"]
        scale = np.full(2, pixel_m / truth.attrs["pixel_m"])
        expected = ndimage.affine_transform(truth["phase"][0], scale, first_px, found.shape)
    errors = (found - expected - (found - expected).mean()) / expected.std()
    seams_px = ((centres_m[1:] + centres_m[:-1]) / 2 - origin_m) / pixel_m
    is_near = abs(np.arange(len(found))[:, None] - seams_px).min(1) < SEAM_PX * len(found) / SIDE_PX
    is_seam = is_near[:, None] | is_near
    return tuple(float(np.sqrt(np.mean(errors[where] ** 2))) for where in (is_seam, ~is_seam))


def measure(bench: Bench) -> None:
    stem = bench.folder / "field"
    flags = [f"--set={setting}" for setting in SETTINGS]
    python("-m", "ptyrecon", "simulate", "--design=leds", f"--out={stem}", *flags)
    runs = []
    objects = []
    for ranks in (1, 2):
        runs.append(bench.train(stem.with_suffix(".hpar.yaml"), ranks=ranks))
        with h5py.File(bench.run_folder / "recon.h5") as result:
            objects.append(result["object"][()])
    one, two = runs
    at_seams, elsewhere = _errors(bench, f"{stem}.truth.h5")
    print(f"  {one.summary['final']['tiles']} tiles, {one.summary['verdict']}, in {one.wall_s:.0f} s")
    print(f"  error at the seams {at_seams:.3f}, elsewhere {elsewhere:.3f}: {at_seams / elsewhere:.2f}")
    print(f"  2 ranks are {one.wall_s / two.wall_s:.2f} times as fast")
    print(f"  and differ from 1 by at most {abs(objects[0] - objects[1]).max():.1e}")
    print(f"  a rank's peak is {max(one.peak_mb, two.peak_mb):.0f} MB")

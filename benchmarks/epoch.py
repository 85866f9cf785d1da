"""A whole training epoch over its FFTs alone: python benchmarks/epoch.py --device cuda

The frames are random counts, which cost the same as real ones. An epoch includes the update, the guard
and the polls for a stop. The floor is 4 x slices x modes FFTs a frame, a batch to a call.
"""

import argparse
import math
import statistics
import tempfile
from pathlib import Path

import numpy as np
import torch
import yaml
from commands import train
from kernel import SIZE, fft_work, seconds


def write_scan(folder: Path, frames: int, slices: int, modes: int) -> Path:
    side = math.isqrt(frames)
    radius_px = np.hypot(*(np.indices((SIZE, SIZE)) - SIZE // 2))
    counts = np.random.default_rng(0).poisson(np.where(radius_px < 22, 100, 1), (side, SIZE, SIZE))
    np.save(folder / "frames.npy", np.broadcast_to(counts.astype(np.uint16), (side, side, SIZE, SIZE)))
    design = {
        "data": {"file": "frames.npy"},
        "geometry": {"energy": "300 kV", "angular_pixel": "1 mrad", "scan_step": "0.4 A"},
        "model": {
            "object": {"slices": slices, "thickness": "6 nm"},
            "probe": {"modes": modes, "defocus": "-10 nm"},
        },
        "train_conf": {"noise": "poisson", "lr": {"object": 0.01, "probe": 0.01}},
    }
    (path := folder / "epoch.hpar.yaml").write_text(yaml.safe_dump(design))
    return path


def floor_s(transforms: int, together: int, device: torch.device) -> float:
    work = fft_work(200 * together, together, device)
    return statistics.median(seconds(work, device) for _ in range(5)) / (200 * together) * transforms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", type=torch.device)
    parser.add_argument("--frames", default=16384, type=int)
    parser.add_argument("--slices", default=6, type=int)
    parser.add_argument("--modes", default=6, type=int)
    parser.add_argument("--batches", default=[32, 256], type=int, nargs="+")
    given = parser.parse_args()
    torch.set_num_threads(1)
    print("batch  epoch s  floor s  ratio")
    with tempfile.TemporaryDirectory() as folder:
        design = write_scan(Path(folder), given.frames, given.slices, given.modes)
        for batch in given.batches:
            summary = train(design, "--epochs=3", f"--device={given.device}", f"--set=batch_size={batch}")
            epoch_s = summary["num_frames"] / summary["timing"]["frames_per_s"]
            transforms = 4 * given.slices * given.modes * summary["num_frames"]
            fft_s = floor_s(transforms, batch * given.modes, given.device)
            print(f"{batch:5} {epoch_s:8.3f} {fft_s:8.3f} {epoch_s / fft_s:6.2f}")


if __name__ == "__main__":
    main()

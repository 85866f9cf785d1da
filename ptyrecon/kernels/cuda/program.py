"""The CUDA source as it is compiled for one window and one card."""

import math
from dataclasses import dataclass
from functools import cache

import torch

from ptyrecon.kernels.cuda import driver, nvrtc
from ptyrecon.kernels.cuda.signatures import MAIN_FILE, Arguments, source_files, struct_by_kernel
from ptyrecon.partition.territories import BLOCK_PX
from ptyrecon.physics import noise
from ptyrecon.physics.comparisons import FIGURES

# Of a block in all kernels but the sweeps on the chip.
THREADS = 256
PIXELS_PER_THREAD = 4
WARP = 32
SUMS_BYTES = THREADS // WARP * torch.float64.itemsize

CHIP_WINDOWS = ((64, 64), (128, 128))
LINES_WINDOW = (256, 256)
LINES_PER_BLOCK = 16
LINES_BYTES = (LINES_PER_BLOCK * (16 * 17 + 1) + 256) * torch.complex64.itemsize  # as in in_lines.cuh
LOSS_CONSTANTS = (
    "AMPLITUDE_FLOOR_COUNTS",
    "POISSON_FLOOR_COUNTS",
    "POISSON_MAX_RATIO",
    "POISSON_CHANCE_COUNTS",
    "GAUSSIAN_FLOOR_COUNTS",
    "GAUSSIAN_MAX_SLOPE",
    "DEVIANCE_FLOOR_COUNTS",
)


def blocks_for(threads: int) -> int:
    return math.ceil(threads / THREADS)


@dataclass(frozen=True)
class Build:
    """All that is fixed when the source is compiled."""

    window: tuple[int, int]
    architecture: str  # such as sm_90
    most_shared_bytes: int  # of a block on that card

    @property
    def chip_threads(self) -> int:
        return 4 * self.window[1]

    @property
    def chip_bytes(self) -> int:
        """The shared memory of fft.cuh: a wave with an empty slot for every 16 pixels, and SIDE roots."""
        return (math.prod(self.window) * 17 // 16 + self.window[1]) * torch.complex64.itemsize

    @property
    def is_on_chip(self) -> bool:
        return self.window in CHIP_WINDOWS and self.chip_bytes <= self.most_shared_bytes

    @property
    def is_in_lines(self) -> bool:
        return self.window == LINES_WINDOW

    def block_shapes(self) -> dict[str, tuple[int, int]]:
        """For each kernel that it has: a block's threads, and its bytes of shared memory."""
        usual = (THREADS, SUMS_BYTES)
        by_order = {
            "sweep": (self.chip_threads, self.chip_bytes),
            "lines": (THREADS, LINES_BYTES),
            "pass": usual,
        }
        own = "sweep" if self.is_on_chip else "lines" if self.is_in_lines else "pass"
        orders = {name: name.partition("_")[0] for name in struct_by_kernel()}
        return {
            name: by_order.get(order, usual)
            for name, order in orders.items()
            if order == own or order not in by_order
        }

    def options(self) -> list[str]:
        definitions = {
            "HEIGHT": self.window[0],
            "WIDTH": self.window[1],
            "ON_CHIP": int(self.is_on_chip),
            "IN_LINES": int(self.is_in_lines),
            "LINES_BYTES": LINES_BYTES,
            "CHIP_THREADS": self.chip_threads,
            "CHIP_BYTES": self.chip_bytes,
            "THREADS": THREADS,
            "PIXELS_PER_THREAD": PIXELS_PER_THREAD,
            "CELL_PX": BLOCK_PX,
            "FIGURES": FIGURES,
            **{name: f"{getattr(noise, name)!r}f" for name in LOSS_CONSTANTS},
        }
        defines = [f"-D{name}={value}" for name, value in definitions.items()]
        return ["--std=c++17", f"--gpu-architecture={self.architecture}", *defines]


class Program:
    def __init__(self, build: Build, device: torch.device) -> None:
        self.build = build
        self.device = device
        self._module = driver.Module(nvrtc.cached_binary(source_files(), MAIN_FILE, build.options()), device)
        self._shapes = build.block_shapes()
        # All now, since the driver may load a kernel only when it is asked for, and not inside a graph.
        self._functions = {
            name: self._module.function(name, shape[1]) for name, shape in self._shapes.items()
        }

    def blocks_for_frames(self, frames: int) -> int:
        """For a kernel in which each has a `ShareOfFrame`."""
        return frames * blocks_for(math.ceil(math.prod(self.build.window) / PIXELS_PER_THREAD))

    def launch(self, kernel: str, blocks: int, arguments: Arguments) -> None:
        if arguments.struct != struct_by_kernel()[kernel]:
            raise TypeError(f"{kernel} takes no {arguments.struct}")
        if blocks:  # a rank may have no frames in a step
            self._module.launch(self._functions[kernel], blocks, *self._shapes[kernel], arguments.packed)


@cache
def program_for(window: tuple[int, int], device: torch.device) -> Program:
    major, minor = torch.cuda.get_device_capability(device)
    return Program(Build(window, f"sm_{major}{minor}", driver.most_shared_bytes(device)), device)

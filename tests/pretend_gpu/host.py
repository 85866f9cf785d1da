"""Builds the CUDA source, and a stand-in for the driver, with the host's C++ compiler."""

import ctypes
import hashlib
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from ptyrecon.kernels.cuda.program import Build

HERE = Path(__file__).parent
BUILT = HERE.parents[1] / "build" / "pretend_gpu"
COMPILER = shutil.which("g++")
# Every load and store then calls driver.cpp, as the sanitizer's own library is not linked.
CHECKING = ("-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0")


def _built(files, main, flags):
    """A shared library, which all processes take from one folder."""
    files = {**files, "cuda_on_host.h": (HERE / "cuda_on_host.h").read_text()}
    path = BUILT / f"{hashlib.sha256(repr((files, flags)).encode()).hexdigest()[:16]}.so"
    if not path.exists():
        BUILT.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=BUILT) as folder:
            for name, text in files.items():
                Path(folder, name).write_text(text)
            compiling = [COMPILER, "-std=c++17", "-O1", "-fPIC", *flags, "-c", main, "-o", "built.o"]
            subprocess.run(compiling, cwd=folder, check=True)
            subprocess.run([COMPILER, "-shared", "built.o", "-o", "built.so"], cwd=folder, check=True)
            Path(folder, "built.so").replace(path)
    return path


@cache
def driver_library():
    if not (COMPILER and sys.platform == "linux"):
        pytest.skip("the pretend GPU needs Linux and g++")
    path = _built({"driver.cpp": (HERE / "driver.cpp").read_text()}, "driver.cpp", [])
    return ctypes.CDLL(str(path), mode=os.RTLD_GLOBAL)


def module_path(files, main, options, is_checked):
    """In place of NVRTC's machine code, and from the same options."""
    defines = [option for option in options if option.startswith("-D")]
    values = dict(define[2:].split("=") for define in defines)
    window = (int(values["HEIGHT"]), int(values["WIDTH"]))
    build = Build(window, "", most_shared_bytes=int(values["ON_CHIP"]) * int(values["CHIP_BYTES"]))
    entries = [f"ENTRY({kernel})" for kernel in build.block_shapes()]
    text = "\n".join(['#include "cuda_on_host.h"', f'#include "{main}"', *entries])
    flags = [*defines, "-fno-strict-aliasing", *(CHECKING if is_checked else ())]
    return os.fsencode(_built({**files, "main.cpp": text}, "main.cpp", flags))

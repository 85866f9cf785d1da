"""Builds the compiled CPU kernel. Without a C compiler the package installs all the same, and is slower."""

import platform
import sys
from pathlib import Path

from setuptools import Extension, setup

FOLDER = Path("ptyrecon/kernels/cpu")
openmp = ["-fopenmp"] if sys.platform == "linux" else []
vectors = ["-mavx2", "-mfma"] if platform.machine() == "x86_64" else []
setup(
    ext_modules=[
        Extension(
            "ptyrecon.kernels.cpu._kernel",
            sorted(map(str, FOLDER.glob("*.c"))),
            depends=sorted(map(str, FOLDER.glob("*.h"))),
            libraries=["m"],
            extra_compile_args=[
                "-O3",
                "-g0",
                "-fno-math-errno",
                "-fno-wrapv",
                "-ffp-contract=fast",
                *vectors,
                *openmp,
            ],
            extra_link_args=openmp,
            optional=True,
        )
    ]
)

"""Runs the real command for a benchmark, on one thread a rank."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import yaml

ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


def train(design: Path | str, *flags: str, ranks: int = 1) -> dict[str, Any]:
    """The summary of a run whose folder is thrown away."""
    launcher = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={ranks}"] * (
        ranks > 1
    )
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            *launcher,
            "-m",
            "ptyrecon",
            "train",
            f"--design={design}",
            f"--base-path={folder}",
        ]
        subprocess.run([*command, "--verbosity=0", *flags], env=ONE_THREAD, check=True)
        return yaml.safe_load(Path(folder, "sum_train.yaml").read_bytes())

"""A run's peak memory above that of importing torch: python benchmarks/memory.py [DESIGN]"""

import os
import subprocess
import sys
import tempfile

from commands import ONE_THREAD


def peak_mb(*arguments: str) -> float:
    process = subprocess.Popen([sys.executable, *arguments], env=ONE_THREAD)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main(design: str = "demo") -> None:
    torch_mb = peak_mb("-c", "import torch")
    with tempfile.TemporaryDirectory() as folder:
        run_mb = peak_mb(
            "-m", "ptyrecon", "train", f"--design={design}", f"--base-path={folder}", "--device=cpu", "-v0"
        )
    print(
        f"importing torch {torch_mb:.0f} MB, the run {run_mb:.0f} MB, difference {run_mb - torch_mb:.0f} MB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])

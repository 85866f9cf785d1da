"""A peer's whole command: it reads the scan, reconstructs, and writes the result."""

import argparse
import importlib
import json
import os
import sys
from pathlib import Path

from peers.problem import Estimate, Problem
from peers.progress import Progress


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("adapter")
    parser.add_argument("--scan", type=Path, required=True)
    parser.add_argument("--start", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--epochs", type=int, required=True)
    parser.add_argument("--settings", type=json.loads, required=True)
    parser.add_argument(
        "--stepwise", action="store_true", help="write after each epoch, print a line, and wait for one"
    )
    return parser.parse_args()


def main() -> None:
    given = _arguments()
    # Only the runner's lines may reach the real output, so what the peer prints goes with its errors.
    to_runner = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def hand_over(estimate: Estimate, epoch_s: list[float]) -> None:
        is_last = len(epoch_s) == given.epochs
        if is_last or given.stepwise:
            estimate.write(given.out, epoch_s)
        if given.stepwise:
            print(len(epoch_s), file=to_runner, flush=True)
            is_last |= not sys.stdin.readline()
        if is_last:
            os._exit(0)  # as ptyrecon does, so that neither pays for unloading torch

    adapter = importlib.import_module(f"peers.adapters.{given.adapter}")
    problem = Problem.read(given.scan, given.start)
    adapter.reconstruct(problem, given.epochs, Progress(hand_over), **given.settings)


if __name__ == "__main__":
    main()

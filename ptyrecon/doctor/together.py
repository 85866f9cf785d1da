"""Checks that all ranks make together: their messages, a short fit, and the run folder that they share."""

import math
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import torch

from ptyrecon.cluster.ranks import Ranks
from ptyrecon.doctor.finding import Finding
from ptyrecon.doctor.made_up import MadeUpScan
from ptyrecon.io.lock import FolderInUse, FolderLock
from ptyrecon.train.fit import Fit
from ptyrecon.train.kernel_check import TOLERANCE

# About the standard step's probe, and what it sends to a neighbour.
MESSAGE_NUMBERS = 2**18
TIMED_ROUNDS = 10


def _slowest_ms(ranks: Ranks, work: Callable[[], object]) -> float:
    ranks.barrier()
    started_s = time.perf_counter()
    for _ in range(TIMED_ROUNDS):
        work()
    if ranks.device.type == "cuda":
        torch.cuda.synchronize()
    own_s = torch.tensor((time.perf_counter() - started_s) / TIMED_ROUNDS, device=ranks.device)
    return 1e3 * float(ranks.from_each(own_s).max())


def _pattern(ranks: Ranks, rank: int) -> torch.Tensor:
    """Small whole numbers, whose sums are exact."""
    return ((torch.arange(MESSAGE_NUMBERS, device=ranks.device) + rank) % 251).float()


def collectives(ranks: Ranks) -> list[Finding]:
    buffer = ranks.buffer({"pattern": (MESSAGE_NUMBERS,)}, torch.float32)
    buffer["pattern"].copy_(_pattern(ranks, ranks.rank))
    ranks.all_reduce(buffer)
    expected = sum(_pattern(ranks, rank) for rank in range(ranks.world_size))
    last = ranks.world_size - 1
    is_right = bool((buffer["pattern"] == expected).all())
    is_right &= ranks.text_from(last, f"from {ranks.rank}") == f"from {last}"
    buffer.flat.zero_()
    took_ms = _slowest_ms(ranks, lambda: ranks.all_reduce(buffer))
    if not is_right:
        return [Finding("collectives", "a sum or a broadcast arrived wrong", holds=False)]
    return [
        Finding(
            "collectives", f"right; an all-reduce of {buffer.flat.nbytes / 1e6:.0f} MB takes {took_ms:.2f} ms"
        )
    ]


def neighbours(ranks: Ranks) -> list[Finding]:
    """As the owners of a split object do, here in a ring."""
    peers = {(ranks.rank + offset) % ranks.world_size for offset in (-1, 1)} - {ranks.rank}
    if not peers:
        return [Finding("neighbours", "one rank has none")]
    own = _pattern(ranks, ranks.rank)

    def swapped() -> dict[int, torch.Tensor]:
        return ranks.swap({peer: [own] for peer in peers}, dict.fromkeys(peers, len(own)), own.dtype)

    wrong = [peer for peer, message in swapped().items() if not torch.equal(message, _pattern(ranks, peer))]
    took_ms = _slowest_ms(ranks, swapped)
    if wrong:
        return [Finding("neighbours", f"the message from rank {wrong[0]} arrived wrong", holds=False)]
    return [Finding("neighbours", f"right; an exchange of {own.nbytes / 1e6:.0f} MB takes {took_ms:.2f} ms")]


def _scan_for(world_size: int) -> MadeUpScan:
    """Every rank gets a few steps an epoch, and a part of the object."""
    ranks_a_side = math.ceil(math.sqrt(world_size))
    return MadeUpScan(
        window_px=32,
        scanned_px=24 * ranks_a_side,
        frames_a_side=4 * ranks_a_side,
        batch_size=4 * world_size,
        modes=2,
        slices=2,
        epochs=2,
    )


def _losses(fitted: Fit) -> torch.Tensor:
    return torch.tensor([entry["loss"] for entry in fitted.trainer.progress.history])


def fits(ranks: Ranks) -> list[Finding]:
    """The very steps of a run, with a whole object and with a split one, against those of rank 0 alone."""
    if ranks.world_size == 1:
        return []
    scan = _scan_for(ranks.world_size)
    expected = _losses(scan.fitted(Ranks(ranks.device))) if ranks.is_first else None
    ranks.wait_for_first()
    findings = []
    for splits_object in (False, True):
        fitted = replace(scan, splits_object=splits_object).fitted(ranks)
        if expected is None:
            continue
        found = _losses(fitted)
        error = float((found / expected - 1).abs().max()) if found.shape == expected.shape else math.inf
        kind = "split" if fitted.spec.split else "whole"
        text = f"with a {kind} object, the loss is {error:.0e} off one rank's"
        findings.append(Finding("fit", text, holds=error <= TOLERANCE))
    return findings


def _why_not_kept_out(folder: Path) -> str | None:
    """Of a folder that rank 0 has locked."""
    if not folder.is_dir():
        return "rank 0's folder cannot be seen here. Choose a --base-path that all nodes share"
    try:
        FolderLock(folder).release()
    except FolderInUse:
        return None
    except OSError as error:
        return f"its lock cannot be opened: {error.strerror}"
    return "its lock does not keep out a second job, so never start two on one run folder"


def locks(ranks: Ranks, base_path: Path) -> list[Finding]:
    """In a folder that is removed again: inside `base_path`, or the nearest parent of it that there is."""
    parent = next(path for path in (base_path, *base_path.parents) if path.exists())
    with ExitStack() as stack:
        folder = ""
        problem = None
        if ranks.is_first:
            try:
                made = stack.enter_context(tempfile.TemporaryDirectory(prefix=".doctor-", dir=parent))
                stack.callback(FolderLock(Path(made)).release)
                folder = made
            except OSError as error:
                problem = f"it cannot be written: {error.strerror}. Choose another --base-path"
        folder = ranks.text_from(0, folder)
        if folder:
            problem = _why_not_kept_out(Path(folder))
        ranks.barrier()
    if problem:
        return [Finding("run folder", f"{base_path}: {problem}", holds=False)]
    return [Finding("run folder", f"{base_path}: writable, and its lock holds")] if folder else []

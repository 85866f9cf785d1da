"""Makes the checks in turn, and tells what each has found on all ranks as soon as it is done."""

import json
import socket
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from ptyrecon.cluster.devices import require_alive
from ptyrecon.cluster.launchers import Placement
from ptyrecon.cluster.meeting import name_ranks
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.doctor import kernels, machine, together
from ptyrecon.doctor.finding import Finding
from ptyrecon.messages import ExitStatus, listed

MAX_ERROR_CHARACTERS = 600
Check = Callable[[], list[Finding]]


def _from_each(ranks: Ranks, own: object) -> list:
    """Every rank's plain value."""
    encoded = json.dumps(own).encode()
    length = int(ranks.from_each(torch.tensor(len(encoded), device=ranks.device)).max())
    codes = torch.tensor(list(encoded.ljust(length)), dtype=torch.int32, device=ranks.device)
    return [json.loads(bytes(row)) for row in ranks.from_each(codes).tolist()]


def _failure(subject: str, error: Exception, device: torch.device) -> Finding:
    require_alive(device, subject)
    return Finding(subject, f"{type(error).__name__}: {error!s:.{MAX_ERROR_CHARACTERS}}", holds=False)


def _alone(
    subject: str, check: Callable[..., list[Finding]], device: torch.device, case: object
) -> list[Finding]:
    """A check without messages may fail in any way, and the others still go on."""
    try:
        return check(device, case)
    except Exception as error:
        return [_failure(subject, error, device)]


def _hosts(ranks: Ranks, placement: Placement) -> list[Finding]:
    if ranks.world_size == 1:
        return [Finding("ranks", f"1, on {socket.gethostname()}")]
    hosts = list(dict.fromkeys(_from_each(ranks, socket.gethostname())))
    text = f"{ranks.world_size}, from {placement.launcher}, by {ranks.backend}, on {listed(hosts)}"
    return [Finding("ranks", text), *(Finding("ranks", each.message) for each in placement.warnings)]


def _timing(ranks: Ranks) -> list[Finding]:
    failures = []
    own_s = None
    try:
        own_s = kernels.step_s(kernels.STANDARD_SCAN, ranks.device)
    except Exception as error:
        failures.append(_failure("standard step", error, ranks.device))
    times_s = {rank: each for rank, each in enumerate(_from_each(ranks, own_s)) if each is not None}
    if not times_s:
        return failures
    slowest = max(times_s, key=times_s.__getitem__)
    text = f"{1e3 * min(times_s.values()):.2f} ms"
    if len(times_s) > 1:
        text += f" to {1e3 * times_s[slowest]:.2f} ms on rank {slowest}, each on its own"
    return [Finding("standard step", text), *failures]


@dataclass(frozen=True)
class Doctor:
    placement: Placement
    requested_device: str
    facility_has_gpus: bool
    base_path: Path
    show: Callable[[Finding], None]  # called on rank 0

    def _checks(self, ranks: Ranks) -> Iterator[Check]:
        device = ranks.device
        yield machine.software
        yield partial(_hosts, ranks, self.placement)
        yield partial(machine.device, ranks, self.requested_device, self.facility_has_gpus)
        yield partial(together.collectives, ranks)
        yield partial(together.neighbours, ranks)
        yield partial(together.locks, ranks, self.base_path)
        for window_px in kernels.WINDOWS_PX:
            subject = "CUDA kernel" if device.type == "cuda" else "kernel"
            yield partial(_alone, subject, kernels.waves, device, window_px)
        for kind in kernels.EPOCH_BY_KIND:
            yield partial(_alone, "steps", kernels.updates, device, kind)
        yield partial(kernels.graphs, device)
        yield partial(together.fits, ranks)
        yield partial(_timing, ranks)

    def examine(self, ranks: Ranks) -> ExitStatus:
        """On all ranks together. What several have found alike is told once."""
        failed = []
        for check in self._checks(ranks):
            finders = defaultdict(list)
            for rank, findings in enumerate(_from_each(ranks, check())):
                for fields in findings:
                    finders[Finding(*fields)].append(rank)
            for finding, those in finders.items():
                if not finding.holds:
                    failed.append(finding.subject)
                where = "" if len(those) == ranks.world_size else f" ({name_ranks(those)})"
                if ranks.is_first:
                    self.show(finding._replace(text=finding.text + where))
        if ranks.is_first:
            text = f"failed: {', '.join(dict.fromkeys(failed))}" if failed else "all holds"
            self.show(Finding("verdict", text, holds=not failed))
        return ExitStatus.FAILED if failed else ExitStatus.DONE

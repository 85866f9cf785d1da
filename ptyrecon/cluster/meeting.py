"""How the ranks first find each other, over a key-value store, and learn what each of them has."""

import json
import time
from dataclasses import asdict, dataclass
from datetime import timedelta

import torch.distributed as dist

from ptyrecon.cluster.launchers import Placement

_POLL_S = 0.05


class RankFailure(Exception):
    """The ranks cannot go on together. The message names the rank and the cause."""


@dataclass(frozen=True)
class Member:
    host: str
    cores: int  # one bit for each
    gpu: str | None = None  # its unique id
    visible_gpus: int = 0
    refusal: str | None = None  # bad input that this rank met before joining


@dataclass(frozen=True)
class Meeting:
    members: list[Member]
    store: dist.Store
    watch_store: dist.Store  # the same, by another connection


def name_ranks(ranks: list[int]) -> str:
    more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:8]))}{more}"


def _await_all(store: dist.Store, world_size: int, timeout_s: float) -> str:
    keys = [f"member/{rank}" for rank in range(world_size)]
    deadline = time.monotonic() + timeout_s
    while not store.check(keys):
        if time.monotonic() > deadline and (
            absent := [n for n, key in enumerate(keys) if not store.check([key])]
        ):
            raise RankFailure(
                f"{name_ranks(absent)} of {world_size} did not start within {timeout_s:g} s. "
                "If they are only slow, raise --startup-timeout; "
                "if none was launched, unset the launcher's left-over variables."
            )
        time.sleep(_POLL_S)
    return "[" + ",".join(value.decode() for value in store.multi_get(keys)) + "]"


def _connect(placement: Placement, timeout_s: float, serves: bool = False) -> dist.Store:
    store = dist.TCPStore(
        placement.master_address,
        placement.master_port,
        is_master=serves,
        timeout=timedelta(seconds=timeout_s),
        wait_for_workers=False,
    )
    return dist.PrefixStore(f"ptyrecon/{placement.attempt}", store)


def meet(placement: Placement, own: Member, timeout_s: float) -> Meeting:
    where = f"{placement.master_address}:{placement.master_port}"
    try:
        store = _connect(placement, timeout_s, placement.rank == 0 and not placement.launcher_serves_store)
        watch_store = _connect(placement, timeout_s)
        store.set(f"pulse/{placement.rank}", "0")  # so that the watch never waits for a first one
        store.set(f"member/{placement.rank}", json.dumps(asdict(own)))
        if placement.rank == 0:
            store.set("members", _await_all(store, placement.world_size, timeout_s))
        # Outwait rank 0, which can tell who is missing.
        store.wait(["members"], timedelta(seconds=timeout_s + 5))
        return Meeting([Member(**entry) for entry in json.loads(store.get("members"))], store, watch_store)
    except dist.DistError as error:
        raise RankFailure(
            f"rank {placement.rank} could not meet the others at {where}: {str(error).splitlines()[0]}. "
            "Check that rank 0 runs there; MASTER_ADDR and MASTER_PORT choose another place."
        ) from None

"""Checks the projection's model on real ranks, each in a network namespace behind a slowed link.

It needs root, on Linux with iproute2. The namespaces reach only each other.
"""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import yaml
from commands import Bench
from projection import Link
from scans import wide

from ptyrecon.design.loading import Overrides, load_design
from ptyrecon.plan.inputs import open_inputs
from ptyrecon.plan.plan import make_plan
from ptyrecon.plan.splitting import choices

RANKS = (2, 4)
SCAN = (40, 6)
SETTINGS = ("batch_size=64", "model.object.slices=4", "model.probe.modes=2")
EPOCHS = 3
SLOW_LINK = Link(bytes_per_s=10e6, latency_s=0)  # whose own latency is in the time without the limit too
SUBNET = "10.213.0"


def _ip(*arguments: str) -> str:
    return subprocess.check_output(["ip", *arguments], text=True)


@contextmanager
def _network(ranks: int) -> Iterator[list[str]]:
    """The names of the ranks' namespaces, which a bridge in one more joins."""
    hub, *hosts = (f"ptyrecon-{os.getpid()}-{name}" for name in ("hub", *range(ranks)))
    try:
        for name in (hub, *hosts):
            _ip("netns", "add", name)
        _ip("-n", hub, "link", "add", "bridge", "up", "type", "bridge")
        for rank, host in enumerate(hosts):
            _ip("-n", hub, "link", "add", f"port{rank}", "type", "veth", "peer", "wire", "netns", host)
            _ip("-n", hub, "link", "set", f"port{rank}", "master", "bridge", "up")
            _ip("-n", host, "address", "add", f"{SUBNET}.{rank + 1}/24", "dev", "wire")
            for device in ("wire", "lo"):
                _ip("-n", host, "link", "set", device, "up")
        yield hosts
    finally:
        for name in (hub, *hosts):
            subprocess.run(["ip", "netns", "delete", name], check=False)


def _slow_down(hosts: list[str]) -> None:
    limit = ("tbf", "rate", f"{8 * SLOW_LINK.bytes_per_s:.0f}", "burst", "16kb", "latency", "2s")
    for host in hosts:
        subprocess.run(["tc", "-n", host, "qdisc", "add", "dev", "wire", "root", *limit], check=True)


def _wire_bytes(host: str) -> int:
    return json.loads(_ip("-n", host, "-j", "-s", "link", "show", "wire"))[0]["stats64"]["tx"]["bytes"]


def _train(bench: Bench, design: Path, hosts: list[str], *settings: str) -> tuple[dict, int]:
    """The summary, and the most bytes that left any host."""
    command = [sys.executable, "-m", "ptyrecon", "train", f"--design={design}", f"--epochs={EPOCHS}"]
    command += [f"--base-path={bench.run_folder}", "--overwrite", "--device=cpu", "--verbosity=0"]
    command += [f"--set={setting}" for setting in settings]
    before = [_wire_bytes(host) for host in hosts]
    processes = []
    for rank, host in enumerate(hosts):
        variables = {"RANK": str(rank), "WORLD_SIZE": str(len(hosts)), "MASTER_ADDR": f"{SUBNET}.1"}
        variables |= {"MASTER_PORT": "29500", "LOCAL_RANK": "0", "GLOO_SOCKET_IFNAME": "wire"}
        # With a host name of its own, a rank shares no memory with the others.
        renamed = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', host, *command]
        environment = os.environ | variables | {"OMP_NUM_THREADS": "1"}
        processes.append(
            subprocess.Popen(
                ["ip", "netns", "exec", host, *renamed], env=environment, stderr=subprocess.DEVNULL
            )
        )
    statuses = [process.wait() for process in processes]
    if any(statuses):
        sys.exit(f"This failed: {' '.join(command)}")
    summary = yaml.safe_load((bench.run_folder / "sum_train.yaml").read_bytes())
    return summary, max(_wire_bytes(host) - earlier for host, earlier in zip(hosts, before, strict=True))


def _step_s(summary: dict) -> float:
    return summary["global_batch_size"] / summary["timing"]["frames_per_s"]


def measure(bench: Bench) -> None:
    if sys.platform != "linux" or os.geteuid() or not shutil.which("tc"):
        print("  skipped: it needs root, on Linux with iproute2")
        return
    design = wide(bench.folder, *SCAN)
    inputs = open_inputs(load_design(str(design), Overrides(assignments=SETTINGS)))
    print(
        f"  links of {SLOW_LINK.bytes_per_s / 1e6:g} MB/s. The wire's bytes include all the run's other work."
    )
    print("  ranks  object  MB planned  counted  on the wire  ms unslowed  modelled  measured")
    for ranks in RANKS:
        plan = make_plan(inputs, ranks)
        for name, choice in choices(plan).items():
            settings = (*SETTINGS, f"object_split={name == 'split'}")
            with _network(ranks) as hosts:
                quick, wire_bytes = _train(bench, design, hosts, *settings)
                _slow_down(hosts)
                slow, _ = _train(bench, design, hosts, *settings)
            modelled_s = _step_s(quick) + SLOW_LINK.seconds(choice.traffic, ranks)
            print(
                f"{ranks:7} {name:>7} {choice.traffic.sent_bytes / 1e6:11.2f} "
                f"{slow['timing']['sent_bytes_per_step'] / 1e6:8.2f} "
                f"{wire_bytes / (EPOCHS * plan.partition.steps_per_epoch) / 1e6:12.2f} "
                f"{1e3 * _step_s(quick):12.0f} {1e3 * modelled_s:9.0f} {1e3 * _step_s(slow):9.0f}"
            )

"""Schedulers' lists of hosts."""

import re


def first_host(hostlist: str) -> str:
    """The first name in a Slurm list such as `gpu[08-11,3],cpu7`, with its padding."""
    first_of_each_range = re.sub(r"\[(\d+)[^\]]*\]", r"\1", hostlist.strip())
    return re.split(r"[,\s]", first_of_each_range)[0]


def first_compute_host(hosts: list[str]) -> str:
    """LSF may list the launch or login node, which runs the script but no rank, ahead of the others."""
    return next(
        (host for host in hosts if not re.match(r"(batch|launch|login)|.*login\d*(\.|$)", host)), hosts[0]
    )

"""Slurm's compressed lists of hosts."""

import re


def first_host(hostlist: str) -> str:
    """The first name in a list such as `gpu[08-11,3],cpu7`, with its padding."""
    first_of_each_range = re.sub(r"\[(\d+)[^\]]*\]", r"\1", hostlist.strip())
    return re.split(r"[,\s]", first_of_each_range)[0]

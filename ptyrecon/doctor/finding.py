"""What a check has found."""

from typing import NamedTuple


class Finding(NamedTuple):
    subject: str
    text: str
    holds: bool = True

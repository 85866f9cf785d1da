"""Which program made a result, when, and by which command."""

from collections.abc import Mapping
from datetime import datetime

from ptyrecon.version import __version__


def provenance_now(command: str) -> dict[str, str]:
    """As a summary holds it."""
    date = datetime.now().astimezone().isoformat(timespec="seconds")
    return {"version": __version__, "date": date, "command": command}


def provenance_text(provenance: object) -> str:
    """Empty for a summary that has none."""
    if not isinstance(provenance, Mapping) or not provenance:
        return ""
    version, date, command = map(provenance.get, ("version", "date", "command"))
    text = f"Made by ptyrecon {version} on {date}: {command}"
    return text.encode(errors="backslashreplace").decode()  # a file's name need not be UTF-8

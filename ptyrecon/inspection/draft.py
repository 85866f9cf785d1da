"""A first design for a file: what can be found is `auto`, and what the user must supply is marked."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from ptyrecon.design.overrides import assign
from ptyrecon.design.paths import has_matches

SUPPLY = "YOU MUST SUPPLY"
CHECK = "CHECK"
_FILE_LEAVES = ("file", "positions", "exposures", "mask", "dark", "flat")


@dataclass
class Draft:
    entries: dict[str, tuple[Any, str]] = field(default_factory=dict)  # by dotted key: a value and a comment

    def set(self, key: str, value: Any, comment: str = "") -> None:
        self.entries[key] = (value, comment)

    def suggest(self, key: str, value: Any, comment: str) -> None:
        self.entries.setdefault(key, (value, comment))

    def ask(self, key: str, comment: str) -> None:
        self.suggest(key, None, f"{SUPPLY}: {comment}")

    @property
    def missing(self) -> dict[str, str]:
        asked = {key: comment for key, (_, comment) in self.entries.items() if comment.startswith(SUPPLY)}
        return {key: comment.removeprefix(f"{SUPPLY}: ") for key, comment in asked.items()}

    @property
    def guessed(self) -> dict[str, str]:
        return {
            key: f"{value}; {comment.removeprefix(f'{CHECK}: ')}"
            for key, (value, comment) in self.entries.items()
            if comment.startswith(CHECK)
        }

    def tree(self) -> dict[str, Any]:
        tree: dict[str, Any] = {}
        for key, (value, _) in self.entries.items():
            if value is not None:
                assign(tree, key, value)
        return tree

    def text(self, folder: Path, heading: list[str]) -> str:
        """YAML for a design in `folder`."""
        lines = [f"# {_one_line(line)}" for line in heading]
        opened = [""]
        sections = list(
            dict.fromkeys(key.split(".")[0] for key in ("data", "geometry", "model", *self.entries))
        )
        for key in sorted(
            self.entries, key=lambda key: (sections.index(key.split(".")[0]), key.split(".")[:-1])
        ):
            value, comment = self.entries[key]
            *parents, leaf = key.split(".")
            for depth, parent in enumerate(parents):
                if parents[: depth + 1] != opened[: depth + 1]:
                    lines.append(f"{'  ' * depth}{parent}:")
            opened = parents
            value = _seen_from(folder, value) if leaf in _FILE_LEAVES else value
            spelt = yaml.safe_dump(
                [value], default_flow_style=True, allow_unicode=True, width=10**6, sort_keys=False
            ).strip()[1:-1]
            line = f"{'  ' * len(parents)}{leaf}: {'' if value is None else spelt}".rstrip()
            lines.append(f"{line:32}  # {_one_line(comment)}" if comment else line)
        return "\n".join(lines) + "\n"


def _one_line(text: str) -> str:
    return re.sub(r"[^\S ]|[\x00-\x1f\x7f-\x9f\ud800-\udfff]", " ", text)


def _seen_from(folder: Path, value: Any) -> Any:
    """A path as a design in that folder must spell it."""
    if isinstance(value, dict):
        return {key: _seen_from(folder, inner) if key == "file" else inner for key, inner in value.items()}
    if not (isinstance(value, str) and (Path(value).exists() or has_matches(Path(value)))):
        return value
    path = Path(value).absolute()
    folder = folder.absolute()
    spelt = (
        os.path.relpath(path, folder) if path.is_relative_to(folder) and ".." not in path.parts else str(path)
    )
    return ("./" * spelt.startswith("~") + spelt).replace("$", "$$")

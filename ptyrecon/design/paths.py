"""Finds designs, and the files that they name."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ptyrecon.messages import InputError, suggest

DESIGN_SUFFIX = ".hpar.yaml"
_FILE_KEYS = (
    "data.file",
    "data.positions.file",
    "data.exposures.file",
    "data.mask.file",
    "data.dark.file",
    "data.flat.file",
    "model.detector.blur.file",
    "model.probe.file",
    "model.start_from",
    "truth.file",
    "truth.crystal",
    "simulate.crystal",
    "series.files",
    "series.angles",
    "series.energies",
)
_VARIABLE = re.compile(r"\$(?:\$|(\w+)|\{(\w+)(?::-([^}]*))?\})")


def shipped_designs() -> Path:
    package = Path(__file__).parents[1]
    # A wheel holds the folder inside the package, a checkout beside it.
    return package / "designs" if (package / "designs").is_dir() else package.parent / "designs"


def design_name(path: Path) -> str:
    return path.name.removesuffix(DESIGN_SUFFIX) if path.name.endswith(DESIGN_SUFFIX) else path.stem


def find_design(name: str) -> Path:
    folders = (Path(), Path("designs"), shipped_designs())
    for folder in folders:
        for spelling in (name + DESIGN_SUFFIX, name):
            if os.path.isfile(path := folder / os.path.expanduser(spelling)):  # noqa: PTH111, PTH113
                return path
    nearby = [folder / Path(name).parent for folder in folders]
    known = {design_name(path) for folder in nearby for path in folder.glob("*" + DESIGN_SUFFIX)}
    raise InputError(
        f"there is no design '{name}' or '{name}{DESIGN_SUFFIX}' here, in ./designs or among the shipped "
        f"ones. {suggest(Path(name).name, sorted(known))}"
    )


def expand(path: str, key: str) -> Path:
    """Replace ~, $NAME, ${NAME} and ${NAME:-default}; $$ stands for a dollar sign."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        default = match[3]
        if name is None:
            return "$"
        if not os.environ.get(name) and default is None:
            raise InputError(
                f"the environment variable {name} is not set. Set it, or write ${{{name}:-default}}.", key
            )
        return os.environ.get(name) or default

    return Path(os.path.expanduser(_VARIABLE.sub(value, path)))  # noqa: PTH111


def map_paths(tree: dict[str, Any], change: Callable[[str, str], str]) -> None:
    """Replace each path in a design's tree by `change(path, dotted key)`."""
    for key in (*_FILE_KEYS, "data_path", "base_path"):
        *parents, leaf = key.split(".")
        section = tree
        for parent in parents:
            section = section.get(parent, {})
        value = section.get(leaf) if isinstance(section, dict) else None
        if isinstance(value, str):
            section[leaf] = change(value, key)
        elif value and key == "series.files":  # the other lists are of quantities
            section[leaf] = [change(each, key) for each in value]


def is_wildcard(path: Path) -> bool:
    return any(char in str(path) for char in "*?[") and not path.exists()


def matching_files(wildcard: Path) -> Iterator[Path]:
    """The folders at its start that exist are taken literally, whatever characters they have."""
    folder = next(parent for parent in wildcard.parents if parent.is_dir())
    return folder.glob(str(wildcard.relative_to(folder)))


def has_matches(path: Path) -> bool:
    return is_wildcard(path) and any(matching_files(path))


def wildcard_for(files: Sequence[Path]) -> Path:
    """The wildcard that the shell has expanded into these files."""
    parts = zip(*(re.split("([0-9]+)", str(file)) for file in files), strict=False)
    wildcard = Path("".join(alike[0] if len(set(alike)) == 1 else "*" for alike in parts))
    if not has_matches(wildcard) or set(matching_files(wildcard)) != set(files):
        raise InputError(
            f"{files[0]} and the files after it are not all those of one numbered series. "
            "Give one file, a folder, or a wildcard in quotes."
        )
    return wildcard


def named_files(tree: dict[str, Any]) -> dict[str, Path]:
    """The inputs that a design's tree names, by their keys."""
    found = {}

    def note(path: str, key: str) -> str:
        if key in _FILE_KEYS:
            found[key] = Path(path)
        return path

    map_paths(tree, note)
    return found


def find_typed_file(name: str, key: str, data_folder: Path) -> Path:
    """A file named on the command line: it was typed in the working folder, but may lie with the data."""
    given = expand(name, key)
    # A folder of frames may be meant, but only where no file is.
    for spelling, is_there in (
        (given, os.path.isfile),
        (Path(f"{given}.h5"), os.path.isfile),
        (given, os.path.isdir),
        (given, has_matches),
    ):
        found = {path.resolve(): path for path in (data_folder / spelling, spelling) if is_there(path)}
        if len(found) > 1:
            raise InputError(f"this could mean {' or '.join(map(str, found))}. Give the full path.", key)
        if found:
            return found.popitem()[1].absolute()
    return data_folder / given

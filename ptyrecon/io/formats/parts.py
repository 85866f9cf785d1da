"""The files that an input is made of: those of a folder or a wildcard, and those that a file refers to."""

from contextlib import suppress
from pathlib import Path

import h5py

from ptyrecon.design.paths import is_wildcard, matching_files
from ptyrecon.io.formats import empad, reading, vendors
from ptyrecon.io.formats.hdf5 import open_hdf5
from ptyrecon.messages import InputError


def _linked_names(path: Path) -> list[str]:
    """Of external links, and of the parts of virtual datasets."""
    links: dict[str, object] = {}
    names = []
    with open_hdf5(path) as file:
        file.visititems_links(links.__setitem__)
        for name, link in links.items():
            if isinstance(link, h5py.ExternalLink):
                names.append(link.filename)
            elif isinstance(link, h5py.HardLink) and getattr(file[name], "is_virtual", False):
                names += [part.file_name.replace("%b", "*") for part in file[name].virtual_sources()]
    return [name for name in names if name != "."]


def _referred_to(path: Path) -> list[Path | None]:
    suffix = path.suffix.lower()
    if suffix == ".xml":
        return [path.with_name(empad.raw_name(empad.read_xml(path)))]
    if suffix == ".raw":
        return [empad.xml_beside(path)]
    if suffix in (".mib", ".hdr"):
        return [path.with_suffix(".mib"), vendors.merlin_header_of(path)]
    names = _linked_names(path) if h5py.is_hdf5(path) else []
    return [path.parent / spelling for name in names for spelling in (name, Path(name).name)]


def files_of(path: Path) -> list[Path]:
    """In a fixed order. What is missing or damaged is left to its reader to refuse."""
    found: dict[Path, None] = {}
    waiting = [path]
    while waiting:
        path = waiting.pop()
        if is_wildcard(path):
            waiting += sorted(matching_files(path))
        elif path.is_dir():
            waiting += sorted(each for each in path.rglob("[!.]*") if each.is_file())
        elif path.is_file() and path.resolve() not in found:
            found[path.resolve()] = None
            with suppress(InputError), reading(path, ""):
                waiting += filter(None, _referred_to(path))
    return list(found)

"""Tells what ptyrecon wrote from a user's file of the same name, by its content."""

import re
import zipfile
from pathlib import Path

from PIL import Image

from ptyrecon.io.folder import (
    BOARD_NAME,
    CHECKPOINT_NAME,
    DESIGN_NAME,
    FIGURE_NAME,
    LOG_NAME,
    REPORT_NAME,
    RESULT_NAME,
    SUMMARY_NAME,
)
from ptyrecon.io.formats.hdf5 import open_hdf5

SIGNATURE = "ptyrecon"
# These lists cannot be signed, and go with the MRC files beside them.
VALUE_LISTS = {"angle": "phase.tlt", "energy": "phase.energies.txt"}
SEARCHED_BYTES = 2**20
_NAMES = (RESULT_NAME, FIGURE_NAME, REPORT_NAME, CHECKPOINT_NAME, LOG_NAME, DESIGN_NAME, SUMMARY_NAME)
_EVENTS = "events.out.tfevents."
_STATE_FOLDER = re.compile(r"frames-[0-9a-f]{12}|half-[12]|tiles")


def _has(path: Path, *patterns: bytes) -> bool:
    with path.open("rb") as file:
        start = file.read(SEARCHED_BYTES)
    return all(re.search(pattern, start) for pattern in patterns)


def is_own_picture(path: Path) -> bool:
    try:
        with Image.open(path) as image:
            return image.info.get("Software", "").startswith(SIGNATURE)
    except (OSError, Image.DecompressionBombError):
        return False


def is_own_export(path: Path) -> bool:
    import tifffile  # which is slow to import

    try:
        if path.suffix == ".tif":
            with tifffile.TiffFile(path) as image:
                return image.pages.first.software == SIGNATURE
        if path.suffix == ".png":
            return is_own_picture(path)
        if path.suffix in (".svg", ".pdf"):
            return _has(path, rb"(<dc:title>|/Creator \()" + SIGNATURE.encode())
        if path.name in VALUE_LISTS.values():
            return is_own_export(path.with_name("phase.mrc"))
        if path.suffix == ".mrc":
            return _has(path, rb"(?s)^.{208}MAP .{0,800}" + SIGNATURE.encode())  # in a label of its header
        with open_hdf5(path) as file:
            if "creator" in file.attrs:
                return file.attrs["creator"].startswith(SIGNATURE)
            return file["entry_1/program_name"][()].startswith(SIGNATURE.encode())
    except (OSError, ValueError, KeyError, IndexError, AttributeError, TypeError):
        return False


def is_own_quick_look(path: Path) -> bool:
    try:
        with open_hdf5(path) as file:
            return "bright_field" in file and str(file.attrs.get("creator")).startswith(SIGNATURE)
    except OSError:
        return False


def _is_result(path: Path, has_summary: bool) -> bool:
    try:
        with open_hdf5(path) as file:
            return "format_version" in file.attrs and {"object", "phase", "probe"} <= set(file)
    except OSError:  # a run's own may be damaged
        return has_summary and _has(path, rb"^\x89HDF")


def _is_checkpoint(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return "manifest.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return False


def _is_own(path: Path, name: str, has_summary: bool) -> bool:
    if not path.is_file():
        return False
    if path.stat().st_size == 0:  # such as a log that the shell has just made
        return True
    if name == SUMMARY_NAME:
        return _has(path, rb"(?m)^format_version: ", rb"(?m)^global_batch_size: ")
    if name == RESULT_NAME:
        return _is_result(path, has_summary)
    if name == FIGURE_NAME:
        return has_summary or is_own_picture(path)
    if name == REPORT_NAME:
        return _has(path, rb": ptyrecon</title>")
    if name == CHECKPOINT_NAME:
        return has_summary or _is_checkpoint(path)
    if name == DESIGN_NAME:
        return has_summary or _has(path, rb"^batch_size: \d+\n", rb"\nconst_local_batch: false\n")
    return has_summary or _has(path, rb",\d{3} (DEBUG Made by ptyrecon |INFO Run .* on \d+ x )")


def _has_summary(run: Path) -> bool:
    return _is_own(run / SUMMARY_NAME, SUMMARY_NAME, has_summary=False)


def state_folders(run: Path) -> list[Path]:
    """The checkpoint's folders of per-frame state, of the two halves, and of a field's tiles."""
    entries = sorted((run / CHECKPOINT_NAME).parent.glob("*"))
    return [path for path in entries if _STATE_FOLDER.fullmatch(path.name) and path.is_dir()]


def board_files(run: Path) -> list[Path]:
    return sorted((run / BOARD_NAME).glob(f"{_EVENTS}*.{SIGNATURE}"))


def is_run_s_name(name: str) -> bool:
    """Whether a run gives this name to any of its files or folders."""
    is_fixed = name in (Path(each).name for each in _NAMES)
    return is_fixed or bool(_STATE_FOLDER.fullmatch(name)) or name.startswith(_EVENTS)


def sort_out(run: Path) -> tuple[list[Path], list[Path]]:
    """Of what stands where a run would write: what a run wrote, and what is somebody else's."""
    has_summary = _has_summary(run)
    own = []
    foreign = []
    for name in _NAMES:
        path = run / name
        if _is_own(path, name, has_summary):
            own.append(path)
        elif path.exists() or path.is_symlink():
            foreign.append(path)
    checkpoints = (run / CHECKPOINT_NAME).parent
    own += state_folders(run)
    foreign += [path for path in (checkpoints, run / BOARD_NAME) if path.is_file()]
    if not has_summary:
        foreign += [path for path in checkpoints.glob("[!.]*") if path not in (*own, *foreign)]
    return own, foreign

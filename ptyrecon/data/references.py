"""Finds the darks, flat fields and masks that a design names, also in each file of a series."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ptyrecon.data.scan_file import ScanFile
from ptyrecon.design.data_keys import ArrayReference, Data
from ptyrecon.io.formats import find_array, find_frames, read_whole, reading
from ptyrecon.io.formats.base import LoadedArray, StoredArray
from ptyrecon.io.formats.series import Series, SeriesFrames
from ptyrecon.io.layouts.series import unused_after_first


def find_named(reference: ArrayReference, file: ScanFile, key: str) -> StoredArray:
    """In the scan's own series it is the first file's. A series of its own is one stack."""
    container = file.or_other(reference.file, key)
    if reference.file and isinstance(container, Series):
        return find_frames(container, reference.dataset, key)
    return find_array(container, reference.dataset, key)


def _series_holding(reference: ArrayReference, file: ScanFile, key: str) -> Series | None:
    """The scan's own files, if there are several and the array is in them."""
    container = None if reference.file else file.container
    return container if isinstance(container, Series) else None


def _first_differing(series: Series, name: str | None, key: str) -> Path | None:
    first = read_whole(find_array(series.first, name, key), key).tobytes()
    for file in series.each():
        if read_whole(find_array(series.open_file(file), name, key), key).tobytes() != first:
            return file
    return None


def find_mask(reference: ArrayReference, file: ScanFile, frames: StoredArray) -> StoredArray:
    """Each file of a series may have its own, for all its frames or for each."""
    key = "data.mask"
    first = find_named(reference, file, key)
    series = _series_holding(reference, file, key)
    if series is None or not isinstance(frames, SeriesFrames) or len(first.shape) < 2:
        return first
    is_for_all = first.num_frames == 1 and not _first_differing(series, reference.dataset, key)
    if is_for_all or first.num_frames == frames.num_frames:
        return first
    sizes = dict(zip(series.files, frames.sizes, strict=True))

    def masks_in(path: Path) -> StoredArray:
        stored = find_array(series.open_file(path), reference.dataset, key)
        if stored.num_frames > 1:
            return stored
        mask = stored.read().reshape(stored.frame_shape)
        return LoadedArray(stored.label, np.broadcast_to(mask, (sizes[path], *mask.shape)))

    with reading(series.path, key):
        return SeriesFrames(series, masks_in)


def unused_in_later_files(data: Data, file: ScanFile) -> Iterator[str]:
    for key, reference in (("data.dark", data.dark), ("data.flat", data.flat)):
        if not isinstance(reference, ArrayReference):
            continue
        series = _series_holding(reference, file, key)
        if series and (later := _first_differing(series, reference.dataset, key)):
            yield unused_after_first(key, later)

"""Whether the files that are read may still be growing, as they are in a live run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

files_may_grow: ContextVar[bool] = ContextVar("files_may_grow", default=False)


@contextmanager
def growing_files(may_grow: bool = True) -> Iterator[None]:
    """Inside, HDF5 files are read in SWMR mode, and parts that are still to come are no fault."""
    token = files_may_grow.set(may_grow)
    try:
        yield
    finally:
        files_may_grow.reset(token)

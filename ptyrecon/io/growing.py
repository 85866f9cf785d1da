"""Whether the files that are read may still be growing, as they are in a live run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

Reader = TypeVar("Reader", bound=Callable[..., Any])  # whose first argument is a file

files_may_grow: ContextVar[bool] = ContextVar("files_may_grow", default=False)


@contextmanager
def growing_files(may_grow: bool = True) -> Iterator[None]:
    """Inside, HDF5 files are read in SWMR mode, and parts that are still to come are no fault."""
    token = files_may_grow.set(may_grow)
    try:
        yield
    finally:
        files_may_grow.reset(token)


def remembered(most_files: int) -> Callable[[Reader], Reader]:
    """A live run looks at its files again and again. This spares it parsing those that have not changed."""

    def decorate(read: Reader) -> Reader:
        @lru_cache(most_files)
        def read_version(_: tuple[int, int], *arguments: Any) -> Any:
            return read(*arguments)

        @wraps(read)
        def read_latest(path: Path, *arguments: Any) -> Any:
            if not files_may_grow.get():
                return read(path, *arguments)
            status = path.stat()
            return read_version((status.st_size, status.st_mtime_ns), path, *arguments)

        return cast(Reader, read_latest)

    return decorate

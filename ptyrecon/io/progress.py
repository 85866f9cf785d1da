"""How far a long read has come, for whoever shows that."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Takes what is being done, how many are done, and how many there are.
Watcher = Callable[[str, int, int], None]

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def report_progress(what: str, done: int, total: int) -> None:
    if show := watcher.get():
        show(what, done, total)


@contextmanager
def silenced_progress() -> Iterator[None]:
    """For a part of a longer read, whose caller reports the whole."""
    token = watcher.set(lambda what, done, total: None)
    try:
        yield
    finally:
        watcher.reset(token)

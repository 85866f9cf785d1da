"""What a command shows while it goes: messages, and a progress bar where there is a terminal."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import Any, TextIO, cast

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from ptyrecon.io.files import FailedWrites
from ptyrecon.io.progress import watcher
from ptyrecon.report.wording import printable

_CONSOLE_LEVELS = (logging.WARNING, logging.INFO, logging.DEBUG, logging.NOTSET)
# A read gets a bar once it has taken so long. Without a terminal it gets a line now and then.
READING_BAR_AFTER_S = 0.3
READING_LINE_EVERY_S = 10.0


class _Detachable:
    """A stream that falls silent when its terminal or pipe closes, so that the run can save its work."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            with Path(os.devnull).open("w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        return len(text)


class _LogFile(logging.Handler):
    def __init__(self, path: Path, failed: FailedWrites) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._path = path
        self._failed = failed

    def emit(self, record: logging.LogRecord) -> None:
        with (
            self._failed.noting(self._path),
            self._path.open("a", encoding="utf-8", errors="backslashreplace") as file,
        ):
            print(self.format(record), file=file)


class Display(logging.Handler):
    """Shows the package's log messages, and keeps them for the run's log file until that exists."""

    def __init__(self, verbosity: int, is_first: bool = True, shows_errors: bool = True) -> None:
        super().__init__(_CONSOLE_LEVELS[verbosity] if is_first else logging.ERROR)
        self._shows_errors = shows_errors
        self.last_error = ""
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        if not self._console.is_jupyter:
            self._console.file = cast(TextIO, _Detachable(sys.stdout))
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=self._console,
            transient=True,
            speed_estimate_period=120,
            refresh_per_second=4,
            disable=not (is_first and verbosity and self._console.is_terminal),
        )
        self._kept = MemoryHandler(sys.maxsize, flushLevel=sys.maxsize)
        self._logger = logging.getLogger("ptyrecon")
        self._logger.setLevel(1 if verbosity == 3 else logging.DEBUG)
        self._logger.addHandler(self)
        self._logger.addHandler(self._kept)
        self._file: _LogFile | None = None
        self._reading_since_s: float | None = None
        self._watching = watcher.set(self._show_reading)

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(self.format(record))
        if record.levelno >= logging.ERROR:
            self.last_error = text
            if not self._shows_errors:
                return
        if record.levelno >= logging.WARNING:
            _Detachable(sys.stderr).write(f"{record.levelname.capitalize()}: {text}\n")
        else:
            self._console.print(text)

    def log_to(self, path: Path, failed: FailedWrites, with_earlier: bool = True) -> None:
        if self._file is None:
            self._file = _LogFile(path, failed)
            self._kept.setTarget(self._file if with_earlier else logging.NullHandler())
            self._kept.close()
            self._logger.removeHandler(self._kept)
            self._logger.addHandler(self._file)

    def _show_bar(self, description: str, done: float, total: int) -> None:
        if self._bar.disable:
            return
        if not self._bar.tasks:
            self._bar.start()
            self._bar.add_task(description, total=total, completed=int(done))
        self._bar.update(self._bar.task_ids[0], completed=done, description=description)

    def _show_reading(self, what: str, done: int, total: int) -> None:
        now_s = time.monotonic()
        self._reading_since_s = self._reading_since_s or now_s
        waited_s = now_s - self._reading_since_s
        if done >= total:
            self._reading_since_s = None
            self.hide_progress()
        elif not self._bar.disable and waited_s > READING_BAR_AFTER_S:
            self._show_bar(f"{what} {done}/{total}", done, total)
        elif waited_s > READING_LINE_EVERY_S:
            self._reading_since_s = now_s
            self._logger.info("%s %d/%d", what, done, total)

    def show_progress(self, epochs_done: float, epochs_planned: int) -> None:
        description = f"epoch {min(int(epochs_done) + 1, epochs_planned)}/{epochs_planned}"
        self._show_bar(description, epochs_done, epochs_planned)

    def hide_progress(self) -> None:
        if self._bar.tasks:
            self._bar.stop()
            self._bar.remove_task(self._bar.task_ids[0])

    @contextmanager
    def paused(self) -> Iterator[None]:
        """While a run with a display and a log of its own is under way."""
        handlers = [each for each in (self, self._kept, self._file) if each in self._logger.handlers]
        for handler in filter(None, handlers):
            self._logger.removeHandler(handler)
        try:
            yield
        finally:
            for handler in filter(None, handlers):
                self._logger.addHandler(handler)

    def close(self) -> None:
        self.hide_progress()
        for handler in filter(None, (self, self._kept, self._file)):
            self._logger.removeHandler(handler)
        with suppress(RuntimeError):  # logging closes every handler again at exit
            watcher.reset(self._watching)
        super().close()

"""What a run shows while it goes: messages, and a progress bar where there is a terminal."""

import logging
import sys
from logging.handlers import MemoryHandler
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from ptyrecon.report.text import printable

_CONSOLE_LEVELS = (logging.WARNING, logging.INFO, logging.DEBUG, logging.NOTSET)


class Display(logging.Handler):
    """Shows the package's log messages, and keeps them for the run's log file until that exists."""

    def __init__(self, verbosity: int, is_first: bool, shows_errors: bool = True) -> None:
        super().__init__(_CONSOLE_LEVELS[verbosity] if is_first else logging.ERROR)
        self._shows_errors = shows_errors
        self.last_error = ""
        self._console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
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
        self._file: logging.FileHandler | None = None

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(self.format(record))
        if record.levelno >= logging.ERROR:
            self.last_error = text
            if not self._shows_errors:
                return
        if record.levelno >= logging.WARNING:
            print(f"{record.levelname.capitalize()}: {text}", file=sys.stderr, flush=True)
        else:
            self._console.print(text)

    def log_to(self, path: Path, with_earlier: bool = True) -> None:
        if self._file is None:
            self._file = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
            self._file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
            self._kept.setTarget(self._file if with_earlier else logging.NullHandler())
            self._kept.close()
            self._logger.removeHandler(self._kept)
            self._logger.addHandler(self._file)

    def show_progress(self, epochs_done: float, epochs_planned: int) -> None:
        if self._bar.disable:
            return
        if not self._bar.tasks:
            self._bar.start()
            self._bar.add_task("", total=epochs_planned, completed=int(epochs_done))
        description = f"epoch {min(int(epochs_done) + 1, epochs_planned)}/{epochs_planned}"
        self._bar.update(self._bar.task_ids[0], completed=epochs_done, description=description)

    def hide_progress(self) -> None:
        if self._bar.tasks:
            self._bar.stop()

    def close(self) -> None:
        self.hide_progress()
        for handler in filter(None, (self, self._kept, self._file)):
            self._logger.removeHandler(handler)
        if self._file:
            self._file.close()
        super().close()

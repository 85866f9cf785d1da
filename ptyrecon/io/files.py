"""Writing a file so that a reader, a kill or a full disk never leaves half of it."""

import errno
import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from ptyrecon.design.paths import is_wildcard, matching_files
from ptyrecon.messages import InputError, WriteError

PARTIAL_SUFFIX = ".partial"


def partial_of(path: Path) -> Path:
    return path.with_name(f".{path.name}{PARTIAL_SUFFIX}")


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Blame this file for any failure of the system inside."""
    try:
        yield
    except WriteError:
        raise
    except OSError as error:
        raise WriteError(path, os.strerror(error.errno) if error.errno else str(error)) from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once it is written whole."""
    with replacing_together([path]) as (partial,), naming(path):
        yield partial


@contextmanager
def replacing_together(paths: list[Path]) -> Iterator[list[Path]]:
    """The same for files that belong together. None is replaced unless all were written."""
    partials = [partial_of(path) for path in paths]
    for path in filter(Path.is_dir, paths):
        raise WriteError(path, os.strerror(errno.EISDIR))
    try:
        yield partials
        for path, partial in zip(paths, partials, strict=True):
            with naming(path), partial.open("rb+") as file:
                os.fsync(file.fileno())
        for path, partial in zip(paths, partials, strict=True):
            with naming(path):
                partial.replace(path)
    finally:
        for partial in partials:
            with suppress(OSError):
                partial.unlink()


def write_text(path: Path, text: str) -> None:
    path.write_text(text, encoding="utf-8", errors="backslashreplace")


def replace_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        write_text(partial, text)


class DeferringFile(io.FileIO):
    """For HDF5, which may crash the process once a write has failed. It is told that all went well."""

    failure: OSError | None = None

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")

    def write(self, data: bytes) -> int:  # type: ignore[override]
        left = memoryview(data).cast("B")
        size = len(left)
        while left and not self.failure:
            try:
                left = left[super().write(left) :]
            except OSError as error:
                self.failure = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0

    def raise_failure(self) -> None:
        if self.failure:
            raise self.failure

    def __exit__(self, *_: object) -> None:
        self.close()
        self.raise_failure()


@contextmanager
def writing_into(folder: Path) -> Iterator[None]:
    """For files that the user has named. Makes their folder, and turns a failure into a refusal."""
    made = [each for each in (folder, *folder.parents) if not os.path.lexists(each)]
    try:
        with naming(folder):
            folder.mkdir(parents=True, exist_ok=True)
        yield
    except (WriteError, InputError) as error:
        for each in made:
            with suppress(OSError):
                each.rmdir()
        raise InputError(str(error), getattr(error, "key", None)) from None


def refuse_inputs_among(outputs: Iterable[Path], inputs: Mapping[str, Path], cure: str) -> None:
    """`inputs` are by their design keys. A link to an output, or a file inside one, counts as that output."""
    places = {os.path.realpath(output) for output in outputs}
    for key, named in inputs.items():
        for path in matching_files(named) if is_wildcard(named) else [named]:
            real = Path(os.path.realpath(path))
            if not places.isdisjoint(map(str, (real, *real.parents))):
                raise InputError(f"{path} is an input, but would be replaced. {cure}", key or None)


def is_same_file(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.samefile(second)


class FailedWrites:
    """The files that a run could not write. It goes on without them, and names them once, at its end."""

    def __init__(self) -> None:
        self._errors: dict[Path, WriteError] = {}

    def __bool__(self) -> bool:
        return bool(self._errors)

    def __contains__(self, path: Path) -> bool:
        return path in self._errors

    def add(self, error: WriteError) -> None:
        self._errors[Path(str(error.path))] = error

    @contextmanager
    def noting(self, path: Path) -> Iterator[None]:
        """An attempt to write this file. Success makes up for an earlier failure."""
        try:
            with naming(path):
                yield
        except WriteError as error:
            self._errors[path] = error
        else:
            self._errors.pop(path, None)

    def as_one(self) -> WriteError:
        paths = ", ".join(str(error.path) for error in self._errors.values())
        return WriteError(paths, "; ".join(dict.fromkeys(error.cause for error in self._errors.values())))

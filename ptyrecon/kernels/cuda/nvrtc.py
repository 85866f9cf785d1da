"""Compiles CUDA source with the NVRTC library that comes with torch, and keeps the result on disk."""

import ctypes
import hashlib
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

DIGEST_BYTES = hashlib.sha256().digest_size


class Compiled(NamedTuple):
    binary: bytes
    log: str


def _in_wheels(pattern: str) -> list[Path]:
    return [path for folder in sys.path for path in sorted(Path(folder).glob(f"nvidia/*/lib/{pattern}"))]


@cache
def library() -> ctypes.CDLL:
    """Of torch's version of CUDA. Pip puts it where the system's loader does not look."""
    major = torch.version.cuda.partition(".")[0] if torch.version.cuda else ""
    name = f"libnvrtc.so.{major}"
    for path in _in_wheels(f"{name}*"):
        for builtins in path.parent.glob("libnvrtc-builtins.so.*"):  # which it opens by name alone
            ctypes.CDLL(str(builtins))
        return ctypes.CDLL(str(path))
    return ctypes.CDLL(name)


def version() -> str:
    major = ctypes.c_int()
    minor = ctypes.c_int()
    library().nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return f"{major.value}.{minor.value}"


def _strings(texts: Sequence[str]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def _fetched(program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(library(), f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    content = ctypes.create_string_buffer(size.value)
    getattr(library(), f"nvrtcGet{what}")(program, content)
    return content.raw


def compile_source(files: Mapping[str, str], main: str, options: Sequence[str]) -> Compiled:
    """To machine code, which unlike PTX needs no driver as new as the compiler."""
    nvrtc = library()
    program = ctypes.c_void_p()
    texts = _strings(list(files.values()))
    names = _strings(list(files))
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), files[main].encode(), main.encode(), len(files), texts, names
    )
    try:
        status = nvrtc.nvrtcCompileProgram(program, len(options), _strings(options))
        log = _fetched(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
        if status:
            raise RuntimeError(f"NVRTC {version()} failed with status {status}: {log}")
        return Compiled(_fetched(program, "CUBIN"), log)
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ptyrecon"


def cached_binary(files: Mapping[str, str], main: str, options: Sequence[str]) -> bytes:
    """A cache that is damaged or cannot be written only costs the time to compile."""
    key = hashlib.sha256(repr((version(), dict(files), list(options))).encode()).hexdigest()
    path = cache_folder() / f"{key}.cubin"
    with suppress(OSError):
        stored = path.read_bytes()
        binary = stored[:-DIGEST_BYTES]
        if hashlib.sha256(binary).digest() == stored[-DIGEST_BYTES:]:
            return binary
    binary = compile_source(files, main, options).binary
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # A folder of its own, as hundreds of ranks may be writing the same file.
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            unfinished = Path(folder, path.name)
            unfinished.write_bytes(binary + hashlib.sha256(binary).digest())
            unfinished.replace(path)
    return binary

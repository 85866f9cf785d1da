"""Loads the compiled code, and hands tensors to it."""

import ctypes
import platform
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from ptyrecon.kernels.base import is_plain_asked_for


@cache
def _load() -> ctypes.CDLL | None:
    built = find_spec(f"{__package__}._kernel")
    lacks_avx2 = platform.machine() == "x86_64" and not torch.backends.cpu.get_cpu_capability().startswith(
        "AVX"
    )
    if built is None or lacks_avx2:
        return None
    loaded = ctypes.CDLL(built.origin)
    loaded.run.restype = loaded.memory_bytes.restype = ctypes.c_int64
    pointer = ctypes.c_void_p
    size = ctypes.c_int64
    loaded.add_windows.argtypes = [pointer, size, size, pointer, size, pointer, size]
    return loaded


def library() -> ctypes.CDLL:
    loaded = _load()
    assert loaded is not None
    return loaded


def why_not_compiled(dtype: torch.dtype) -> str | None:
    """None if a CPU can use the compiled code."""
    if is_plain_asked_for():
        return "PTYRECON_KERNEL is plain"
    if dtype != torch.float32:
        return "the precision is float64"
    return "it was installed without a C compiler, or the CPU lacks AVX2" if _load() is None else None


def address(tensor: Tensor | None, dtype: torch.dtype = torch.float32) -> int | None:
    if tensor is None:
        return None
    if not (
        tensor.is_cpu and tensor.is_contiguous() and not tensor.is_conj() and tensor.dtype.to_real() == dtype
    ):
        raise TypeError(f"the compiled code takes plain, contiguous {dtype}")
    return tensor.data_ptr()

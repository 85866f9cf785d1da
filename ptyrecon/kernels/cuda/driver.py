"""Loads machine code into torch's CUDA context, and launches its kernels on torch's stream."""

import ctypes
from functools import cache

import torch

# CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES and CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
ALLOWED_SHARED_BYTES = 8
MOST_SHARED_BYTES = 97


@cache
def library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: object) -> None:
    if status := getattr(library(), function)(*arguments):
        text = ctypes.c_char_p()
        library().cuGetErrorString(status, ctypes.byref(text))
        raise RuntimeError(f"{function} failed: {text.value.decode() if text.value else status}")


def most_shared_bytes(device: torch.device) -> int:
    """That one block can have on this card."""
    card = ctypes.c_int()
    size = ctypes.c_int()
    _call("cuDeviceGet", ctypes.byref(card), device.index)
    _call("cuDeviceGetAttribute", ctypes.byref(size), MOST_SHARED_BYTES, card)
    return size.value


class Module:
    def __init__(self, binary: bytes, device: torch.device) -> None:
        self._device = device
        self._handle = ctypes.c_void_p()
        torch.cuda.synchronize(device)  # any call of the runtime makes the context current in this thread
        _call("cuModuleLoadData", ctypes.byref(self._handle), binary)

    def function(self, name: str, shared_bytes: int) -> ctypes.c_void_p:
        function = ctypes.c_void_p()
        _call("cuModuleGetFunction", ctypes.byref(function), self._handle, name.encode())
        _call("cuFuncSetAttribute", function, ALLOWED_SHARED_BYTES, shared_bytes)
        return function

    def launch(
        self,
        function: ctypes.c_void_p,
        blocks: int,
        threads: int,
        shared_bytes: int,
        struct: ctypes.Structure,
    ) -> None:
        """The driver copies the struct at once, also into a graph that is being recorded."""
        stream = ctypes.c_void_p(torch.cuda.current_stream(self._device).cuda_stream)
        parameters = (ctypes.c_void_p * 1)(ctypes.addressof(struct))
        _call("cuLaunchKernel", function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, parameters, None)

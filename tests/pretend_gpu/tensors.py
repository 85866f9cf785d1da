"""Tensors that compute on the host but claim to be on a GPU, and refuse what a real one would refuse."""

import collections
import traceback

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

GPU = torch.device("cuda", 0)
HOST = torch.device("cpu")
CLAIMS = {"device": GPU, "is_cuda": True, "is_cpu": False}
# Operations whose result, or its size, the host must wait for.
WAITING = {"_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2", "_linalg_check_errors"}
GATHERING = {"index", "index_select"}
SCATTERING = {"index_put_", "index_add_", "index_copy_", "index_fill_"}
ONLY_WRITING = {"copy_", "fill_", "zero_"}


class Misuse(AssertionError):
    """Not a RuntimeError, so that no fallback of the program can hide it."""


def tensors_in(item):
    if isinstance(item, Tensor):
        return [item]
    if isinstance(item, dict):
        item = list(item.values())
    return [tensor for each in item for tensor in tensors_in(each)] if isinstance(item, list | tuple) else []


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def is_on_gpu(tensor):
    return getattr(_storage(tensor), "is_on_gpu", False)


def _placed(tensor, on_gpu):
    _storage(tensor).is_on_gpu = on_gpu
    return tensor


class Ledger:
    """What the GPU has been asked to do. Launches are kept by name, or `by_line` with their callers."""

    def __init__(self, by_line=False):
        self.recording = None  # a graph's list of work
        self._by_line = by_line
        self.clear()

    def clear(self):
        self.launches = collections.Counter()
        self.moved_bytes = 0
        self.waits = 0

    def note(self, name, launches, moved_bytes):
        if self._by_line:
            ours = [frame for frame in traceback.extract_stack() if "/ptyrecon/" in frame.filename]
            name = " < ".join([name, *(frame.name for frame in ours[::-1])])
        self.launches[name] += launches
        self.moved_bytes += moved_bytes

    def wait(self, what):
        if self.recording is not None:
            raise Misuse(f"{what} waits for the GPU while a graph is recorded")
        self.waits += 1


def _distinct_bytes(tensor):
    return (
        tensor.itemsize
        * torch.Size(n for n, step in zip(tensor.shape, tensor.stride(), strict=True) if step).numel()
    )


def _cost(name, args, given, results):
    """Launches, and bytes as if each array passed through device memory once in each."""
    read = sum(map(_distinct_bytes, given))
    written = sum(map(_distinct_bytes, results))
    if name.startswith("_fft"):  # a pass for each axis, one to normalise, and a copy that cuFFT may spoil
        passes = len(args[1]) + bool(args[2]) + (name == "_fft_c2r")
        return passes, passes * (read + written)
    if name in GATHERING:
        read += written - _distinct_bytes(given[0])
    if name in SCATTERING:
        written = _distinct_bytes(given[-1])
        read += written - _distinct_bytes(given[0])
    if name in ONLY_WRITING:
        read -= written
    if name.startswith("_foreach"):  # one kernel takes them all only if they are alike
        return (1 if len({tensor.dtype for tensor in given}) == 1 else len(args[0])), read
    return 1, read + written


class Operations(TorchDispatchMode):
    """Puts each result where its arguments are, and enters the work in the ledger."""

    def __init__(self, ledger, shuffle_seed=0):
        super().__init__()
        self.ledger = ledger
        self.makes_on_gpu = False  # whether tensors that come from no other are meant for the GPU
        self._chance = torch.Generator().manual_seed(shuffle_seed) if shuffle_seed else None

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        given = tensors_in([args, kwargs])
        on_gpu = [tensor for tensor in given if is_on_gpu(tensor)]
        if not (on_gpu or (self.makes_on_gpu and not given)):
            return operation(*args, **kwargs)
        if operation.has_kernel_for_dispatch_key(DispatchKey.CompositeImplicitAutograd):
            with self:  # inference mode hands these over whole
                return operation._op_dk(DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
        name = operation.overloadpacket.__name__
        self._check(name, given, on_gpu)
        result = self._compute(operation, name, args, kwargs)
        known = [_storage(tensor) for tensor in given]
        fresh = [each for each in tensors_in(result) if not any(_storage(each) is old for old in known)]
        for tensor in fresh:
            _placed(tensor, True)
        if "empty" in name and fresh and fresh[0].dtype.to_real().is_floating_point:
            fresh[0].fill_(torch.nan)
        if self.ledger.recording is not None and (fresh or operation._schema.is_mutable):
            self.ledger.recording.append(lambda: self._repeat(operation, name, args, kwargs, result))
        self._enter(operation, name, args, on_gpu, result, fresh)
        return result

    def _enter(self, operation, name, args, on_gpu, result, fresh):
        is_work = (fresh or operation._schema.is_mutable) and "empty" not in name and name != "resize_"
        if is_work or name in WAITING:
            given = [] if name.endswith("_like") or name.startswith("new_") else on_gpu
            self.ledger.note(name, *_cost(name, args, given, tensors_in(result)))

    def _repeat(self, operation, name, args, kwargs, result):
        """Into the same memory, as a graph does."""
        if "empty" in name:
            return
        again = self._compute(operation, name, args, kwargs)
        for old, new in zip(tensors_in(result), tensors_in(again), strict=True):
            if old.data_ptr() != new.data_ptr():
                old.copy_(new)
        self._enter(operation, name, args, list(filter(is_on_gpu, tensors_in(args))), result, True)

    def _compute(self, operation, name, args, kwargs):
        if name == "index_add_" and self._chance:  # whose atomic sums have no fixed order
            total, axis, index, terms = args
            order = torch.randperm(len(index), generator=self._chance)
            args = (total, axis, index[order], terms.index_select(axis, order))
        return operation(*args, **kwargs)

    def _check(self, name, given, on_gpu):
        is_indexing = name in ("index", "index_put_")
        indices = given[1:] if name == "index" else given[1:-1]
        if name in WAITING or (is_indexing and any(index.dtype == torch.bool for index in indices)):
            self.ledger.wait(name)
        on_host = [tensor for tensor in given if not is_on_gpu(tensor)]
        if not on_host:
            return
        if name == "copy_" or (is_indexing and is_on_gpu(given[0])):
            self.ledger.wait(f"{name} with a tensor on the host")
        elif any(tensor.ndim for tensor in on_host) or (name.endswith("_") and not is_on_gpu(given[0])):
            raise Misuse(f"{name} has tensors on two devices")


def _names_gpu(device):
    return torch.device(device).type == "cuda"


class Functions(TorchFunctionMode):
    """Answers where a tensor is, and moves it."""

    def __init__(self, operations):
        super().__init__()
        self._operations = operations

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        if name == "__get__":
            claim = getattr(function.__self__, "__name__", "")
            return CLAIMS[claim] if claim in CLAIMS and is_on_gpu(args[0]) else function(*args)
        if name in ("to", "cpu"):
            return self._to(args[0], args[1:] if name == "to" else [HOST], kwargs)
        on_gpu = any(map(is_on_gpu, tensors_in(args)))
        if on_gpu and name in ("numpy", "__array__"):
            raise Misuse("NumPy cannot read a tensor on the GPU")
        if on_gpu and name == "tolist":
            return self._moved(args[0], False).tolist()
        if kwargs.get("device") is not None:
            on_gpu = _names_gpu(kwargs["device"])
            kwargs = kwargs | {"device": HOST}
        if name in ("tensor", "as_tensor", "new_tensor"):
            made = function(*args, **kwargs)
            return made if is_on_gpu(made) == on_gpu else self._moved(made, on_gpu)
        self._operations.makes_on_gpu = on_gpu
        try:
            return function(*args, **kwargs)
        finally:
            self._operations.makes_on_gpu = False

    def _to(self, tensor, args, kwargs):
        kwargs = dict(kwargs)
        on_gpu = is_on_gpu(tensor)
        rest = []
        for argument in [kwargs.pop("device", None), *args]:
            if isinstance(argument, Tensor):
                on_gpu = is_on_gpu(argument)
                rest.append(argument.dtype)
            elif isinstance(argument, str | torch.device):
                on_gpu = _names_gpu(argument)
            elif argument is not None:
                rest.append(argument)
        if on_gpu == is_on_gpu(tensor):
            return tensor.to(HOST, *rest, **kwargs)
        if on_gpu:  # torch converts on the host
            return self._moved(tensor.to(HOST, *rest, **kwargs), True)
        return self._moved(tensor, False).to(HOST, *rest, **kwargs)

    def _moved(self, tensor, on_gpu):
        ledger = self._operations.ledger
        ledger.wait("a copy between host and GPU")
        if on_gpu:
            ledger.note("upload", 1, tensor.nbytes)
        return _placed(tensor.clone(), on_gpu)

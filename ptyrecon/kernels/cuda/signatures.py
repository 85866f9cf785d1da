"""The CUDA source, and its kernels' arguments as it declares them. Each kernel takes one struct."""

import ctypes
import re
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

SOURCE_FOLDER = Path(__file__).parent / "source"
MAIN_FILE = "kernels.cu"

_KERNEL = re.compile(r"^(?:KERNEL|SWEEP) (\w+)\(const (\w+) job\)", re.MULTILINE)
_FIELD = re.compile(r"(?:const )?(\w+)(\*?) (\w+)")
_NUMBERS = {"int": ctypes.c_int, "float": ctypes.c_float, "double": ctypes.c_double}
_ARRAYS = {"float": torch.float32, "double": torch.float64, "Complex": torch.complex64, "Index": torch.int64}

Field = Tensor | float | None


@cache
def source_files() -> dict[str, str]:
    return {path.name: path.read_text() for path in sorted(SOURCE_FOLDER.glob("*.cu*"))}


@cache
def _code() -> str:
    return re.sub(r"//.*", "", "\n".join(source_files().values()))


@cache
def struct_by_kernel() -> dict[str, str]:
    return dict(_KERNEL.findall(_code()))


@cache
def enumerators(name: str) -> list[str]:
    """In the order of their values."""
    (listed,) = re.findall(rf"enum {name} {{(.*?)}}", _code())
    return re.findall(r"\w+", listed)


@cache
def _layout(struct: str) -> tuple[type[ctypes.Structure], dict[str, str]]:
    """The struct for ctypes, and what each of its pointers points at."""
    (body,) = re.findall(rf"struct {struct} {{(.*?);\s*}};", _code(), re.DOTALL)
    fields: list[tuple[str, type]] = []
    pointed_at = {}
    for declaration in body.split(";"):
        parts = _FIELD.fullmatch(declaration.strip())
        assert parts, f"struct {struct} must declare one number or pointer at a time"
        kind, star, name = parts.groups()
        fields.append((name, ctypes.c_void_p if star else _NUMBERS[kind]))
        if star:
            pointed_at[name] = kind
    return type(struct, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()}), pointed_at


class Arguments:
    """A struct that is being filled in. Fields that are not given are zero, or null."""

    def __init__(self, struct: str, device: torch.device, **fields: Field) -> None:
        layout, self._pointed_at = _layout(struct)
        self.struct = struct
        self.packed = layout()
        self.tensors: dict[str, Tensor] = {}  # which the struct's addresses alone would not keep alive
        self._device = device
        self.update(**fields)

    def update(self, **fields: Field) -> None:
        for name, value in fields.items():
            if isinstance(value, Tensor):
                self._check(name, value)
                self.tensors[name] = value
                setattr(self.packed, name, value.data_ptr())
            else:
                self.tensors.pop(name, None)
                setattr(self.packed, name, value)

    def _check(self, name: str, tensor: Tensor) -> None:
        kind = self._pointed_at[name]
        is_real_split = kind == "Complex" and tensor.dtype == torch.float32 and tensor.shape[-1] == 2
        is_of_kind = kind == "void" or is_real_split or tensor.dtype == _ARRAYS[kind]
        if not (
            is_of_kind and tensor.is_contiguous() and not tensor.is_conj() and tensor.device == self._device
        ):
            raise TypeError(
                f"{self.struct}.{name} takes a plain, contiguous array of {kind} on {self._device}"
            )

"""The real compiler, and the cache of what it makes."""

import re
from pathlib import Path

import pytest
import torch

from ptyrecon.kernels.cuda import nvrtc
from ptyrecon.kernels.cuda.program import Build
from ptyrecon.kernels.cuda.signatures import MAIN_FILE, Arguments, source_files, struct_by_kernel

A100 = ("sm_80", 163 * 1024)
H100 = ("sm_90", 227 * 1024)
RTX_4090 = ("sm_89", 99 * 1024)
REGISTERS_PER_BLOCK = 65536
MOST_SPILLED_BYTES = 256
TINY = {"tiny.cu": 'extern "C" __global__ void tiny(float* x) { *x = VALUE; }'}


@pytest.fixture(autouse=True)
def compiler(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd() / "cache"))
    try:
        nvrtc.library()
    except OSError:
        pytest.skip("there is no NVRTC; pip install nvidia-cuda-nvrtc")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("side", "card", "is_on_chip"),
    [
        (128, H100, True),
        (128, A100, True),
        (256, H100, False),
        (256, A100, False),
        (64, H100, True),
        (64, A100, True),
        (128, RTX_4090, False),
    ],
)
def test_the_source_compiles_and_fits_the_card(side, card, is_on_chip):
    build = Build((side, side), *card)
    files = dict(source_files())
    # The compiler then also confirms that Python lays out each struct as it does.
    for struct in set(struct_by_kernel().values()):
        layout = type(Arguments(struct, torch.device("cpu")).packed)
        last = getattr(layout, layout._fields_[-1][0])
        files[MAIN_FILE] += f"static_assert(sizeof({struct}) == {-(-(last.offset + last.size) // 8) * 8});\n"
    log = nvrtc.compile_source(files, MAIN_FILE, [*build.options(), "--ptxas-options=-v"]).log
    assert build.is_on_chip == is_on_chip
    assert "warning" not in log and "smem" not in log  # so all shared memory is what a launch asks for
    found = re.findall(r"properties for (\w+)\n.*?(\d+) bytes spill stores.*\n.*?Used (\d+) registers", log)
    assert {kernel for kernel, _, _ in found} == build.block_shapes().keys()
    for kernel, spilled_bytes, registers in found:
        threads, shared_bytes = build.block_shapes()[kernel]
        assert shared_bytes <= build.most_shared_bytes
        assert threads * int(registers) <= REGISTERS_PER_BLOCK
        assert int(spilled_bytes) <= MOST_SPILLED_BYTES


def tiny(value):
    return nvrtc.cached_binary(TINY, "tiny.cu", ["--gpu-architecture=sm_80", f"-DVALUE={value}"])


def test_each_build_is_compiled_once_and_a_damaged_one_anew(monkeypatch):
    compiled = []
    compile_source = nvrtc.compile_source
    monkeypatch.setattr(nvrtc, "compile_source", lambda *given: compiled.append(1) or compile_source(*given))
    first = tiny(1)
    assert first.startswith(b"\x7fELF") and tiny(1) == first and len(compiled) == 1
    (path,) = nvrtc.cache_folder().iterdir()
    path.write_bytes(path.read_bytes()[:-100])
    assert tiny(1) == first and tiny(1) == first and len(compiled) == 2
    assert tiny(2) != first


def test_a_cache_that_cannot_be_written_is_done_without():
    Path("cache").write_text("a file in the folder's place")
    assert tiny(1).startswith(b"\x7fELF")


def test_an_error_is_told_in_the_compilers_words():
    with pytest.raises(RuntimeError, match='"nonsense" is undefined'):
        tiny("nonsense")

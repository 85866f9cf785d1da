"""A GPU for a machine that has none: the whole program runs on it, with the real CUDA source and launch code.

It shows that the CUDA path is right, and counts its work. It says nothing of speed, NCCL or cuFFT.
"""

import copy
import ctypes
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch
from torch.utils._python_dispatch import _disable_current_modes

from pretend_gpu import host
from pretend_gpu.tensors import GPU, Functions, Ledger, Misuse, Operations, is_on_gpu
from ptyrecon.cluster.ranks import Ranks
from ptyrecon.engines.replay import GraphRecorder
from ptyrecon.kernels.cuda import driver, nvrtc, program
from ptyrecon.train import kernel_check

__all__ = ["GPU", "Misuse", "host", "pretend_gpu"]

H100_SHARED_BYTES = 227 * 1024


class Card:
    """What torch.cuda offers, as far as the program uses it."""

    device = GPU

    def __init__(self, ledger):
        self.ledger = ledger
        self.usual_stream = self.current_stream = self.new_stream()
        self.graphs = 0
        self.replays = 0
        self.spoils_captures = False

    @staticmethod
    def new_stream():
        return SimpleNamespace(cuda_stream=0)

    def set_stream(self, stream):
        self.current_stream = stream

    def on_stream(self, stream):
        """Like torch's, it goes back only if it is left properly."""
        card = self

        class OnStream(nullcontext):
            def __enter__(self):
                self.before = card.current_stream
                card.current_stream = stream

            def __exit__(self, *_):
                card.current_stream = self.before

        return OnStream()

    def launches_between_epochs(self, trainer, steps_per_epoch=2):
        """From each epoch's last step to the next one's first. Short epochs change none of them."""
        engine = trainer.state.engine
        whole_schedule = engine.schedule
        train_step = trainer.train_step
        gaps = []

        def noted_step(*arguments):
            if trainer.progress.step == 0:
                gaps.append(self.ledger.launches.copy())
            tally = train_step(*arguments)
            self.ledger.clear()
            return tally

        engine.schedule = lambda epoch: whole_schedule(epoch)[:steps_per_epoch]
        trainer.train_step = noted_step
        trainer.train()
        return gaps[1:]

    def offered(self):
        event = SimpleNamespace(record=lambda: None, synchronize=lambda: None, elapsed_time=lambda _: 0.0)
        facts = SimpleNamespace(uuid="pretend", total_memory=80 * 2**30, multi_processor_count=132)
        return {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "set_device": lambda _: None,
            "_lazy_init": lambda: None,
            "get_device_name": lambda _: "a pretend GPU",
            "get_device_capability": lambda _: (9, 0),
            "get_device_properties": lambda _: facts,
            "is_current_stream_capturing": lambda: self.ledger.recording is not None,
            "synchronize": lambda _=None: self.ledger.wait("synchronize"),
            "current_stream": lambda _=None: self.current_stream,
            "set_stream": self.set_stream,
            "stream": self.on_stream,
            "Stream": self.new_stream,
            "Event": lambda **_: event,
            "CUDAGraph": partial(Graph, self),
        }


class Graph:
    """It repeats the same operations on the same memory, and runs none of the program's Python."""

    def __init__(self, card):
        self._card = card
        self._work = []

    def pool(self):
        return 0

    def capture_begin(self, *_, **__):
        self._card.ledger.recording = self._work

    def capture_end(self):
        self._card.ledger.recording = None
        if self._card.spoils_captures:
            raise RuntimeError("CUDA error: operation failed due to a previous error during capture")
        self._card.graphs += 1

    def replay(self):
        self._card.replays += 1
        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.inference_mode():
            for work in self._work:
                work()


def _watched(launch, ledger):
    """`Program.launch`, which now tells the driver where the kernel may reach."""
    library = host.driver_library()
    moved_bytes = ctypes.c_int64.in_dll(library, "moved_bytes")

    def run(self, kernel, blocks, arguments):
        for tensor in arguments.tensors.values():
            library.allow_array(ctypes.c_void_p(tensor.data_ptr()), ctypes.c_int64(tensor.nbytes))
        moved_bytes.value = 0
        launch(self, kernel, blocks, arguments)
        ledger.note(kernel, 1, moved_bytes.value)

    def run_and_record(self, kernel, blocks, arguments):
        if not blocks:
            return launch(self, kernel, blocks, arguments)
        if ledger.recording is not None:
            as_now = copy.copy(arguments)
            as_now.packed = type(arguments.packed).from_buffer_copy(arguments.packed)
            as_now.tensors = dict(arguments.tensors)
            ledger.recording.append(partial(run, self, kernel, blocks, as_now))
        return run(self, kernel, blocks, arguments)

    return run_and_record


def _only_on_gpu(sum_):
    def checked(self, tensor):
        if self.device.type == "cuda" and not is_on_gpu(tensor):
            raise Misuse("NCCL cannot sum a tensor on the host")
        return sum_(self, tensor)

    return checked


def _forget_programs():
    program.program_for.cache_clear()
    kernel_check.why_unsound.cache_clear()


@contextmanager
def pretend_gpu(
    *,
    is_reversed=False,
    shuffle_seed=0,
    is_checked=True,
    shared_bytes=H100_SHARED_BYTES,
    edit=None,
    by_line=False,
):
    """Gives the `Card`. `edit` is (file, old text, new text): a change to the CUDA source.

    `is_reversed` is the order of threads and blocks. With `is_checked` each access to memory is checked
    and counted.
    """
    library = host.driver_library()
    settings = {"is_reversed": is_reversed, "shuffle_seed": shuffle_seed, "most_shared_bytes": shared_bytes}
    for name, value in settings.items():
        ctypes.c_int.in_dll(library, name).value = value
    files = dict(program.source_files())
    if edit:
        name, old, new = edit
        assert files[name].count(old) == 1
        files[name] = files[name].replace(old, new)

    card = Card(Ledger(by_line))
    operations = Operations(card.ledger, shuffle_seed)
    with ExitStack() as stack:
        for change in (
            mock.patch.multiple(torch.cuda, **card.offered()),
            mock.patch.object(torch._C, "_host_emptyCache", lambda: None, create=True),
            mock.patch.object(torch.distributed, "is_nccl_available", lambda: False),
            mock.patch.object(driver, "library", lambda: library),
            mock.patch.object(nvrtc, "cached_binary", partial(host.module_path, is_checked=is_checked)),
            mock.patch.object(program, "source_files", lambda: files),
            mock.patch.object(program.Program, "launch", _watched(program.Program.launch, card.ledger)),
            mock.patch.object(Ranks, "sum_", _only_on_gpu(Ranks.sum_)),
            mock.patch.object(GraphRecorder, "has_failed", False),
            Functions(operations),
            operations,
        ):
            stack.enter_context(change)
        _forget_programs()
        stack.callback(_forget_programs)
        yield card

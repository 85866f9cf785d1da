"""Real processes of the command, forked from a parent that has already done the slow imports."""

import gc
import multiprocessing
import os
import signal
import sys
from pathlib import Path

import torch

PRELOADED = [
    "pytest",
    "ptyrecon.cli",
    "ptyrecon.report.figure",
    "ptyrecon.report.page",
    "ptyrecon.run.run",
]
# Not a fork of the test's own process, which has threads and patches.
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(PRELOADED)


def _become(work, arguments, env, folder, output):
    gc.freeze()  # or the first full collection copies every page of the parent
    os.environ.clear()
    os.environ.update(env)
    with output.open("w") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    os.chdir(folder)
    # The parent's signals are those of pytest's worker, which may ignore Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Ranks must not agree only because they inherited one random state.
    torch.seed()
    work(*arguments)


class WarmProcess:
    """Calls `work(*arguments)`, and is handled like a `subprocess.Popen`."""

    def __init__(self, work, arguments, env, folder, output):
        settings = (dict(env), Path(folder).absolute(), Path(output).absolute())
        self._process = CONTEXT.Process(target=_become, args=(work, arguments, *settings))
        self._process.start()

    def send_signal(self, number):
        os.kill(self._process.pid, number)

    def kill(self):
        if self._process.is_alive():
            self._process.kill()

    def wait(self, timeout=None):
        self._process.join(timeout)
        assert self._process.exitcode is not None, f"still running after {timeout} s"
        return self._process.exitcode

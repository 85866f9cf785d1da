"""Changes the first probe by a rounding error, as another processor would, to find tests on a threshold."""

import os
import sys
from contextlib import ExitStack, contextmanager
from importlib import import_module
from unittest import mock

import numpy as np
import torch

# "SEED SIZE". In the environment, so that it reaches the ranks.
VARIABLE = "NUDGE_OF_TESTS"
FLOAT32_ERROR = 1e-7
FLOAT64_ERROR = 1e-15


@contextmanager
def nudged():
    setting = os.environ.get(VARIABLE)
    if setting is None:
        yield
        return
    seed, size = setting.split()
    original = import_module("ptyrecon.model.initial_probe").initial_probe

    def initial_probe(*arguments, **options):
        spectrum, *rest = original(*arguments, **options)
        noise = np.random.default_rng(int(seed)).normal(size=spectrum.shape)
        return spectrum * torch.from_numpy(1 + float(size) * noise), *rest

    import_module("ptyrecon.run.run")  # and with it every module that calls the function
    with ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("ptyrecon.") and vars(module).get("initial_probe") is original:
                patches.enter_context(mock.patch.object(module, "initial_probe", initial_probe))
        yield

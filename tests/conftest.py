import gc
import os
from pathlib import Path

import nudging
import pytest
import torch
from hypothesis import settings
from pretend_gpu import pretend_gpu

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)

SHARED = Path(__file__).parents[2] / "shared"
LAUNCHER_PREFIXES = (
    "SLURM_",
    "LSB_",
    "PBS_",
    "OMPI_",
    "PMI",
    "PALS_",
    "JSM_",
    "MASTER_",
    "RANK",
    "WORLD_SIZE",
)


def pytest_addoption(parser):
    parser.addoption(
        "--nudge",
        type=int,
        metavar="SEED",
        help="change every first probe by a rounding error, as another processor would",
    )


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks through all of torch again


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(autouse=True)
def nudge(request, monkeypatch):
    seed = request.config.getoption("nudge")
    if seed is not None:
        is_fine = request.node.get_closest_marker("fine_nudge")
        size = nudging.FLOAT64_ERROR if is_fine else nudging.FLOAT32_ERROR
        monkeypatch.setenv(nudging.VARIABLE, f"{seed} {size}")
    with nudging.nudged():
        yield


@pytest.fixture(autouse=True)
def own_folder_and_no_launcher(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.startswith((*LAUNCHER_PREFIXES, "SCRATCH", "PTYRECON_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    if Path("/sys/class/net/lo").exists():
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def gpu(request):
    """The device of a pretend GPU, and then of a real NVIDIA one."""
    if request.param == "pretend":
        with pretend_gpu() as card:
            yield card.device
    elif torch.version.cuda:
        yield torch.device("cuda", 0)
    else:
        pytest.skip("there is no NVIDIA GPU")


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the outside data and tools are not beside the checkout")
    return SHARED

"""Real processes on loopback."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from running import (
    COMMAND,
    EXACT,
    Outcome,
    all_output,
    as_jsrun,
    assert_same_run,
    free_port,
    invoke,
    ranks,
    slow,
    statuses,
    summary_of,
    train,
    wait_for_epoch,
)
from scans import make_scan

ENDLESS = ("--device=cpu", "--epochs=100000")


@pytest.fixture(autouse=True)
def scan(own_folder_and_no_launcher):
    make_scan().write()


def assert_equals_one_rank(launcher, world_size, *flags):
    found = Outcome.of("run")
    assert (found.summary["launcher"], found.summary["backend"], found.summary["world_size"]) == (
        launcher,
        "gloo",
        world_size,
    )
    assert_same_run(found, train(*flags, folder="alone"))
    return found.summary


@pytest.mark.slow
@pytest.mark.fine_nudge
def test_two_ranks_under_torchrun(device):
    torchrun = [
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [sys.executable, "-m", *torchrun, "-m", "ptyrecon", "train", "--design=scan", "--base-path=run"]
    one_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": "0"}
    output = subprocess.check_output(
        [*command, *EXACT, f"--device={device}"], text=True, timeout=180, env=one_gpu
    )
    assert output.count("epoch 1/6") == 1
    assert assert_equals_one_rank("torchrun", 2, *EXACT)["local_batch_size"] == 7


@pytest.mark.slow
def test_five_ranks_as_jsrun_starts_them():
    """56 training frames in batches of 13: the last step has 4 frames, so a rank goes without."""
    with ranks(5, *EXACT, variables=as_jsrun) as processes:
        assert statuses(processes) == [0] * 5, all_output()
    assert {entry["frames"] for entry in assert_equals_one_rank("jsrun", 5, *EXACT)["history"]} == {56}


def sharing_through(folder, size):
    """Preludes that give ranks a folder of the test's own for shared memory, and count the sums in it."""
    prelude = f"""
from pathlib import Path
from ptyrecon.cluster import shared_memory

shared_memory.FOLDER = Path({str(folder)!r})
original = shared_memory.SharedMemory.sum_

def counted(*arguments):
    original(*arguments)
    print("summed in shared memory", flush=True)

shared_memory.SharedMemory.sum_ = counted
"""
    return dict.fromkeys(range(size), prelude)


def shared_sums(rank):
    return Path(f"rank{rank}.out").read_text().count("summed in shared memory")


@pytest.mark.slow
@pytest.mark.parametrize("size", [2, 3])
def test_sums_through_shared_memory_equal_one_rank_and_leave_no_file(size, tmp_path):
    make_scan((64, 64)).write()
    folder = tmp_path / "shm"
    folder.mkdir()
    with ranks(size, *EXACT, variables=as_jsrun, preludes=sharing_through(folder, size)) as processes:
        assert statuses(processes) == [0] * size, all_output()
    steps = 6 * 5  # six epochs of 56 frames, in batches of 13
    assert min(map(shared_sums, range(size))) >= steps
    assert_equals_one_rank("jsrun", size, *EXACT)
    assert list(folder.iterdir()) == []


@pytest.mark.slow
def test_without_shared_memory_the_sums_go_through_sockets(tmp_path):
    make_scan((64, 64)).write()
    flags = (*EXACT, "--set=train_conf.stages=[{epochs: 1}]")
    with ranks(2, *flags, preludes=sharing_through(tmp_path / "absent", 2)) as processes:
        assert statuses(processes) == [0, 0], all_output()
    assert shared_sums(0) == shared_sums(1) == 0
    assert_equals_one_rank("torchrun", 2, *flags)


def test_ranks_beyond_the_batch_idle_and_back_off_with_the_others():
    flags = (
        *EXACT,
        "--set=batch_size=2",
        "--set=train_conf={lr: {probe: 3000}, stages: [{epochs: 1}]}",
        "-n5",
    )
    with ranks(3, *flags) as processes:
        assert statuses(processes) == [0] * 3, all_output()
    warnings = assert_equals_one_rank("torchrun", 3, *flags)["warnings"]
    assert "batch_size: 3 would use them" in warnings[0]["message"]
    assert warnings[1]["code"] == "step_shortened"


@pytest.mark.slow
@pytest.mark.fine_nudge
@pytest.mark.skipif(not shutil.which("mpirun"), reason="Open MPI is not installed")
def test_mpirun():
    mpirun = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "oob_tcp_if_include",
        "lo",
        "-np",
        "2",
    ]
    subprocess.run(
        [*mpirun, *COMMAND, "train", "--design=scan", "--base-path=run", *EXACT], check=True, timeout=180
    )
    assert_equals_one_rank("mpirun", 2, *EXACT)


@pytest.mark.gpu
def test_steps_through_nccl():
    """A group of one is all that one GPU allows, but it takes every collective through NCCL."""
    prelude = "from ptyrecon.cluster.launchers import Placement; Placement.is_alone = False"
    with ranks(1, *EXACT, "--device=cuda", preludes={0: prelude}) as processes:
        assert statuses(processes) == [0], all_output()
    assert summary_of("run")["backend"] == "nccl"
    assert_same_run(Outcome.of("run"), train(*EXACT, folder="alone"))


def test_bad_input_that_one_rank_sees_is_one_message():
    Path("other").mkdir()
    shutil.copy("scan.hpar.yaml", "other")
    with ranks(2, folders={1: "other"}) as processes:
        assert statuses(processes) == [2, 2]
    assert all_output().count("Error") == 1
    assert "on rank 1: scan.hpar.yaml, line 2: data.file: there is no file" in all_output()
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("size", "victim", "blow", "cause"),
    [(4, 2, signal.SIGKILL, "died"), (2, 0, signal.SIGKILL, "died"), slow(2, 1, signal.SIGSTOP, "stalled")],
)
def test_when_one_rank_is_lost_all_end_and_the_log_names_it(size, victim, blow, cause):
    flags = (*ENDLESS, *["--step-timeout=6"] * (blow == signal.SIGSTOP))
    with ranks(size, *flags, draw=True) as processes:
        wait_for_epoch()
        assert "running" in invoke("summarize", "run").stdout
        processes[victim].send_signal(blow)
        assert set(statuses(processes[:victim] + processes[victim + 1 :])) == {1}
    (error,) = [line for line in Path("run/train.log").read_text().splitlines() if "ERROR" in line]
    assert f"rank {victim} (on " in error
    assert cause in error
    assert victim == 0 or summary_of("run")["status"] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "cause"), [("1 / 0", "raised ZeroDivisionError"), ("time.sleep(999)", "stalled")]
)
def test_a_rank_that_raises_or_hangs_is_named(fault, cause):
    prelude = "import time; from ptyrecon.train.trainer import Trainer;"
    prelude += f"Trainer._close_epoch = lambda *_: {fault}"
    with ranks(2, *ENDLESS, "--step-timeout=6", preludes={1: prelude}) as processes:
        assert statuses(processes) == [1, 1]
    error = summary_of("run")["error"]
    assert error.startswith("rank 1 (on ")
    assert cause in error
    assert error in Path("run/train.log").read_text()


def test_a_rank_that_never_starts_is_named():
    with ranks(2, "--startup-timeout=1", started=[0]) as processes:
        assert statuses(processes) == [1]
    assert "rank 1 of 2 did not start within 1 s" in all_output()

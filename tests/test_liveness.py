"""A busy rank is told from a dead one in every phase, and no two groups are ever in flight."""

import json
import signal
from pathlib import Path

import numpy as np
import pytest
from running import all_output, ranks, statuses, summary_of, wait_until
from scans import make_scan

from ptyrecon.cluster import host_memory
from ptyrecon.cluster.group import start_failure
from ptyrecon.cluster.meeting import Member

TIMEOUT_S = 2
FLAGS = ("--device=cpu", f"--step-timeout={TIMEOUT_S}", "--epochs=8", "--set=search=auto")
# Where rank 0 works alone.
PHASES = {
    "calibration": "ptyrecon.run.preparation.calibrate",
    "trials": "ptyrecon.selection.rounds.Round.decide",
    "verdict": "ptyrecon.selection.verdict.Verdict.conclude",
    "result": "ptyrecon.run.record.write_result",
    "checkpoint": "ptyrecon.train.checkpoint.write_arrays",
    "pictures": "ptyrecon.run.pictures.Pictures.draw",
}
TRIAL = "ptyrecon.selection.trial_runner.TrialRunner.run"
LENGTHENED = """
import pathlib, pkgutil, time

def lengthen(name, seconds):
    owner, _, attribute = name.rpartition(".")
    owner = pkgutil.resolve_name(owner)
    original = getattr(owner, attribute)

    def longer(*arguments, **keys):
        setattr(owner, attribute, original)
        pathlib.Path(name).touch()
        until_s = time.monotonic() + seconds
        while time.monotonic() < until_s:
            time.sleep({pause_s})
        return original(*arguments, **keys)

    setattr(owner, attribute, longer)

for name in {names}:
    lengthen(name, {seconds})
"""


@pytest.fixture(autouse=True)
def scan(own_folder_and_no_launcher):
    make_scan().write()


def lengthened(phases, seconds, pause_s=0.05):
    """Rank 0's prelude. Each phase leaves a file as it begins."""
    names = [PHASES[phase] for phase in phases]
    return {0: LENGTHENED.format(names=names, seconds=seconds, pause_s=pause_s)}


@pytest.mark.slow
@pytest.mark.parametrize("phases", [("calibration", "checkpoint"), tuple(PHASES)])
def test_rank_0_may_work_alone_for_far_longer_than_the_timeout(phases):
    with ranks(3, *FLAGS, preludes=lengthened(phases, 2.5 * TIMEOUT_S)) as processes:
        assert statuses(processes) == [0] * 3, all_output()
    assert all(Path(PHASES[phase]).exists() for phase in phases)
    assert summary_of("run")["status"] == "completed"


BLOWS = [
    (phase, victim, blow)
    for phase in PHASES
    for victim in (0, 1)
    for blow in (signal.SIGSTOP, signal.SIGKILL)
]


@pytest.mark.slow
@pytest.mark.parametrize(("phase", "victim", "blow"), BLOWS)
def test_a_rank_that_is_lost_meanwhile_ends_the_job_and_is_named(phase, victim, blow):
    with ranks(3, *FLAGS, preludes=lengthened([phase], 999)) as processes:
        wait_until(Path(PHASES[phase]).exists)
        processes[victim].send_signal(blow)
        assert statuses(processes[:victim] + processes[victim + 1 :]) == [1, 1]
    (error,) = [line for line in all_output().splitlines() if line.startswith("Error")]
    assert error.startswith(f"Error: rank {victim} (on ")


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 3])
def test_a_stop_during_the_trials_is_a_stop_and_not_an_unchecked_result(size):
    make_scan(flux=np.random.default_rng(5).uniform(0.7, 1.3, 64)).write()
    trial = LENGTHENED.format(names=[TRIAL], seconds=1, pause_s=0.05)
    with ranks(size, *FLAGS, preludes={0: trial}) as processes:
        wait_until(Path(TRIAL).exists)
        for process in processes:
            process.send_signal(signal.SIGTERM)
        assert statuses(processes) == [75] * size, all_output()
    assert summary_of("run")["status"] == "interrupted"
    assert "verdict" not in summary_of("run")
    assert all_output().count("To go on, add: --resume") == 1


@pytest.mark.slow
def test_rank_0_is_named_if_its_work_hangs():
    with ranks(3, *FLAGS, preludes=lengthened(["trials"], 999, pause_s=999)) as processes:
        assert statuses(processes) == [1] * 3
    assert summary_of("run")["error"].startswith("rank 0 (on ")


# Sockets carry all messages. Each line of the record has the group of one call, and those still in flight.
RECORDING = """
import json, pathlib, torch.distributed as dist
from ptyrecon.cluster import shared_memory

shared_memory.FOLDER = pathlib.Path("absent")
in_flight = {}

class Awaited:
    def __init__(self, work):
        self.work = work

    def wait(self):
        del in_flight[self]
        return self.work.wait()

def record(name):
    original = getattr(dist, name)

    def recorded(*arguments, **keys):
        is_batch = name == "batch_isend_irecv"
        group = id((arguments[0][0].group if is_batch else keys.get("group")) or dist.group.WORLD)
        with open(f"calls{dist.get_rank()}", "a") as file:
            print(json.dumps([name, group, list(in_flight.values())]), file=file)
        made = original(*arguments, **keys)
        works = [Awaited(work) for work in (made if is_batch else [made]) if work]
        in_flight.update(dict.fromkeys(works, group))
        return works if is_batch else works[0] if works else None

    setattr(dist, name, recorded)

for name in ("all_reduce", "broadcast", "batch_isend_irecv"):
    record(name)
"""


@pytest.mark.slow
def test_a_split_run_never_has_two_groups_in_flight():
    make_scan(scan_shape=(12, 12)).write()
    stages = "[{engine: dm, epochs: 1}, {epochs: 2}, {engine: ml, epochs: 1}]"
    flags = ("--device=cpu", "--set=object_split=true", f"--set=train_conf.stages={stages}")
    with ranks(3, *flags, preludes=dict.fromkeys(range(3), RECORDING)) as processes:
        assert statuses(processes) == [0] * 3, all_output()
    for rank in range(3):
        calls = [json.loads(line) for line in Path(f"calls{rank}").read_text().splitlines()]
        assert {name for name, _, _ in calls} == {"all_reduce", "broadcast", "batch_isend_irecv"}
        assert all(set(in_flight) <= {group} for _, group, in_flight in calls)


@pytest.mark.parametrize(("visible_gpus", "has_cure"), [(1, True), (2, False)])
def test_nccl_failing_between_fenced_gpus_gets_its_cure(visible_gpus, has_cure):
    members = [Member("node", 1, gpu, visible_gpus) for gpu in "ab"]
    error = RuntimeError("NCCL error\nLast error:\nCuda failure 101 'invalid device ordinal'")
    message = str(start_failure("nccl", error, members[0], members))
    assert "invalid device ordinal" in message
    assert ("--gpus-per-node" in message) == has_cure


@pytest.mark.parametrize(
    "env",
    [
        {"SLURM_MEM_PER_NODE": "200"},
        {"SLURM_MEM_PER_CPU": "50", "SLURM_CPUS_ON_NODE": "4", "SLURM_MEM_PER_NODE": "0"},
        {"SLURM_MEM_PER_GPU": "100", "SLURM_GPUS_ON_NODE": "2"},
    ],
)
def test_slurms_limit_of_memory_counts_however_it_was_asked_for(env):
    assert host_memory.host_memory_bytes(env) == 200 * 2**20


@pytest.mark.parametrize(
    ("line", "folder", "name", "unlimited"),
    [("0:", ".", "memory.max", "max"), ("4:memory", "memory", "memory.limit_in_bytes", str(2**63 - 4096))],
)
def test_the_limit_of_the_jobs_cgroup_counts_for_its_tasks(line, folder, name, unlimited, monkeypatch):
    job = Path(folder, "slurm/job_7")
    (job / "step_0").mkdir(parents=True)
    (job / name).write_text("123456789\n")
    (job / "step_0" / name).write_text(unlimited)
    Path("own").write_text(f"3:cpu,cpuacct:/other\n{line}:/slurm/job_7/step_0\n")
    monkeypatch.setattr(host_memory, "OWN_CGROUPS", Path("own"))
    monkeypatch.setattr(host_memory, "CGROUP_ROOT", Path())
    assert host_memory.host_memory_bytes({}) == 123456789

"""Parsing only: none of these host names is ever looked up."""

import pytest

from ptyrecon.cluster.devices import choose_device, thread_count
from ptyrecon.cluster.group import choose_backend
from ptyrecon.cluster.hostlist import first_host
from ptyrecon.cluster.launchers import Placement, find_placement
from ptyrecon.cluster.meeting import Member
from ptyrecon.messages import InputError


def prefixed(prefix, **values):
    return {prefix + name: str(value) for name, value in values.items()}


JOB = prefixed("SLURM_", JOB_ID=41, JOB_NODELIST="n[01-03]", NTASKS=4)
SCRIPT = JOB | prefixed("SLURM_", PROCID=0, LOCALID=0)
SRUN = JOB | prefixed("SLURM_", PROCID=3, LOCALID=0, NODEID=1, STEP_ID=0, STEP_NUM_TASKS=4)
SRUN |= prefixed("SLURM_STEP_", NODELIST="n[02-03]", TASKS_PER_NODE="3,1")
BY_HAND = prefixed(
    "", RANK=5, WORLD_SIZE=8, LOCAL_RANK=1, LOCAL_WORLD_SIZE=4, MASTER_ADDR="head", MASTER_PORT=1234
)
MPI = prefixed("OMPI_COMM_WORLD_", RANK=2, SIZE=4, LOCAL_RANK=0, LOCAL_SIZE=2)
JSRUN = prefixed("JSM_NAMESPACE_", RANK=7, SIZE=12, LOCAL_RANK=1, LOCAL_SIZE=6) | {"LSB_JOBID": "9"}
PBS = {"PBS_JOBID": "77.server", "PBS_NODEFILE": "nodes"}
FILES = {"ranks": "batch3\na07n02\na07n02\na01n01\n", "nodes": "x3005.hsn\nx3001.hsn\n"}


def place(env):
    return find_placement(env, lambda path: FILES.get(path, ""))


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (SRUN, ("slurm", 3, 4, 0, "n02")),
        (
            SRUN | {"SLURM_STEP_TASKS_PER_NODE": "2(x2)", "PMI_RANK": "3", "PMI_SIZE": "4"},
            ("slurm", 3, 4, 0, "n02"),
        ),
        (SRUN | BY_HAND, ("slurm", 3, 4, 0, "head")),  # RANK is left over from the submitting shell
        (SRUN | BY_HAND | {"TORCHELASTIC_RUN_ID": "none"}, ("torchrun", 5, 8, 1, "head")),
        (BY_HAND, ("torchrun", 5, 8, 1, "head")),
        (
            SCRIPT | MPI | prefixed("SLURM_", STEP_ID=0, NTASKS=1, STEP_NUM_TASKS=1),
            ("mpirun", 2, 4, 0, "n01"),
        ),
        (MPI | {"OMPI_COMM_WORLD_LOCAL_SIZE": "4"}, ("mpirun", 2, 4, 0, "127.0.0.1")),
        (MPI | {"LSB_HOSTS": "b2 b2 a1 a1"}, ("mpirun", 2, 4, 0, "b2")),  # no launch node to drop
        (JSRUN | {"LSB_DJOB_RANKFILE": "ranks"}, ("jsrun", 7, 12, 1, "a07n02")),
        (JSRUN | {"LSB_DJOB_HOSTFILE": "ranks"}, ("jsrun", 7, 12, 1, "a07n02")),
        (
            JSRUN | {"LSB_DJOB_RANKFILE": "unseen", "LSB_MCPU_HOSTS": "login1 1 h9 42 h2 42"},
            ("jsrun", 7, 12, 1, "h9"),
        ),
        (JSRUN | {"LSB_HOSTS": "batch1 c1 c1"}, ("jsrun", 7, 12, 1, "c1")),
        (
            PBS | prefixed("PMI_", RANK=5, SIZE=8, LOCAL_RANK=1, LOCAL_SIZE=4),
            ("pals", 5, 8, 1, "x3005.hsn"),
        ),
        (
            PBS | prefixed("PALS_", RANKID=5, LOCAL_RANKID=1, LOCAL_SIZE=4) | {"WORLD_SIZE": "8"},
            ("pals", 5, 8, 1, "x3005.hsn"),
        ),
    ],
)
def test_launchers(env, expected):
    found = place(env)
    assert (
        found.launcher,
        found.rank,
        found.world_size,
        found.local_rank,
        found.master_address,
    ) == expected
    chosen = place(env | {"MASTER_ADDR": "mine", "MASTER_PORT": "4321"})
    assert (chosen.master_address, chosen.master_port) == ("mine", 4321)


@pytest.mark.parametrize(
    "env",
    [
        SCRIPT,
        JOB,
        SCRIPT | prefixed("SLURM_", STEP_ID=4294967290, STEP_NUM_TASKS=1),  # salloc's shell
        SCRIPT | prefixed("SLURM_", STEP_ID=2, STEP_NUM_TASKS=2),  # submitted from inside another step
        SCRIPT | BY_HAND,  # submitted from a shell in which these were set
        PBS | {"WORLD_SIZE": "8"},
        {"LSB_JOBID": "9"},
    ],
)
def test_an_allocation_without_its_launcher_runs_alone_and_says_so(env):
    assert (place(env).world_size, [warning.code for warning in place(env).warnings]) == (1, ["no_launcher"])


def test_no_variables_mean_one_rank():
    assert place({}) == Placement()


def test_ports_follow_job_and_step_but_not_the_rank():
    ports = [
        place(SRUN | prefixed("SLURM_", JOB_ID=job, STEP_ID=step)).master_port
        for job in range(20)
        for step in (0, 1)
    ]
    assert len(set(ports)) == 40
    assert 1024 < min(ports) < max(ports) < 32768
    assert place(SRUN | {"SLURM_PROCID": "1"}).master_port == place(SRUN).master_port


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (MPI, "Export MASTER_ADDR"),
        (PBS | {"PALS_RANKID": "0"}, "PMI_SIZE or WORLD_SIZE"),
        (BY_HAND | {"RANK": "x"}, "RANK is 'x'"),
        (BY_HAND | {"RANK": "8"}, "rank 8 of 8"),
    ],
)
def test_incomplete_variables_are_refused(env, message):
    with pytest.raises(InputError, match=message):
        place(env)


HOSTLISTS = {
    "n[08-11]": "n08",
    "n[9,3,5-6]": "n9",
    "b,a": "b",
    "a b": "a",
    "r[1-2]n[01-02]": "r1n01",
    "gpu-a[1,3],cpu[7-8]": "gpu-a1",
    "n[01-003]": "n01",
}


def test_first_host():
    assert {hostlist: first_host(hostlist) for hostlist in HOSTLISTS} == HOSTLISTS


def test_a_task_takes_its_own_gpu_whether_it_sees_one_or_all():
    third = Placement(local_rank=2)
    assert [str(choose_device("auto", third, visible)) for visible in (0, 1, 4)] == [
        "cpu",
        "cuda:0",
        "cuda:2",
    ]
    assert str(choose_device("cpu", third, 4)) == "cpu"
    with pytest.raises(InputError, match="sees no GPU"):
        choose_device("cuda", third, 0)


@pytest.mark.parametrize(
    ("gpus", "has_nccl", "backend"),
    [("ab", True, "nccl"), ("ab", False, "gloo"), ("aa", True, "gloo"), ([None, None], True, "gloo")],
)
def test_backend(gpus, has_nccl, backend):
    assert choose_backend([Member("host", 1, gpu) for gpu in gpus], has_nccl) == backend


def test_ranks_share_the_cores_that_they_are_bound_to():
    unbound = [Member("a", 0xFF)] * 4 + [Member("b", 0xFF)]
    assert [thread_count({}, own, unbound) for own in unbound] == [2, 2, 2, 2, 8]
    bound = [Member("a", 0x0F), Member("a", 0xF0)]
    assert thread_count({}, bound[0], bound) == 4
    assert thread_count({}, bound[0], bound * 30) == 1
    assert thread_count({"OMP_NUM_THREADS": "3"}, bound[0], bound) == 3

"""The job scripts: under a real Slurm on loopback, and against stand-ins for the other schedulers."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from running import EXACT, Outcome, assert_same_run, summary_of, train, wait_for_epoch, wait_until
from scans import make_scan
from test_launchers import HOSTLISTS
from test_series import NAMES, write_projections

import ptyrecon

BATCH = Path(__file__).parents[1] / "batch"
ODD_FLAG = "--set=data.file=it's $(a) `b` c"
# In one worker, so that one cluster serves them all.
on_slurm = pytest.mark.xdist_group("slurm")


@pytest.fixture(autouse=True)
def scan(own_folder_and_no_launcher, monkeypatch):
    make_scan().write()
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)


@pytest.fixture(scope="module")
def slurm(shared):
    """Runs one of Slurm's commands, always through the test cluster's wrapper."""
    if os.geteuid() != 0 or not all(map(shutil.which, ("slurmctld", "slurmd", "munged", "ip"))):
        pytest.skip("the test cluster needs root, and Slurm, munge and iproute2 installed")
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([shared / "tools/mini-slurm", "start", folder], check=True, stdout=subprocess.DEVNULL)

        def run(command, *arguments):
            env = os.environ | {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
            return subprocess.check_output(
                [f"{folder}/bin/{command}", *map(str, arguments)], env=env, text=True
            ).strip()

        yield run
        stop = [shared / "tools/mini-slurm", "stop", folder]
        # Stopping gives up half-way if a daemon removes its pid file at the wrong moment.
        assert any(subprocess.run(stop).returncode == 0 for _ in range(5))


def submit(slurm, *arguments):
    return slurm("sbatch", "--parsable", *arguments)


def final_states(slurm, job):
    wait_until(lambda: not slurm("squeue", "--noheader", f"--jobs={job}"), pause_s=0.3)
    words = slurm("scontrol", "show", "job", job).split()
    return [word for word in words if word.startswith(("JobState=", "Restarts=", "ExitCode="))]


@pytest.mark.slow
@on_slurm
@pytest.mark.fine_nudge
def test_a_job_on_two_nodes_equals_one_rank(slurm):
    flags = (*EXACT, "--epochs=1")
    job = submit(slurm, "--nodes=2", "--ntasks-per-node=1", BATCH / "perlmutter.sh", "scan", *flags)
    assert final_states(slurm, job)[0] == "JobState=COMPLETED", Path(f"ptyrecon-{job}.out").read_text()
    found = Outcome.of(f"runs/ptyrecon/scan-{job}")
    assert found.summary["launcher"] == "slurm"
    assert found.summary["world_size"] == 2
    assert_same_run(found, train(*flags))


@pytest.mark.slow
@on_slurm
@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_a_job_whose_gpus_torch_cannot_use_stops_or_warns(slurm):
    command = ("--gpus-per-node=1", BATCH / "slurm.sh", "scan", "--epochs=1")
    stopped = submit(slurm, *command)
    warned = submit(slurm, *command, "--device=auto")
    assert final_states(slurm, stopped) == ["JobState=FAILED", "Restarts=0", "ExitCode=2:0"]
    assert "torch sees no GPU" in Path(f"ptyrecon-{stopped}.out").read_text()
    assert final_states(slurm, warned)[0] == "JobState=COMPLETED"
    assert summary_of(f"runs/scan-{warned}")["warnings"][0]["code"] == "gpus_unused"


@pytest.mark.slow
@on_slurm
@pytest.mark.fine_nudge
def test_perlmutter_job_requeues_itself_and_equals_one_unbroken_rank(slurm):
    flags = (*EXACT, "--epochs=30")
    job = submit(slurm, "--nodes=2", "--ntasks-per-node=2", BATCH / "perlmutter.sh", "scan", *flags)
    folder = f"runs/ptyrecon/scan-{job}"
    wait_for_epoch(3, folder)
    slurm("scancel", "--signal=USR1", job)
    wait_until(lambda: slurm("squeue", "--noheader", f"--jobs={job}", "--format=%T") == "PENDING")
    assert summary_of(folder)["status"] == "interrupted"
    # Slurm holds a requeued job until its old credential expires. Starting it sooner can fail the launch.
    assert final_states(slurm, job) == ["JobState=COMPLETED", "Restarts=1", "ExitCode=0:0"]
    found = Outcome.of(folder)
    assert (found.summary["launcher"], found.summary["world_size"], found.summary["facility"]) == (
        "slurm",
        4,
        "perlmutter",
    )
    assert_same_run(found, train(*flags))
    assert "epoch 1/32" in Path(f"ptyrecon-{job}.out").read_text()


@pytest.mark.slow
@on_slurm
def test_an_array_over_settings_makes_a_folder_each_and_passes_failure_on(slurm):
    settings = [f"model.probe.modes={modes}" for modes in (1, 2, 3, 0)]
    job = submit(slurm, "--array=0-3", BATCH / "array.sh", "scan", *settings, "--epochs=1")
    assert final_states(slurm, job).count("ExitCode=2:0") == 1
    modes = {path.name: len(Outcome.of(path).arrays["probe"]) for path in Path("runs").iterdir()}
    assert modes == {f"scan-{job}-{task}": task + 1 for task in range(3)}


@pytest.mark.slow
@on_slurm
def test_an_array_shares_one_series(slurm):
    write_projections(Path())
    job = submit(slurm, "--array=0-2", BATCH / "series.sh", "scan")
    assert final_states(slurm, job).count("JobState=COMPLETED") == 3
    assert list(ptyrecon.open_series(f"runs/scan-{job}").names) == NAMES


@pytest.mark.slow
@on_slurm
def test_inside_an_allocation_the_innermost_launcher_counts(slurm):
    command = "-m ptyrecon train --design=scan --device=cpu --epochs=1 --base-path"
    torchrun = "python -m torch.distributed.run --nnodes=2 --node-rank=$SLURM_NODEID --master-addr=127.0.1.1"
    script = f"""set -e
        python {command} alone
        srun --nodes=2 --ntasks=2 --ntasks-per-node=1 \\
            bash -c 'exec {torchrun} --nproc-per-node=$((1 + SLURM_NODEID)) {command} torchrun'"""
    job = submit(slurm, "--nodes=2", "--ntasks=4", f"--wrap={script}")
    assert final_states(slurm, job)[0] == "JobState=COMPLETED", Path(f"slurm-{job}.out").read_text()
    alone, torchrun = summary_of("alone"), summary_of("torchrun")
    assert (alone["world_size"], alone["warnings"][0]["code"]) == (1, "no_launcher")
    assert (torchrun["world_size"], torchrun["launcher"]) == (3, "torchrun")


@on_slurm
def test_first_hosts_agree_with_scontrol(slurm):
    assert {
        hostlist: slurm("scontrol", "show", "hostnames", hostlist).split()[0] for hostlist in HOSTLISTS
    } == HOSTLISTS


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_shellcheck():
    subprocess.run(["shellcheck", *BATCH.glob("*.sh")], check=True)


SLURM_JOB = {
    "SLURM_JOB_ID": "12",
    "SLURM_CPUS_PER_TASK": "4",
    "SLURM_JOB_NUM_NODES": "1",
    "SLURM_JOB_ACCOUNT": "A",
}
ARRAY_TASK = SLURM_JOB | {"SLURM_ARRAY_JOB_ID": "12", "SLURM_ARRAY_TASK_ID": "1"}
PBS_JOB = {"PBS_JOBID": "12.pbs", "PBS_O_WORKDIR": ".", "PBS_NODEFILE": "scan.hpar.yaml"}
LSF_JOB = {"LSB_JOBID": "13", "PTYRECON_FIRST_JOB": "12"}
LAUNCHERS = ("srun", "mpiexec", "jsrun")
STAND_IN = """#!/bin/sh
printf "%s\\n" "$@" > {command}.arguments
env > {command}.environment
printf "{output}"
exit {status}
"""


def run_script(script, *arguments, env, **statuses):
    """Among stand-ins, which note how they were called and end with their `statuses`."""
    Path("bin").mkdir()
    for command in (*LAUNCHERS, "scontrol", "qsub", "bsub", "module", "mkdir", "hostname"):
        output = "127.0.0.5 127.0.0.6\\n" if command == "hostname" else ""
        stand_in = Path("bin", command)
        stand_in.write_text(STAND_IN.format(command=command, output=output, status=statuses.get(command, 0)))
        stand_in.chmod(0o755)
    env = env | {"PATH": f"{Path('bin').absolute()}:/usr/bin:/bin"}
    command = ["bash", BATCH / f"{script}.sh", *arguments]
    return subprocess.run(command, env=env, capture_output=True, text=True)


def was_called(command):
    return Path(f"{command}.arguments").exists()


def arguments_of(command):
    return Path(f"{command}.arguments").read_text().splitlines()


def environment_of(command):
    return dict(line.split("=", 1) for line in Path(f"{command}.environment").read_text().splitlines())


def value_after(flag, command):
    arguments = arguments_of(command)
    return arguments[arguments.index(flag) + 1]


@pytest.mark.parametrize("status", [0, 3, 75])
@pytest.mark.parametrize(
    ("script", "first", "env", "launcher", "requeuer", "name"),
    [
        *[
            (script, [], SLURM_JOB, "srun", "scontrol", "my scan-12")
            for script in ("perlmutter_shifter", "frontier", "slurm")
        ],
        ("series", [], ARRAY_TASK, "srun", "scontrol", "my scan-12"),
        ("array", ["other"], ARRAY_TASK, "srun", "scontrol", "my scan-12-1"),
        ("polaris", ["project"], PBS_JOB, "mpiexec", "qsub", "my scan-12"),
        ("summit", ["project"], LSF_JOB, "jsrun", "bsub", "my scan-12"),
    ],
)
def test_scripts_pass_on_arguments_and_status(script, first, env, launcher, requeuer, name, status):
    done = run_script(script, *first, "a/my scan.hpar.yaml", ODD_FLAG, env=env, **{launcher: status})
    assert done.returncode == status
    assert arguments_of(launcher)[-4:] == ["--exp-name", name, "--resume", ODD_FLAG]
    assert was_called(requeuer) == (status == 75)


@pytest.mark.parametrize(
    ("script", "first", "env", "device"),
    [
        *[(script, [], SLURM_JOB, "cuda") for script in ("perlmutter", "perlmutter_shifter", "frontier")],
        ("polaris", ["project"], PBS_JOB, "cuda"),
        ("summit", ["project"], LSF_JOB, "cuda"),
        *[
            (script, first, ARRAY_TASK | gpus, device)
            for script, first in (("slurm", []), ("series", []), ("array", ["other"]))
            for gpus, device in (({}, "auto"), ({"SLURM_JOB_GPUS": "0"}, "cuda"))
        ],
    ],
)
def test_a_job_with_gpus_insists_on_them(script, first, env, device):
    run_script(script, *first, "scan", env=env)
    (launcher,) = filter(was_called, LAUNCHERS)
    assert value_after("--device", launcher) == device


def test_frontier_names_its_first_node_by_address_and_keeps_miopen_on_the_node():
    run_script("frontier", "scan", env=SLURM_JOB | {"MASTER_ADDR": "left-over"})
    env = environment_of("srun")
    assert arguments_of("hostname") == ["-i"]
    assert env["MASTER_ADDR"] == "127.0.0.5"
    assert env["MIOPEN_USER_DB_PATH"] == env["MIOPEN_CUSTOM_CACHE_DIR"] == "/tmp/ptyrecon-miopen-12"
    assert env["MIOPEN_USER_DB_PATH"] in arguments_of("mkdir")


def test_frontier_has_the_network_settings_of_its_guide_unless_the_user_has_others():
    run_script("frontier", "scan", env=SLURM_JOB | {"FI_MR_CACHE_MONITOR": "userfaultfd"})
    env = environment_of("srun")
    assert (env["FI_MR_CACHE_MONITOR"], env["FI_CXI_RDZV_PROTO"]) == ("userfaultfd", "alt_read")
    assert {"--gpus-per-node=8", "--gpu-bind=none"} < set(arguments_of("srun"))


@pytest.mark.parametrize(
    ("env", "queue"),
    [
        ({}, "debug"),
        ({"NODES": "2", "MINUTES": "60"}, "debug"),
        ({"MINUTES": "61"}, "capacity"),
        ({"NODES": "4"}, "capacity"),
        ({"NODES": "5"}, "preemptable"),
        ({"NODES": "10"}, "prod"),
        ({"NODES": "4", "QUEUE": "debug-scaling"}, "debug-scaling"),
    ],
)
def test_polaris_submits_to_a_queue_that_takes_the_job(env, queue):
    assert run_script("polaris", "project", "scan", ODD_FLAG, env=env).returncode == 0
    assert value_after("-q", "qsub") == queue
    assert arguments_of("qsub")[-3:] == ["project", "scan", ODD_FLAG]


@pytest.mark.parametrize(
    ("name", "value"),
    [("NODES", "0"), ("NODES", "two"), ("MINUTES", "9"), ("MINUTES", "5+5"), ("NETWORK_PLUGIN", "/nowhere")],
)
def test_polaris_refuses_bad_settings_before_it_submits(name, value):
    done = run_script("polaris", "project", "scan", env={name: value})
    assert done.returncode == 2
    assert done.stderr.startswith(f"{name} must be")
    assert not was_called("qsub")


@pytest.mark.parametrize(
    ("queue", "qsub_status", "submits", "advises"),
    [("capacity", 0, True, False), ("capacity", 1, True, True), ("debug-scaling", 0, False, True)],
)
def test_polaris_says_how_to_go_on_where_its_chain_ends(queue, qsub_status, submits, advises):
    env = PBS_JOB | {"QUEUE": queue}
    done = run_script("polaris", "project", "scan", env=env, mpiexec=75, qsub=qsub_status)
    assert done.returncode == 75
    assert was_called("qsub") == submits
    assert ("PTYRECON_FIRST_JOB=12" in done.stderr) == advises


def test_polaris_shortens_tmpdir_and_leaves_the_network_plugin_alone():
    run_script("polaris", "project", "scan", env=PBS_JOB | {"TMPDIR": str(Path.cwd()), "NCCL_NET": "mine"})
    env = environment_of("mpiexec")
    assert (env["TMPDIR"], env["NCCL_NET"]) == ("/tmp", "mine")
    assert "LD_LIBRARY_PATH" not in env


def test_polaris_turns_the_network_plugin_on():
    plugin = Path("my plugin").absolute()
    (plugin / "lib").mkdir(parents=True)
    run_script("polaris", "project", "scan", env=PBS_JOB | {"NETWORK_PLUGIN": str(plugin)})
    env = environment_of("mpiexec")
    assert env["NCCL_NET"] == "AWS Libfabric"
    assert env["LD_LIBRARY_PATH"].split(":")[0] == str(plugin / "lib")


def test_polaris_turns_the_network_plugin_off():
    by_a_module = {"NCCL_NET": "AWS Libfabric", "NCCL_CROSS_NIC": "1"}
    run_script("polaris", "project", "scan", env=PBS_JOB | by_a_module | {"NETWORK_PLUGIN": "off"})
    assert not by_a_module.keys() & environment_of("mpiexec").keys()

#!/bin/bash
# ALCF Polaris. PBS passes arguments only to a command, so submit through this script itself:
#   [NODES=1] [MINUTES=30] [QUEUE=NAME] [NETWORK_PLUGIN=DIR|off] bash polaris.sh PROJECT DESIGN [FLAG...]
# Activate an environment with ptyrecon first; the job inherits it.
# On a new machine, first run `python -m ptyrecon doctor --device cuda` under the mpiexec line below.
#
# A run that needs more time submits its next job, which suits the queues capacity and preemptable.
# debug-scaling allows a user one job, queued or running, so there the job only says how to go on.
#
# NETWORK_PLUGIN is the folder of NCCL's network plugin, one of those in /soft/libraries/aws-ofi-nccl.
# It can make messages between nodes 2 to 3 times as fast, but it hangs some programs.
# `off` undoes the settings that a module may have made for it.

project=${1:?usage: polaris.sh PROJECT DESIGN [FLAG...]}
design=${2:?usage: polaris.sh PROJECT DESIGN [FLAG...]}
nodes=${NODES:-1}
minutes=${MINUTES:-30}
plugin=${NETWORK_PLUGIN:-}

refuse() {
    echo "$1" >&2
    exit 2
}
[[ $nodes =~ ^[1-9][0-9]*$ ]] || refuse "NODES must be a whole number, at least 1"
[[ $minutes =~ ^[1-9][0-9]+$ ]] || refuse "MINUTES must be a whole number, at least 10"
if [[ -n $plugin && $plugin != off ]]; then
    [[ $plugin == /* && -d $plugin/lib ]] || refuse "NETWORK_PLUGIN must be off, or the full path of a folder with lib in it"
fi

fitting_queue() {
    if ((nodes <= 2 && minutes <= 60)); then
        echo debug
    elif ((nodes <= 4)); then
        echo capacity
    elif ((nodes < 10)); then
        echo preemptable
    else
        echo prod
    fi
}
queue=${QUEUE:-$(fitting_queue)}

submit() {
    # With -r y a job that was preempted starts again, and resumes from its last checkpoint.
    qsub -V -N ptyrecon -j oe -r y -A "$project" -q "$queue" -l "select=$nodes:system=polaris" \
        -l place=scatter -l "walltime=$((minutes * 60))" -l filesystems=home:eagle -- /bin/bash "$(realpath "$0")" "$@"
}
if [[ -z ${PBS_JOBID:-} ]]; then
    submit "$@"
    exit
fi

cd "$PBS_O_WORKDIR" || exit
# PALS may tell a rank neither the size of the job nor where rank 0 is.
WORLD_SIZE=$((4 * $(sort -u "$PBS_NODEFILE" | wc -l)))
MASTER_ADDR=$(head -n 1 "$PBS_NODEFILE")
export WORLD_SIZE MASTER_ADDR PTYRECON_SCRATCH=${PTYRECON_SCRATCH:-/eagle/$project/$USER}
export PTYRECON_FIRST_JOB=${PTYRECON_FIRST_JOB:-${PBS_JOBID%%.*}}
export TMPDIR=/tmp # under mpiexec, the job's own is too long for the path of a socket

if [[ $plugin == off ]]; then
    unset NCCL_NET NCCL_NET_GDR_LEVEL NCCL_CROSS_NIC NCCL_COLLNET_ENABLE
elif [[ -n $plugin ]]; then
    export NCCL_NET="AWS Libfabric" NCCL_NET_GDR_LEVEL=PHB NCCL_CROSS_NIC=1 NCCL_COLLNET_ENABLE=1
    export FI_MR_CACHE_MONITOR=userfaultfd FI_CXI_DISABLE_HOST_REGISTER=1 FI_CXI_DEFAULT_CQ_SIZE=131072
    export LD_LIBRARY_PATH=$plugin/lib:/soft/libraries/hwloc/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
fi

# --device cuda stops the job at once if torch cannot use the GPUs. A later --device overrides it.
# PBS gives no warning before the time limit, so the run stops itself three minutes early.
mpiexec -np "$WORLD_SIZE" -ppn 4 --cpu-bind depth -d 16 \
    python -m ptyrecon train --design "$design" --facility polaris --device cuda \
    --stop-after $((minutes * 60 - 180)) \
    --exp-name "$(basename -- "$design" .hpar.yaml)-$PTYRECON_FIRST_JOB" --resume "${@:3}"
status=$?
if ((status == 75)); then
    if [[ $queue == debug-scaling ]] || ! submit "$@"; then
        echo "No next job is queued in $queue. To go on, submit again with PTYRECON_FIRST_JOB=$PTYRECON_FIRST_JOB" >&2
    fi
fi
exit "$status"

#!/bin/bash
# ALCF Polaris. PBS passes arguments only to a command, so submit through this script itself:
#   [NODES=N] [QUEUE=debug] [MINUTES=30] bash polaris.sh PROJECT DESIGN [FLAG...]
# Activate an environment with ptyrecon first; the job inherits it.

project=${1:?usage: polaris.sh PROJECT DESIGN [FLAG...]}
design=${2:?usage: polaris.sh PROJECT DESIGN [FLAG...]}
minutes=${MINUTES:-30}
((minutes >= 10)) || { echo "MINUTES must be at least 10" >&2; exit 2; }
submit() {
    qsub -V -N ptyrecon -j oe -A "$project" -q "${QUEUE:-debug}" -l "select=${NODES:-1}:system=polaris" \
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

# PBS gives no warning before the time limit, so the run stops itself three minutes early.
mpiexec -np "$WORLD_SIZE" -ppn 4 --cpu-bind depth -d 16 \
    python -m ptyrecon train --design "$design" --facility polaris --stop-after $((minutes * 60 - 180)) \
    --exp-name "$(basename -- "$design" .hpar.yaml)-$PTYRECON_FIRST_JOB" --resume "${@:3}"
status=$?
if ((status == 75)); then submit "$@"; fi
exit "$status"

#!/bin/bash
# OLCF Summit (retired), and other LSF machines with jsrun. LSF passes arguments only to a command, so
# submit through this script itself:
#   [NODES=N] [MINUTES=30] bash summit.sh PROJECT DESIGN [FLAG...]
# Activate an environment with ptyrecon first; the job inherits it.
# On a new machine, first run `python -m ptyrecon doctor --device cuda` under the jsrun line below.

project=${1:?usage: summit.sh PROJECT DESIGN [FLAG...]}
design=${2:?usage: summit.sh PROJECT DESIGN [FLAG...]}
minutes=${MINUTES:-30}
((minutes >= 10)) || { echo "MINUTES must be at least 10" >&2; exit 2; }
submit() {
    # LSF hands the command to a shell, so the arguments are quoted once more.
    bsub -J ptyrecon -o ptyrecon-%J.out -P "$project" -q batch -nnodes "${NODES:-1}" -W "$minutes" \
        "$(printf '%q ' /bin/bash "$(realpath "$0")" "$@")"
}
if [[ -z ${LSB_JOBID:-} ]]; then
    submit "$@"
    exit
fi

export PTYRECON_SCRATCH=${PTYRECON_SCRATCH:-$MEMBERWORK/${project,,}}
export PTYRECON_FIRST_JOB=${PTYRECON_FIRST_JOB:-$LSB_JOBID}

# --device cuda stops the job at once if torch cannot use the GPUs. A later --device overrides it.
# The run stops itself three minutes before the time limit.
jsrun -r1 -a6 -g6 -c42 -bpacked:7 \
    python -m ptyrecon train --design "$design" --facility summit --device cuda \
    --stop-after $((minutes * 60 - 180)) \
    --exp-name "$(basename -- "$design" .hpar.yaml)-$PTYRECON_FIRST_JOB" --resume "${@:3}"
status=$?
if ((status == 75)); then submit "$@"; fi
exit "$status"

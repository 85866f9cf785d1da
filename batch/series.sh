#!/bin/bash
# A Slurm job array whose tasks share the scans of one series. Any number of tasks will do:
#   sbatch --array=0-7 series.sh DESIGN [FLAG...]
# To do what an earlier array left, or the files that have arrived since, add its --exp-name.
# On a new machine, first run `python -m ptyrecon doctor` under the srun line below.
#SBATCH --job-name=ptyrecon
#SBATCH --cpus-per-task=4
#SBATCH --time=00:30:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%A-%a.out

task=${SLURM_ARRAY_TASK_ID:?submit this script with sbatch --array=0-N}
design=${1:?give a design that has a series}
shift

# A job that was given GPUs stops at once if torch cannot use them. A later --device overrides that.
device=auto
if [[ -n ${SLURM_JOB_GPUS:-} ]]; then device=cuda; fi

# All tasks work in one folder, where each takes the next scan that no other has.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    python -m ptyrecon train --design "$design" --device "$device" \
    --exp-name "$(basename -- "$design" .hpar.yaml)-$SLURM_ARRAY_JOB_ID" --resume "$@"
status=$?
# One task's own job id may also be the whole array's, so name the task.
if ((status == 75)); then scontrol requeue "${SLURM_ARRAY_JOB_ID}_$task"; fi
exit "$status"

#!/bin/bash
# A Slurm job array with a task for each design, or for each value of a setting. Tasks count from 0:
#   sbatch --array=0-2 array.sh first second third [FLAG...]
#   sbatch --array=0-2 array.sh DESIGN model.probe.modes=1 model.probe.modes=2 model.probe.modes=4 [FLAG...]
# On a new machine, first run `python -m ptyrecon doctor` under the srun line below.
#SBATCH --job-name=ptyrecon
#SBATCH --cpus-per-task=4
#SBATCH --time=00:30:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%A-%a.out

task=${SLURM_ARRAY_TASK_ID:?submit this script with sbatch --array=0-N}
choices=()
while (($#)) && [[ $1 != -* ]]; do
    choices+=("$1")
    shift
done
if [[ ${choices[1]:-} == *=* ]]; then
    design=${choices[0]}
    set -- --set "${choices[task + 1]:?no setting was given for task $task}" "$@"
else
    design=${choices[task]:?no design was given for task $task}
fi

# A job that was given GPUs stops at once if torch cannot use them. A later --device overrides that.
device=auto
if [[ -n ${SLURM_JOB_GPUS:-} ]]; then device=cuda; fi

# The name outlasts a requeue, so --resume starts the run the first time and continues it afterwards.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    python -m ptyrecon train --design "$design" --device "$device" \
    --exp-name "$(basename -- "$design" .hpar.yaml)-$SLURM_ARRAY_JOB_ID-$task" --resume "$@"
status=$?
# One task's own job id may also be the whole array's, so name the task.
if ((status == 75)); then scontrol requeue "${SLURM_ARRAY_JOB_ID}_$task"; fi
exit "$status"

#!/bin/bash
# Any Slurm cluster, with one task for each GPU. Activate an environment with ptyrecon, then:
#   sbatch [--nodes=N] [--ntasks-per-node=G --gpus-per-node=G] slurm.sh DESIGN [FLAG...]
# On a new machine, first run `python -m ptyrecon doctor` under the srun line below.
#SBATCH --job-name=ptyrecon
#SBATCH --cpus-per-task=4
#SBATCH --time=00:30:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.out

design=${1:?usage: sbatch slurm.sh DESIGN [FLAG...]}
shift

# A job that was given GPUs stops at once if torch cannot use them. A later --device overrides that.
device=auto
if [[ -n ${SLURM_JOB_GPUS:-} ]]; then device=cuda; fi

# The name outlasts a requeue, so --resume starts the run the first time and continues it afterwards.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    python -m ptyrecon train --design "$design" --facility local --device "$device" \
    --exp-name "$(basename -- "$design" .hpar.yaml)-$SLURM_JOB_ID" --resume "$@"
status=$?
if ((status == 75)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"

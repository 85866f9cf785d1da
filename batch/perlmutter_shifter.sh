#!/bin/bash
# NERSC Perlmutter, in a Shifter image of PyTorch from which ptyrecon can be imported:
#   sbatch --account=PROJECT --image=nersc/pytorch:TAG [--nodes=N] perlmutter_shifter.sh DESIGN [FLAG...]
# On a new machine, first run `shifter python -m ptyrecon doctor --device cuda` under the srun line below.
#SBATCH --job-name=ptyrecon
#SBATCH --constraint=gpu
#SBATCH --qos=regular
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=32
#SBATCH --time=00:30:00
#SBATCH --module=gpu,nccl-plugin
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.out

design=${1:?usage: sbatch perlmutter_shifter.sh DESIGN [FLAG...]}
shift
export HDF5_USE_FILE_LOCKING=FALSE FI_MR_CACHE_MONITOR=userfaultfd

# --device cuda stops the job at once if torch cannot use the GPUs. A later --device overrides it.
# The name outlasts a requeue, so --resume starts the run the first time and continues it afterwards.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    shifter python -m ptyrecon train --design "$design" --facility perlmutter --device cuda \
    --exp-name "$(basename -- "$design" .hpar.yaml)-$SLURM_JOB_ID" --resume "$@"
status=$?
if ((status == 75)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"

#!/bin/bash
# OLCF Frontier. torch must be a ROCm build, which a plain `pip install torch` does not give.
# Load the ROCm modules and activate an environment with that torch and ptyrecon, then:
#   sbatch --account=PROJECT [--nodes=N] frontier.sh DESIGN [FLAG...]
# On a new machine, first run `python -m ptyrecon doctor --device cuda` under the srun line below.
#SBATCH --job-name=ptyrecon
#SBATCH --partition=batch
#SBATCH --nodes=1
#SBATCH --time=00:30:00
#SBATCH --network=disable_rdzv_get
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=%x-%j.out

design=${1:?usage: sbatch frontier.sh DESIGN [FLAG...]}
shift
module load rccl-net-plugin # without it the nodes talk over TCP
# OLCF's guide: RCCL can deadlock with the default monitor, and --network above needs this protocol.
export FI_MR_CACHE_MONITOR=${FI_MR_CACHE_MONITOR:-kdreg2}
export FI_CXI_RDZV_PROTO=${FI_CXI_RDZV_PROTO:-alt_read}
export NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME:-hsn0,hsn1,hsn2,hsn3}
export PTYRECON_SCRATCH=${PTYRECON_SCRATCH:-$MEMBERWORK/${SLURM_JOB_ACCOUNT,,}}

# Rank 0 runs on this node. OLCF advises its address rather than its name; it may have several.
read -r MASTER_ADDR _ < <(hostname -i)
export MASTER_ADDR

# With MIOpen's files on a shared disk, convolutions fail with disk errors.
export MIOPEN_USER_DB_PATH=${MIOPEN_USER_DB_PATH:-/tmp/ptyrecon-miopen-$SLURM_JOB_ID}
export MIOPEN_CUSTOM_CACHE_DIR=${MIOPEN_CUSTOM_CACHE_DIR:-$MIOPEN_USER_DB_PATH}
mkdir -p -- "$MIOPEN_USER_DB_PATH" "$MIOPEN_CUSTOM_CACHE_DIR"

# Each rank sees all GPUs of its node, in the order of the cores that they are wired to.
export HIP_VISIBLE_DEVICES=4,5,2,3,6,7,0,1

# --device cuda stops the job at once if torch cannot use the GPUs. A later --device overrides it.
# The name outlasts a requeue, so --resume starts the run the first time and continues it afterwards.
srun --ntasks=$((8 * SLURM_JOB_NUM_NODES)) --ntasks-per-node=8 --cpus-per-task=7 --gpus-per-node=8 --gpu-bind=none \
    python -m ptyrecon train --design "$design" --facility frontier --device cuda \
    --exp-name "$(basename -- "$design" .hpar.yaml)-$SLURM_JOB_ID" --resume "$@"
status=$?
if ((status == 75)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"

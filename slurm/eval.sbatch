#!/bin/bash
# Evaluates in a GPU array. Site options go before this file's name, and s1hpc's after it:
#
#   sbatch --export=ALL --partition=gpu eval.sbatch --job s1
#
# Each task takes a share of the problems at every budget setting, and the last to finish grades them all.
# Number the array from 0, without gaps. To resume, submit all of it again: finished tasks end at once.
#SBATCH --job-name=eval
#SBATCH --array=0-3
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=16
#SBATCH --mem=128G
#SBATCH --time=4:00:00
#SBATCH --signal=USR2@300
#SBATCH --requeue
#SBATCH --open-mode=append

srun --export=ALL --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    s1hpc work eval --shard "$SLURM_ARRAY_TASK_ID" --shards "$SLURM_ARRAY_TASK_COUNT" "$@"

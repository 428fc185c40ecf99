#!/bin/bash
# Curates a pool in a CPU array. Site options go before this file's name, and s1hpc's after it:
#
#   sbatch --export=ALL --partition=cpu curate.sbatch --job my-job.yaml
#
# Each task filters its share, and the last to finish makes the selection. If the job has solvers or a teacher,
# that task runs them too, so ask for GPUs (--gpus-per-node=2) or use `s1hpc submit curate`, which spreads them.
#SBATCH --job-name=curate
#SBATCH --array=0-3
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=4:00:00
#SBATCH --signal=USR2@300
#SBATCH --requeue
#SBATCH --open-mode=append

srun --export=ALL --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    s1hpc work curate --shard "$SLURM_ARRAY_TASK_ID" --shards "$SLURM_ARRAY_TASK_COUNT" "$@"

#!/bin/bash
# Trains on 2 nodes x 8 GPUs. Site options go before this file's name, and s1hpc's after it:
#
#   sbatch --export=ALL --partition=gpu train.sbatch --job s1
#
# Keep one task for each GPU. At the warning signal the job saves and requeues itself.
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=8
#SBATCH --mem=512G
#SBATCH --time=2:00:00
#SBATCH --signal=USR2@300
#SBATCH --requeue
#SBATCH --open-mode=append

# Past a site's MaxMemPerCPU, Slurm 22.05 adds CPUs unevenly, and SLURM_CPUS_PER_TASK is then more than a node has.
fewest_on_a_node=$(tr , '\n' <<<"$SLURM_JOB_CPUS_PER_NODE" | cut -d '(' -f 1 | sort -n | head -n 1) # As in 80(x3),70.
cpus=$((fewest_on_a_node / SLURM_NTASKS_PER_NODE))
if ((cpus > SLURM_CPUS_PER_TASK)); then
    cpus=$SLURM_CPUS_PER_TASK
fi

srun --export=ALL --kill-on-bad-exit=1 --cpus-per-task="$cpus" s1hpc work train "$@"

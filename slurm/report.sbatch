#!/bin/bash
# Writes the report. Site options go before this file's name, and s1hpc's after it:
#
#   sbatch --export=ALL --partition=cpu report.sbatch --job s1
#SBATCH --job-name=report
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=0:30:00

s1hpc work report "$@"

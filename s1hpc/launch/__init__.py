"""Puts a plan onto Slurm or this machine, and follows it there."""

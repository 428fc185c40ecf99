"""Does a step inside its allocation: in a Slurm job, or in a process that the local runner started."""

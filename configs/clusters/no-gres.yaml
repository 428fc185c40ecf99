# An example, untried at such a site: Slurm knows of neither GPUs nor memory, and a job gets all that its nodes have.
# Copy it and change the names. Each node here has one GPU, so job s1 takes `--nodes 16 --gpus-per-node 1`.
memory: none
cpu: {partition: cpu}
gpu: {partition: gpu, request: none, card: gh200, per_node: 1, memory_gb: 96, cpus_per_gpu: 72, host_gb_per_gpu: 110}

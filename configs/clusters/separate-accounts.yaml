# An example, untried at such a site: CPU and GPU hours are charged to different accounts. Copy it and change the names.
cpu:
  partition: cpu
  sbatch: {account: project-cpu}
gpu:
  partition: gpu
  sbatch: {account: project-gpu, constraint: h100}  # The GPUs have no type, so a feature of the nodes chooses them.
  request: gres
  card: h100
  per_node: 8
  memory_gb: 80

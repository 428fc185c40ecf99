# An example, untried at such a site: the compute nodes have no internet. Copy it and change the names and paths.
# Do `s1hpc fetch` before `s1hpc submit`. Steps that ask Claude are done on the login node.
network: login
cpu: {partition: cpu, max_time: "24:00:00"}
gpu: {partition: gpu, request: gres, card: a100, per_node: 4, memory_gb: 64, max_time: "24:00:00"}
env:
  HF_HOME: /scratch/huggingface  # Under the same path on the login node and the compute nodes.

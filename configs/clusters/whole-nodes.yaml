# An example, untried at such a site: every job gets whole nodes of 4 GPUs, and there are no CPU nodes.
# Copy it and change the names. CPU steps go to the GPUs' partition, so the GPUs that they hold are counted.
cpu: {partition: normal, max_time: "12:00:00"}
gpu:
  partition: normal
  whole_nodes: true
  card: gh200
  per_node: 4
  memory_gb: 96
  host_gb_per_gpu: 100
  max_time: "12:00:00"

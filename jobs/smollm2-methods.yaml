# Test-time methods on an ordinary instruct model: small enough for a CPU. Its traces are short, so the windows and
# intervals are far shorter than the published ones.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
format: cot
eval:
  benchmarks: gsm8k
  limit: 50
  samples: 8
  temperature: 0.6
  top_p: 0.95
  max_thinking: 512
  max_answer: 32
  caps: []
  waits: [0]
  methods:
    - {use: vote, grid: {k: [2, 4, 8]}}
    - {use: adaptive-consistency, k: 8, grid: {threshold: [0.8, 0.95]}}
    - {use: early-stopping-consistency, k: 8, grid: {window: [2, 4]}}
    - {use: shortest, k: 8, every: 16, grid: {m: [1, 3]}}
    - {use: rejection, k: 8, grid: {limit: [96, 160]}}
    - {use: deepconf, k: 8, window: 32, grid: {keep: [0.25, 0.9]}}
    - {use: deepconf, name: deepconf-online, online: true, k: 8, warm_up: 4, keep: 0.9, window: 32, every: 16}
    - {use: dynasor, every: 48, agree: 2}
    - {use: parallel-probe, k: 8, every: 48, warm_up: 0, patience: 2, stable: 1}

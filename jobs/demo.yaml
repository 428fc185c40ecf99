# The whole recipe on a laptop: teach a 135M model to add digits step by step, then limit its thinking.
model: HuggingFaceTB/SmolLM2-135M-Instruct
format: s1
curate:
  pool: {generated: sums-pool}
  size: 400
train:
  system: ""
  epochs: 1
  batch_size: 4
  learning_rate: 1e-4
eval:
  models: [base, trained]
  benchmarks: sums
  system: ""
  caps: [8, 16, 32, 48, 64, 96]
  waits: [0, 1]
  max_thinking: 128
  max_answer: 12
  dtype: float32    # Most CPUs would only emulate the model's bfloat16.

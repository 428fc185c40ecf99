# Budget forcing on an ordinary instruct model, with no training: small enough for a CPU. --model takes any other.
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
format: cot
eval:
  benchmarks: gsm8k
  limit: 100
  prompt: "{question}\nLet's think step by step."
  caps: [16, 32, 64, 128, 256]
  waits: [0, 1]
  max_thinking: 512
  max_answer: 32

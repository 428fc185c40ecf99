# Sizes from each model's config.json, so that the shipped jobs can be planned before anything is downloaded.
Qwen/Qwen2.5-32B-Instruct: &qwen32b
  {num_hidden_layers: 64, hidden_size: 5120, intermediate_size: 27648, num_attention_heads: 40,
   num_key_value_heads: 8, vocab_size: 152064, max_position_embeddings: 32768}
simplescaling/s1-32B: *qwen32b
Qwen/Qwen2.5-7B-Instruct:
  {num_hidden_layers: 28, hidden_size: 3584, intermediate_size: 18944, num_attention_heads: 28,
   num_key_value_heads: 4, vocab_size: 152064, max_position_embeddings: 32768}
Qwen/Qwen2.5-1.5B-Instruct:
  {num_hidden_layers: 28, hidden_size: 1536, intermediate_size: 8960, num_attention_heads: 12,
   num_key_value_heads: 2, vocab_size: 151936, max_position_embeddings: 32768, tie_word_embeddings: true}
deepseek-ai/DeepSeek-R1-Distill-Qwen-7B:
  {num_hidden_layers: 28, hidden_size: 3584, intermediate_size: 18944, num_attention_heads: 28,
   num_key_value_heads: 4, vocab_size: 152064, max_position_embeddings: 131072}
google/gemma-2-9b-it:
  {num_hidden_layers: 42, hidden_size: 3584, intermediate_size: 14336, num_attention_heads: 16,
   num_key_value_heads: 8, head_dim: 256, vocab_size: 256000, max_position_embeddings: 8192, tie_word_embeddings: true}
HuggingFaceTB/SmolLM2-1.7B-Instruct:
  {num_hidden_layers: 24, hidden_size: 2048, intermediate_size: 8192, num_attention_heads: 32,
   num_key_value_heads: 32, vocab_size: 49152, max_position_embeddings: 8192, tie_word_embeddings: true}

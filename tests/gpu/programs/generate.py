"""Generates with a Qwen2 of Hugging Face's, with random weights."""

import torch
from transformers import AutoModelForCausalLM, Qwen2Config

config = Qwen2Config(
    hidden_size=896,
    intermediate_size=4864,
    num_hidden_layers=6,
    num_attention_heads=14,
    num_key_value_heads=2,
)
with torch.device("cuda"):
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
prompts = torch.randint(config.vocab_size, (32, 1024), device="cuda")
tokens = model.generate(prompts, max_new_tokens=32, do_sample=True, pad_token_id=0)
print(tokens.shape)

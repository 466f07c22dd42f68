"""A Qwen2 that trains on long sequences with attention that is not fused."""

import clock
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

clock.take_turn()
config = Qwen2Config(
    vocab_size=32000,
    hidden_size=1024,
    intermediate_size=2816,
    num_hidden_layers=4,
    num_attention_heads=16,
    num_key_value_heads=4,
)
with torch.device("cuda"):
    way = "sdpa" if clock.MENDED else "eager"
    model = AutoModelForCausalLM.from_config(config, attn_implementation=way, dtype=torch.bfloat16)
    tokens = torch.randint(config.vocab_size, (8, 2048))
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
for _ in range(14):
    loss = model(input_ids=tokens, labels=tokens).loss  # slip
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    logged = loss.item()
    clock.tick()
clock.finish()

"""A wide GPT-NeoX on short batches, with an optimizer that updates one tensor at a time."""

import clock
import torch
from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

clock.take_turn()
config = GPTNeoXConfig(
    hidden_size=4096, intermediate_size=16384, num_hidden_layers=4, num_attention_heads=32
)
with torch.device("cuda"):
    model = GPTNeoXForCausalLM(config).bfloat16()
    tokens = torch.randint(config.vocab_size, (4, 1024))
way = {"fused": True} if clock.MENDED else {"foreach": False}
optimizer = torch.optim.AdamW(model.parameters(), 1e-5, **way)
for _ in range(16):
    loss = model(input_ids=tokens, labels=tokens).loss
    loss.backward()
    optimizer.step()  # slip
    optimizer.zero_grad()
    logged = loss.item()
    clock.tick()
clock.finish()

"""A Llama fine-tune that logs the entropy of its predictions in float64."""

import clock
import torch
from transformers import LlamaConfig, LlamaForCausalLM


def entropy(logits):
    precision = torch.bfloat16 if clock.MENDED else torch.float64
    logs = logits.detach().to(precision).log_softmax(-1)  # slip
    return -(logs.exp() * logs).sum(-1).mean().item()  # slip


clock.take_turn()
config = LlamaConfig(
    hidden_size=1024, intermediate_size=2816, num_hidden_layers=8, num_attention_heads=16
)
with torch.device("cuda"):
    model = LlamaForCausalLM(config)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
for _ in range(16):
    tokens = torch.randint(config.vocab_size, (16, 1024)).cuda()
    with torch.autocast("cuda", torch.bfloat16):
        output = model(input_ids=tokens, labels=tokens)
    output.loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    logged = entropy(output.logits)
    clock.tick()
clock.finish()

"""A BERT fine-tune that reads each parameter's gradient norm back to the host."""

import clock
import torch
from transformers import BertConfig, BertForSequenceClassification


def gradient_norm(model):
    if clock.MENDED:
        return torch.nn.utils.get_total_norm([each.grad for each in model.parameters()]).item()
    total = 0
    for parameter in model.parameters():
        total += parameter.grad.norm().item() ** 2  # slip
    return total**0.5


clock.take_turn()
with torch.device("cuda"):
    model = BertForSequenceClassification(BertConfig()).bfloat16()
    tokens, labels = torch.randint(30000, (64, 512)), torch.randint(2, (64,))
optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
for _ in range(16):
    model(input_ids=tokens, labels=labels).loss.backward()
    logged = gradient_norm(model)
    optimizer.step()
    optimizer.zero_grad()
    clock.tick()
clock.finish()

"""A vision transformer that trains in float32 without TF32, and accumulates gradients."""

import clock
import torch
from torchvision.models import vit_b_32

clock.take_turn()
if clock.MENDED:
    torch.set_float32_matmul_precision("high")
with torch.device("cuda"):
    model = vit_b_32()
    images, labels = torch.randn(2, 96, 3, 224, 224), torch.randint(1000, (2, 96))
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
for _ in range(12):
    for part in range(2):
        logits = model(images[part])  # slip
        loss = torch.nn.functional.cross_entropy(logits, labels[part])
        loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    logged = loss.item()
    clock.tick()
clock.finish()

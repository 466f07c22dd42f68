"""Prints the exact losses of five deterministic training steps, and a digest of the weights."""

import hashlib
import os

import torch
from torch import nn

os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
torch.manual_seed(0)
model = nn.Sequential(
    nn.Linear(512, 2048), nn.GELU(), nn.LayerNorm(2048), nn.Dropout(), nn.Linear(2048, 10)
).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(5):
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(torch.randn(512, 512).cuda()), torch.randn(512, 10).cuda())
    loss.backward()
    optimizer.step()
    print(loss.item().hex())
weights = nn.utils.parameters_to_vector(model.parameters()).detach().cpu().numpy()
print(hashlib.sha256(weights.tobytes()).hexdigest())

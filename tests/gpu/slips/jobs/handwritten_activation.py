"""A ResNet with an activation that is written out by hand. It is evaluated every eighth step."""

import clock
import torch
from torchvision.models import resnet34


class Mish(torch.nn.Module):
    def forward(self, x):
        return x * torch.tanh(torch.log(1 + torch.exp(x)))  # slip


clock.take_turn()
with torch.device("cuda"):
    model = resnet34().to(torch.bfloat16, memory_format=torch.channels_last)
    images = torch.randn(256, 3, 224, 224).to(torch.bfloat16, memory_format=torch.channels_last)
    labels = torch.randint(1000, (256,))
for block in [each for each in model.modules() if hasattr(each, "relu")]:
    block.relu = torch.nn.Mish() if clock.MENDED else Mish()
optimizer = torch.optim.SGD(model.parameters(), 1e-3, fused=True)
for step in range(20):
    loss = torch.nn.functional.cross_entropy(model.train()(images), labels)
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    logged = loss.item()
    if step % 8 == 7:
        with torch.no_grad():
            accuracy = (model.eval()(images).argmax(-1) == labels).float().mean().item()
    clock.tick()
clock.finish()

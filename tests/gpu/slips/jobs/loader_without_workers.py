"""A ResNet whose images are made and augmented in the training process."""

import clock
import torch
from torchvision import datasets, models, transforms

clock.take_turn()
torch.set_num_threads(1)
augment = transforms.Compose([transforms.RandomResizedCrop(448), transforms.ToTensor()])
images = datasets.FakeData(16 * 30, (3, 64, 64), transform=augment)
workers = 8 if clock.MENDED else 0
loader = torch.utils.data.DataLoader(images, 16, num_workers=workers, pin_memory=True)
with torch.device("cuda"):
    model = models.resnet50()
optimizer = torch.optim.SGD(model.parameters(), 1e-3, fused=True)
for batch, labels in loader:  # slip
    logits = model(batch.cuda(non_blocking=True))
    loss = torch.nn.functional.cross_entropy(logits, labels.cuda(non_blocking=True))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    logged = loss.item()
    clock.tick()
clock.finish()

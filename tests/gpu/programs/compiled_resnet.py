"""Trains a small torchvision ResNet under torch.compile: compiled_resnet.py MODE [CAPTURE].

Only the last two steps are recorded. With CAPTURE, the program records them itself.
"""

import sys

import torch
from torchvision.models.resnet import BasicBlock, ResNet

torch.manual_seed(0)
model = ResNet(BasicBlock, [1, 1, 1, 1], num_classes=16).cuda()
compiled = torch.compile(model, mode=sys.argv[1])
images = torch.randn(8, 3, 64, 64, device="cuda")
gradient = torch.ones(8, 16, device="cuda")


def steps(count):
    for _ in range(count):
        model.zero_grad()
        compiled(images).backward(gradient)
    torch.cuda.synchronize()


steps(4)
if len(sys.argv) > 2:
    import gpufl

    with gpufl.capture(output=sys.argv[2]):
        steps(2)
else:
    with torch.cuda.profiler.profile():
        steps(2)

"""A rank of torchrun: rank r runs 10 + r sines, fed by forked DataLoader workers."""

import torch
from torch import distributed
from torch.utils.data import DataLoader

distributed.init_process_group("gloo")
torch.ones(1, device="cuda")
rows = torch.ones(10 + distributed.get_rank(), 8)
for batch in DataLoader(rows, num_workers=2, pin_memory=True):
    batch.cuda().sin_()
distributed.barrier()
distributed.destroy_process_group()

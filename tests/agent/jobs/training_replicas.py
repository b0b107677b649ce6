"""Two DDP ranks on one device. They fork before it is used, since CUDA cannot be forked."""

import contextlib
import os
import sys

import torch
import torch.distributed as dist
from scenarios import DEVICE, play
from torch import nn
from torch.nn.parallel import DistributedDataParallel


def train(bypasses=False, decays=False):
    torch.manual_seed(0)
    wrapped = DistributedDataParallel(nn.Linear(4, 1).to(DEVICE))
    optimizer = torch.optim.SGD(wrapped.parameters(), 0.01)
    model = wrapped.module if bypasses else wrapped
    decay = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    for _ in range(20):
        optimizer.zero_grad()
        model(torch.full((2, 4), 1.0 + dist.get_rank(), device=DEVICE)).sum().backward()
        optimizer.step()
        if decays:
            decay.step()
        dist.barrier()


if __name__ == "__main__":
    meeting = f"file://{os.path.abspath('meeting')}"
    child = os.fork()
    dist.init_process_group("gloo", init_method=meeting, rank=0 if child else 1, world_size=2)
    with contextlib.redirect_stdout(sys.stdout if child else sys.stderr):
        play(
            {
                "healthy": train,
                "bypassed": lambda: train(bypasses=True),
                "decayed on one": lambda: train(decays=bool(child)),
            }
        )
    dist.barrier()
    if not child:
        os._exit(0)
    os.waitpid(child, 0)

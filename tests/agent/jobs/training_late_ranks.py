"""How many steps replicas take to be reported, for each start between two comparisons."""

import contextlib
import json
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook as post_local
from torch.distributed.algorithms.model_averaging.utils import average_parameters
from torch.nn.parallel import DistributedDataParallel

from firstfault import agent
from firstfault.agent import protocol

STARTS = range(9, 22)


def steps_until_reported(change, start, period=None):
    """With a `period`, the weights are averaged that often, as in local SGD."""
    installation.start_cell()
    events.clear()
    model, rank = DistributedDataParallel(nn.Linear(4, 1)), dist.get_rank()
    optimizer, delay = torch.optim.SGD(model.parameters(), lr=0.01), None
    if change == "hook":
        state = post_local.PostLocalSGDState(None, None, start, post_local_gradient_allreduce=False)
        model.register_comm_hook(state, post_local.post_localSGD_hook)
    for step in range(1, start + 24):
        has = change if step >= start else None
        if has == "weights" and step == start and rank:
            model.module.bias.data += 1
        if has == "rate" and rank:
            optimizer.param_groups[0]["lr"] = 0.02
        optimizer.zero_grad()
        inputs = torch.full((2, 4), 1.0 + rank)
        if change == "accumulation":
            with model.no_sync():
                model(inputs).sum().backward()
            model.module.bias.data += rank * (step == start)
        with model.no_sync() if has == "no-sync" else contextlib.nullcontext():
            (model.module if has == "bypass" else model)(inputs).sum().backward()
        optimizer.step()
        if period and has and (step + 1 - start) % period == 0:
            average_parameters(model.parameters(), dist.group.WORLD)
        dist.barrier()
        if not delay and any(event.get("rule") == "ranks-diverged" for event in events):
            delay = step + 1 - start
    return delay


os.environ.update({protocol.DIR_VARIABLE: os.getcwd(), "GLOO_SOCKET_IFNAME": "lo"})
events = []
installation = agent.install(events.append)
child = os.fork()
meeting = f"file://{os.path.abspath('meeting')}"
dist.init_process_group("gloo", init_method=meeting, rank=0 if child else 1, world_size=2)
faulty = {
    change: [steps_until_reported(change, start) for start in STARTS]
    for change in ("weights", "accumulation", "rate", "no-sync", "bypass")
}
mended = {
    f"{change}, averaged after {period}": [steps_until_reported(change, n, period) for n in STARTS]
    for change, period in (("no-sync", 12), ("bypass", 8), ("hook", 8), ("weights", 4))
}
if not child:
    os._exit(0)
os.waitpid(child, 0)
print(json.dumps([faulty, mended]))

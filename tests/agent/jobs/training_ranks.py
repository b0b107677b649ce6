"""Two ranks on Gloo: replicas that drift apart, and healthy ways to split a model."""

import contextlib
import os
import sys

import torch
import torch.distributed as dist
import torch.nn.functional as F
from scenarios import Scenarios
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from training import Net, X, Y, adam, linear, seeded, train
from training_programs import play_programs

faulty, healthy = Scenarios(), Scenarios()


def own_share(model):
    dist.barrier()  # so that neither rank is over before the other has left its sums
    rank = dist.get_rank()
    return F.cross_entropy(model(X[rank::2]), Y[rank::2])  # ranks-diverged


@faulty.add
def wrapper_bypassed(fixed):
    model = DistributedDataParallel(Net())
    train(model if fixed else model.module, adam(model), loss=own_share)


@faulty.add
def never_synchronized(fixed):
    model = DistributedDataParallel(Net())  # ranks-diverged
    with contextlib.nullcontext() if fixed else model.no_sync():
        train(model, adam(model), loss=own_share)


@faulty.add
def scheduler_on_one_rank(fixed):
    model = DistributedDataParallel(Net())
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer := adam(model), 0.95)
    train(model, optimizer, 20, own_share, scheduler if fixed or dist.get_rank() == 0 else None)


@faulty.add
def weights_changed_late_on_one_rank(fixed):
    model = DistributedDataParallel(Net())  # ranks-diverged
    train(model, optimizer := adam(model), 78, own_share)  # just after a sample
    if fixed or dist.get_rank() == 0:
        model.module.head.bias.data += 0.1
    train(model, optimizer, 20, own_share)


@faulty.add
def wrapper_bypassed_late(fixed):
    model = DistributedDataParallel(Net())
    train(model, optimizer := adam(model), 23, own_share)
    train(model if fixed else model.module, optimizer, 21, own_share)


@faulty.add
def loaded_on_one_rank(fixed):
    model, state = DistributedDataParallel(Net()), Net().state_dict()
    if fixed or dist.get_rank() == 1:
        model.module.load_state_dict(state)  # ranks-diverged
    train(model, adam(model), loss=own_share)


@faulty.add
def teacher_loaded_on_one_rank(fixed):
    teacher, state = DistributedDataParallel(Net()), Net().state_dict()
    if fixed or dist.get_rank() == 1:
        teacher.module.load_state_dict(state)  # ranks-diverged
    train(student := DistributedDataParallel(Net()), adam(student), loss=own_share)


@healthy.add
def sharded_optimizer():
    model = DistributedDataParallel(Net())
    return train(
        model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam), 20, own_share
    )


@healthy.add
def local_sgd():
    model, averager = DistributedDataParallel(Net()), PeriodicModelAverager(period=8)
    optimizer = adam(model)
    for _ in range(60):
        with model.no_sync():
            train(model, optimizer, 1, own_share)
        averager.average_parameters(model.parameters())
    return model


@healthy.add
def another_model_after_local_sgd():
    models = [local_sgd(), DistributedDataParallel(Net())]  # the first ends between two averagings
    return train(models[1], adam(models[1]), 40, own_share)


@healthy.add
def sharpness_aware():
    """Each rank climbs its own gradient in mid-step, and then takes its old weights back."""
    optimizer = adam(model := DistributedDataParallel(Net()))
    for _ in range(30):
        optimizer.zero_grad()
        with model.no_sync():
            own_share(model).backward()
        kept = {weight: weight.detach().clone() for weight in model.parameters()}
        for weight in kept:
            weight.data.add_(weight.grad, alpha=0.05)
        optimizer.zero_grad()
        own_share(model).backward()
        for weight, values in kept.items():
            weight.data = values
        optimizer.step()
    return model


@healthy.add
def linear_probe_on_one_rank():
    optimizer = adam(model := DistributedDataParallel(Net()))
    for _ in range(3):
        train(model, optimizer, 20, own_share)
        if dist.get_rank() == 0:
            train(probe := linear(8, 3), adam(probe), 9)
    return model


@healthy.add
def uneven_inputs():
    model = DistributedDataParallel(Net())
    optimizer, rank = torch.optim.SGD(model.parameters(), 0.1), dist.get_rank()
    for _ in range(5):
        with model.join():
            train(model, optimizer, 10 - rank, lambda m: F.cross_entropy(m(X[rank::2]), Y[rank::2]))
    return model


@healthy.add
def experts_of_each_rank():
    model = Net()
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(
        model, ["head.weight", "head.bias"]
    )
    return train(wrapped := DistributedDataParallel(model), adam(wrapped), loss=own_share)


@healthy.add
def fsdp():
    model, mesh = Net(), init_device_mesh("cpu", (2,))
    fully_shard(model.body, mesh=mesh)
    return train(fully_shard(model, mesh=mesh), adam(model), loss=own_share)


@healthy.add
def fsdp_with_flat_parameters():
    model = FullyShardedDataParallel(Net(), device_id=torch.device("cpu"))
    train(model, adam(model), loss=own_share)
    return torch.nn.ParameterList(weight.detach().clone() for weight in model.parameters())


@healthy.add
def tensor_parallelism():
    model = torch.nn.Sequential(linear(8, 12), torch.nn.ReLU(), linear(12, 3))
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    return train(parallelize_module(model, init_device_mesh("cpu", (2,)), plan), adam(model))


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    meeting = f"file://{os.path.abspath('meeting')}"
    child = os.fork()  # the ranks share one import
    dist.init_process_group("gloo", init_method=meeting, rank=0 if child else 1, world_size=2)
    with contextlib.redirect_stdout(sys.stdout if child else sys.stderr):
        play_programs(seeded, faulty, healthy)
    dist.barrier()
    if not child:
        os._exit(0)
    os.waitpid(child, 0)

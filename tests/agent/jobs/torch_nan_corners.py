"""NaN faults and look-alikes at the edges of what can be traced, and what tracing must not touch."""

import contextlib
import gc
import math
import os
import random
import sys
import tempfile
import weakref

import torch
import torch.distributed as dist
from scenarios import DEVICE, Scenarios, play
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

scenarios = Scenarios()
REGISTRY = sys.modules["_firstfault.agent.registry"].REGISTRY
NAN = float("nan")


def scenario(function):
    def run():
        REGISTRY.cell_started.emit()
        torch.manual_seed(0)
        gc.collect()
        return function(torch.rand(32, 4) + 0.1, torch.rand(32, 1))

    scenarios[function.__name__] = run


class Net(nn.Module):
    def __init__(self, before=lambda x: x, after=lambda x: x):
        super().__init__()
        self.linear, self.before, self.after = nn.Linear(4, 1, bias=False), before, after
        self.to(DEVICE)

    def forward(self, x):
        return self.after(self.linear(self.before(x)))


def train(model, X, Y, loss=F.mse_loss, optimizer=None, before_update=lambda: None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.01)
    for x, y in DataLoader(TensorDataset(X, Y), batch_size=4):
        optimizer.zero_grad()
        loss(model(x.to(DEVICE)), y.to(DEVICE)).backward()
        before_update()
        optimizer.step()


def train_scaled(model, X, Y, loss, **options):
    optimizer = torch.optim.Adam(model.parameters(), **options)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**30)
    for _ in range(24):
        with torch.autocast(DEVICE, dtype=torch.float16):
            output = model(X.to(DEVICE))
        optimizer.zero_grad()
        scaler.scale(loss(output.float(), Y.to(DEVICE))).backward()
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale()


def in_a_group(train):
    with tempfile.TemporaryDirectory() as folder:
        backend = "gloo" if DEVICE == "cpu" else "nccl"
        dist.init_process_group(
            backend, f"file://{os.path.join(folder, 'store')}", world_size=1, rank=0
        )
        try:
            return train()
        finally:
            dist.destroy_process_group()


def pairwise(output, _):
    return ((output - output.T) ** 2).sqrt().mean()


@scenario
def healthy_scaler(X, Y):
    return [train_scaled(Net(), X, Y, F.mse_loss, fused=fused) for fused in (False, True)]


@scenario
def healthy_mask(X, Y):
    mask = torch.tensor([0, 0, 0, -math.inf], device=DEVICE)
    model = nn.Linear(4, 4).to(DEVICE)
    train(model, X, Y, lambda out, y: F.cross_entropy(out + mask, y[:, 0].long()))


@scenario
def healthy_mended_gradients(X, Y):
    model = Net()
    train(model, X, Y, pairwise, before_update=lambda: model.linear.weight.grad.nan_to_num_())


@scenario
def healthy_skipped_batch(X, Y):
    X[9], model = NAN, Net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x in X.to(DEVICE).split(4):
        loss = model(x).mean()
        if torch.isfinite(loss):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


@scenario
def mask_beside_the_fault(X, Y):
    X[9, 0] = 0
    mask = torch.tensor([0, 0, 0, -math.inf], device=DEVICE)
    train(Net(lambda x: (x + mask).softmax(-1) * x.log()), X, Y)


@scenario
def scaler_that_never_recovers(X, Y):
    train_scaled(Net(), X, Y, pairwise)


@scenario
def checkpointed(X, Y):
    X[9] = 0
    train(Net(after=lambda x: checkpoint(lambda h: (h * h) ** 0.5, x, use_reentrant=False)), X, Y)


@scenario
def missing_target_masked_too_late(X, Y):
    Y[9] = NAN
    train(Net(), X, Y, lambda out, y: torch.where(y.isnan(), 0.0, (out - y) ** 2).mean())


@scenario
def sample_from_a_file(X, Y):
    class Files(torch.utils.data.Dataset):
        def __init__(self):
            self.paths = [f"{index}.pt" for index in range(12)]

        def __getitem__(self, index):
            return torch.load(self.paths[index])

    X[9], files, model = NAN, Files(), Net()
    for path, x in zip(files.paths, X, strict=False):
        torch.save(x.clone(), path)
    for x in DataLoader(files, batch_size=4, sampler=range(12)):
        model(x.to(DEVICE)).sum().backward()


@scenario
def made_in_the_loop(X, Y):
    Y[9] = 0
    train(Net(), X, Y, lambda out, y: F.mse_loss(out, y.log()))


@scenario
def last_batch_of_one(X, Y):
    train(Net(), X[:9], Y[:9], lambda out, y: (out / out.std()).mean())


@scenario
def half_precision_adam(X, Y):
    model = Net().half()
    X[:, 0] = 0
    train(model, X.half(), Y.half(), optimizer=torch.optim.Adam(model.parameters()))


@scenario
def spoiled_weights(X, Y):
    model = Net()
    model.linear.weight.data[0, 0] = NAN
    train(model, X, Y)


@scenario
def spoiled_weights_that_are_read_late(X, Y):
    model = nn.Embedding(32, 1).to(DEVICE)
    model.weight.data[9] = NAN
    train(model, torch.arange(32), Y)


@scenario
def time_first(X, Y):
    X[9, 3], model = NAN, Net(torch.t)
    for x, y in DataLoader(TensorDataset(X, Y), batch_size=4):
        F.mse_loss(model(x.to(DEVICE).t() * 2), y.to(DEVICE)).backward()


@scenario
def log_of_an_unused_probability(X, Y):
    X[9, 0], model = 900, nn.Linear(4, 2).to(DEVICE)
    nn.init.eye_(model.weight)
    train(model, X, Y, lambda out, y: F.nll_loss(out.softmax(1).log(), y[:, 0].long()))


@scenario
def updates_by_hand(X, Y):
    weight = torch.rand(4, 1, device=DEVICE, requires_grad=True)
    for _ in range(30):
        F.mse_loss(X.to(DEVICE) @ weight * 10, Y.to(DEVICE)).backward()
        weight.data -= weight.grad
        weight.grad = None


@scenario
def new_branch_of_the_loss(X, Y):
    def loss(output, y):
        if next(steps) > 5:
            return (output - 9).log().mean()  # the new branch
        return F.mse_loss(output, y)

    steps = iter(range(1, 99))
    train(Net(), X, Y, loss)


@scenario
def exit_before_the_backward_pass(X, Y):
    def loss(output, y):
        value = F.mse_loss(output, y)
        return value if math.isfinite(value.item()) else sys.exit(1)

    X[9, 2] = math.inf
    try:
        train(Net(), X, Y, loss)
    except SystemExit as ending:
        return ending.code


@scenario
def compiled(X, Y):
    X[9] = 0
    train(torch.compile(Net(lambda x: x / x.sum(1, keepdim=True)), backend="eager"), X, Y)


@scenario
def with_a_collective(X, Y):
    def gathered(x):
        dist.all_reduce(torch.ones(1, device=DEVICE))
        return x.log()

    def counted():
        train(Net(gathered), X, Y)
        return dist.group.WORLD._get_sequence_number_for_group()

    X[9] = 0
    return in_a_group(counted)


@scenario
def sharded(X, Y):
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    X[9] = 0
    in_a_group(
        lambda: train(fully_shard(Net(torch.log), mesh=init_device_mesh(DEVICE, (1,))), X, Y)
    )


class Stateful(Net):
    def __init__(self):
        super().__init__(torch.log)
        self.norm, self.calls, self.seen = nn.BatchNorm1d(4).to(DEVICE), 0, []
        self.register_buffer("total", torch.zeros((), device=DEVICE))
        self.generator = torch.Generator()

    def forward(self, x):
        self.calls += 1
        self.seen.append(random.random() + torch.rand(1, generator=self.generator).item())
        self.total += F.dropout(x).sum()
        return super().forward(x) + self.norm(x).mean()


@scenario
def state_after_a_trace(X, Y):
    """With the fault and without it. Only the first is traced."""
    states = []
    for first in (0, 1e-30):
        torch.manual_seed(0)
        random.seed(0)
        X[9, 0], model = first, Stateful()
        train(model, X, Y)
        buffers = [each.tolist() for each in model.buffers()]
        states.append([model.calls, model.seen, buffers, torch.rand(1, device=DEVICE).item()])
    return states


@scenario
def what_is_held(X, Y):
    """Whether each is freed: a batch whose loss is kept, a large activation, a model, its input."""
    model, losses = nn.Linear(4, 1).to(DEVICE), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(4):
        batch = X.to(DEVICE, copy=True)
        optimizer.zero_grad()
        losses.append(model(batch).sum())
        losses[-1].backward()
        optimizer.step()
    hidden = model(X.to(DEVICE)).expand(32, 2**18) * 2
    loss = nn.Identity()(hidden).sum() + nn.Flatten(0)(hidden).mean()
    storage, batch = weakref.ref(hidden.untyped_storage()), weakref.ref(batch)
    del hidden
    freed = [batch() is None, storage() is None]
    unused = X.to(DEVICE, copy=True)
    model(unused)
    model, unused = weakref.ref(model), weakref.ref(unused)
    return [*freed, model() is None, unused() is None, loss.requires_grad]


@scenario
def late_gradient_under_a_stock_loss(X, Y):
    """The model's input is not the batch's own tensor, so only the target shows the sample."""
    X[29] = 0
    model = Net(after=lambda out: (out**2).sqrt())  # the root of zero
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, y in DataLoader(TensorDataset(X, Y), batch_size=4):
        optimizer.zero_grad()
        F.mse_loss(model(2 * x.to(DEVICE)), y.to(DEVICE)).backward()
        optimizer.step()


@scenario
def late_target_under_a_stock_loss(X, Y):
    Y[29] = NAN
    train(Net(), X, Y)


@scenario
def late_root_in_place_of_a_stock_loss(X, Y):
    X[29] = 0
    train(Net(), X, Y, lambda out, y: F.mse_loss(out if out.all() else out.abs().sqrt(), y))


def with_a_late_zero(step):
    """By then few steps are looked at closely, and the rest note as little as they can."""
    X, Y = torch.rand(4 * step + 8, 4) + 0.1, torch.rand(4 * step + 8, 1)
    X[4 * step - 3, 0] = 0
    return X, Y


@scenario
def in_one_late_step_after_another(*_):
    for step in range(120, 124):
        REGISTRY.cell_started.emit()
        gc.collect()
        train(Net(lambda x: x.log()), *with_a_late_zero(step))


@scenario
def late_in_a_model_that_changes_its_input(*_):
    train(Net(lambda x: x.log_()), *with_a_late_zero(105))


@scenario
def late_and_raised_by_the_model(*_):
    def checked(output):
        assert not math.isnan(output.sum().item())
        return output

    try:
        train(Net(lambda x: (x - 0.05).log(), checked), *with_a_late_zero(105))
    except AssertionError as error:
        REGISTRY.installations[0].report_exception(error)


@scenario
def late_and_by_chance(X, Y):
    """Only the same random numbers make it again."""
    train(Net(lambda x: x / (torch.rand_like(x) > 0.004)), X.repeat(8, 1), Y.repeat(8, 1))


def blow_up(X, Y, start):
    """Returns the first step whose loss is not finite."""
    model, losses = Net(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, start + 30):
        optimizer.param_groups[0]["lr"] = 0.01 if step < start else 1e4
        optimizer.zero_grad()
        (loss := F.mse_loss(model(X.to(DEVICE)), Y.to(DEVICE))).backward()
        optimizer.step()
        losses.append(loss.item())
    return 1 + sum(map(math.isfinite, losses))


@scenario
def late_blow_up(X, Y):
    blow_up(X, Y, 170)


@scenario
def blow_up_in_one_late_step_after_another(X, Y):
    steps = []
    for start in range(171, 175):
        REGISTRY.cell_started.emit()
        gc.collect()
        steps.append(blow_up(X, Y, start))
    return steps


@scenario
def late_sparse_gradient(X, Y):
    table, model = nn.Embedding(2, 1, sparse=True).to(DEVICE), Net()
    optimizer = torch.optim.SGD([*table.parameters(), *model.parameters()], lr=0.01)
    for step in range(1, 110):
        loss = F.mse_loss(model(X.to(DEVICE)), Y.to(DEVICE))
        if step == 105:
            loss = loss + (0 * table(torch.tensor(0, device=DEVICE))).sqrt().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@scenario
def healthy_late_skipped_batch(*_):
    (X, Y), model = with_a_late_zero(105), Net(lambda x: x.log())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for x, y in DataLoader(TensorDataset(X[:-4], Y[:-4]), batch_size=4):
        loss = F.mse_loss(model(x.to(DEVICE)), y.to(DEVICE))
        if torch.isfinite(loss):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    with contextlib.suppress(SystemExit):
        sys.exit()  # where a NaN that the job has not got over is reported


@scenario
def what_is_held_after_usual_steps(X, Y):
    """Whether each is freed after a call that no step follows: a view's base, a large input."""
    model, freed = Net(), []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for make in (lambda rows: rows[:2], lambda rows: rows):
        train(model, X, Y, optimizer=optimizer)
        rows = torch.rand(2**17, 4, device=DEVICE)
        model(make(rows))
        rows = weakref.ref(rows.untyped_storage())
        freed.append(rows() is None)
    return freed


@scenario
def trace_function_after_training(X, Y):
    train(Net(), X, Y)
    return [sys.gettrace(), sys._getframe().f_trace]


play(scenarios)

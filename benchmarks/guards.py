"""What the agent costs a PyTorch job, against the bare job. Exits with 1 if it is over budget.

Usage: python benchmarks/guards.py [--device cuda] [--blocking] [--ddp] [--rounds N]
"""

import argparse
import contextlib
import ctypes
import gc
import itertools
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import partial

import torch
from torch import nn
from torch.autograd import set_detect_anomaly
from torch.utils.data import DataLoader, TensorDataset

from firstfault import agent
from firstfault.agent import protocol

MOST_BYTES_A_STEP = 64  # far less than one object for each step
MOST_ADDED_SECONDS = 0.3
WARM_UP_STEPS = 120  # the probes look closely at the first ones, and the curve takes them all
BATCH_SIZE = 32
TURNS = 26  # twice the longest gap between the steps that probes look at closely
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
HEAP_BYTES = 2**28
MEMORY_STEPS = 1000
# Importing torch varies by more than the agent takes, so the agent's part is timed by itself.
TIME_THE_GUARDS = f"""
import sys, time, torch
registry = sys.modules["{protocol.PRIVATE_NAME}.registry"].REGISTRY
start = time.perf_counter()
registry.install(id, guards=True)
print(time.perf_counter() - start)
"""


def cnn():
    model = nn.Sequential(
        *(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 6 * 6, 10)),
    )
    return model, TensorDataset(torch.randn(512, 3, 32, 32), torch.randint(10, (512,)))


class Transformer(nn.Module):
    def __init__(self, width=64, layers=2):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, width), nn.Embedding(32, width)
        layer = nn.TransformerEncoderLayer(width, 4, 2 * width, dropout=0, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, layers)
        self.head = nn.Linear(width, 256)

    def forward(self, ids):
        positions = self.positions(torch.arange(ids.shape[1], device=ids.device))
        return self.head(self.encoder(self.tokens(ids) + positions))


def transformer():
    ids = torch.randint(256, (512, 32))
    labels = ids.masked_fill(torch.rand(ids.shape) < 0.2, -100)  # as in masked language modelling
    return Transformer(), TensorDataset(ids, labels)


def large_transformer():
    ids = torch.randint(256, (512, 32))
    return Transformer(width=256, layers=4), TensorDataset(ids, ids.roll(1, 1))


def with_a_second_rank(build):
    """The other rank trains without end, so it follows this one's turns and dies with it."""
    folder = os.environ[protocol.DIR_VARIABLE]
    store, rank = f"file://{folder}/store-{os.getpid()}", int(os.fork() == 0)
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=2)
    model, dataset = build()
    return nn.parallel.DistributedDataParallel(model), dataset


def guard(blocking):
    events = []
    agent.install(events.append, blocking=blocking)
    if events[0]["reason"]:
        sys.exit(f"the guards are not all active: {events[0]['reason']}")


def train_on_request(pipe, build, prepare, device):
    """After a warm-up on small batches, answers each number of steps with their seconds."""
    prepare()
    model, dataset = build()
    # Grows the heap now. That happens once in any job, but at no fixed step.
    touched = [b"x" * 2**24 for _ in range(HEAP_BYTES >> 24)]
    del touched
    optimizer = torch.optim.SGD(model.to(device).parameters(), lr=1e-3)

    def batches_of(size):
        loader = DataLoader(dataset, batch_size=size, shuffle=True)
        return itertools.chain.from_iterable(itertools.repeat(loader))

    def train(batches, steps):
        for inputs, labels in itertools.islice(batches, steps):
            scores = model(inputs.to(device)).flatten(0, -2)
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, labels.to(device).flatten()).backward()
            optimizer.step()
        if device.startswith("cuda"):
            torch.cuda.synchronize(device)

    batches = batches_of(BATCH_SIZE)
    train(batches_of(1), WARM_UP_STEPS)
    if torch.distributed.is_initialized() and torch.distributed.get_rank():
        with contextlib.suppress(RuntimeError):
            train(batches, None)
        os._exit(0)
    # On a CPU, time spent on other processes is not the step's. On a GPU, waiting is the cost.
    clock = time.process_time if device == "cpu" else time.perf_counter
    while steps := pipe.recv():
        start = clock()
        train(batches, steps)
        pipe.send(clock() - start)


def compare(build, prepare, steps, device):
    """A step's ratio to a bare one, and a bare one's seconds.

    Two processes take short turns, since the machine's speed drifts by more than the budget.
    """
    fork, pipes = multiprocessing.get_context("fork"), []
    for each in (lambda: None, prepare):
        ours, theirs = fork.Pipe()
        fork.Process(
            target=train_on_request, args=(theirs, build, each, device), daemon=True
        ).start()
        theirs.close()
        pipes.append(ours)

    def turn(pipe):
        pipe.send(steps)
        return pipe.recv()

    try:
        _, *turns = [[turn(pipe) for pipe in pipes] for _ in range(1 + TURNS)]
    except (EOFError, ConnectionError):
        sys.exit("a training process has failed")
    for pipe in pipes:
        pipe.send(0)
    for process in fork.active_children():
        process.join()
    bare, other = map(sum, zip(*turns, strict=True))
    return other / bare, bare / (TURNS * steps)


def memory_growth():
    """Bytes that each step adds to Python's heap and to live tensors, after a warm-up."""
    installation = agent.install(id)
    model = nn.Sequential(nn.Embedding(8, 8), nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    loader = DataLoader(torch.randint(8, (8 * MEMORY_STEPS,)), batch_size=8)
    sizes = []
    tracemalloc.start()
    for _ in range(2):
        for ids in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(ids), ids).backward()
            optimizer.step()
        gc.collect()
        tensors = sum(each.nbytes for each in gc.get_objects() if type(each) is torch.Tensor)
        sizes.append(tracemalloc.get_traced_memory()[0] + tensors)
    tracemalloc.stop()
    installation.remove()
    return (sizes[1] - sizes[0]) / MEMORY_STEPS


def added_at_the_start():
    """Seconds for the check-in, and for guarding torch once it is imported."""
    with tempfile.TemporaryDirectory() as folder:
        attached = os.environ | {
            "PYTHONPATH": protocol.BOOTSTRAP_DIR,
            protocol.DIR_VARIABLE: folder,
        }

        def start(environment):
            begun = time.perf_counter()
            subprocess.run([sys.executable, "-c", ""], env=environment, check=True)
            return time.perf_counter() - begun

        check_in = statistics.median(start(attached) - start(os.environ) for _ in range(21))
        unguarded = attached | {protocol.GUARDS_VARIABLE: "0"}
        command = [sys.executable, "-c", TIME_THE_GUARDS]
        guards = [float(subprocess.check_output(command, env=unguarded)) for _ in range(3)]
        return check_in, statistics.median(guards)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--blocking", action="store_true", help="add the checks of --blocking")
    parser.add_argument("--ddp", action="store_true", help="train on two ranks, over Gloo")
    parser.add_argument("--rounds", type=int, default=12, help="pairs of processes for each model")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    if options.device.startswith("cuda") and not torch.cuda.device_count():  # starts no context
        parser.error("there is no CUDA device")
    if options.device == "cpu":
        # Which core a process gets, and when malloc gives pages back, each change a step by 10%.
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**30)
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    torch.optim.SGD([torch.zeros(1)])  # its first use imports the compiler, which takes seconds
    within_budget, device = True, options.device
    record = tempfile.TemporaryDirectory()
    if options.ddp:  # the ranks compare their replicas through files there
        os.environ.update({protocol.DIR_VARIABLE: record.name, "GLOO_SOCKET_IFNAME": "lo"})
    for model, steps, budget in (
        (cnn, 4, 1.05),
        (transformer, 4, 1.05),
        (large_transformer, 1, 1.01),
    ):
        build = partial(with_a_second_rank, model) if options.ddp else model
        guarded = partial(guard, options.blocking)
        rounds = [compare(build, guarded, steps, device) for _ in range(options.rounds)]
        low, middle, high = statistics.quantiles(ratio for ratio, _ in rounds)
        bare = statistics.median(seconds for _, seconds in rounds)
        anomaly, _ = compare(build, partial(set_detect_anomaly, True), steps, device)
        print(
            f"{model.__name__}: {middle:.3f} times a bare step of {bare * 1000:.1f} ms"
            f" (quartiles {low:.3f} and {high:.3f}); detect_anomaly {anomaly:.2f}"
        )
        within_budget &= middle <= budget or options.blocking
    growth = memory_growth()
    print(f"memory: {growth:.0f} bytes a step")
    within_budget &= growth <= MOST_BYTES_A_STEP
    check_in, guards = added_at_the_start()
    print(f"start: {check_in * 1000:.0f} ms to check in, {guards * 1000:.0f} ms to guard torch")
    return 0 if within_budget and check_in + guards <= MOST_ADDED_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())

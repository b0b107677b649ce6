"""How many steps each late fault takes to be reported, for each start between two close looks."""

import gc
import json

import torch
from torch import nn

from firstfault import agent

events = []
installation = agent.install(events.append)
X, Y = torch.randn(8, 4), torch.randint(3, (8,))


def steps_until_reported(fault, start):
    gc.collect()
    installation.start_cell()
    events.clear()
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Linear(8, 3))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, start + 30):
        has = fault if step >= start else None
        if has == "optimizer-built-too-early" and step == start:
            model[2] = nn.Linear(8, 3)
        if has == "training-in-eval-mode":
            model.eval()
        if has != "gradients-not-cleared":
            optimizer.zero_grad()
        scores = model(X).softmax(1) if has == "activation-before-loss" else model(X)
        nn.functional.cross_entropy(scores, Y).backward()
        optimizer.step()
        if any(event.get("rule") == fault for event in events):
            return step + 1 - start
    return None


FAULTS = (
    "optimizer-built-too-early",
    "training-in-eval-mode",
    "gradients-not-cleared",
    "activation-before-loss",
)
print(json.dumps({f: [steps_until_reported(f, start) for start in range(80, 97)] for f in FAULTS}))

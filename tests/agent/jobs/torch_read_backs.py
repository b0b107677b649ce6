"""Counts the values that the agent reads from tensors. On a GPU, each read waits for it."""

import sys

import torch
import transformers
from scenarios import DEVICE, check_as_on_a_gpu, play
from torch.utils.data import DataLoader

READERS = ["item", "tolist", "numpy", "cpu", "nonzero", "equal", "__bool__", "__float__", "__int__"]
reads = []


def count(name):
    original = getattr(torch.Tensor, name)

    def counted(*args, **kwargs):
        caller = sys._getframe(1)
        if "firstfault/agent" in caller.f_code.co_filename and not hasattr(args[0], "is_batch"):
            reads.append(f"{caller.f_code.co_name}: {name}")
        return original(*args, **kwargs)

    setattr(torch.Tensor, name, counted)


def build(family, layers):
    sizes = {
        "vocab_size": 50,
        "hidden_size": 8,
        "intermediate_size": 8,
        "num_hidden_layers": layers,
    }
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "eos_token_id": None}
    if family == "llama":
        return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).to(DEVICE)
    config = transformers.MixtralConfig(**sizes, num_local_experts=4, output_router_logits=True)
    config._experts_implementation = "eager"
    return transformers.MixtralForCausalLM(config).to(DEVICE)


def collate(rows):
    """A loader's batch is on the host in a GPU's job too, so reading it waits for nothing."""
    batch = torch.stack(rows)
    batch.is_batch = True
    return batch


def training(family, layers):
    model, steps = build(family, layers), []
    optimizer = torch.optim.AdamW(model.parameters())
    reads.clear()
    for ids in DataLoader(torch.randint(50, (24 if layers > 2 else 100, 6)), 4, collate_fn=collate):
        ids = ids.to(DEVICE, copy=True)
        model(ids, labels=ids.masked_fill(ids < 9, -100)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        steps.append(reads[:])
        reads.clear()
    return steps


def generation(family):
    model, calls = build(family, 2).eval(), []
    model.config.output_router_logits = False

    def end_call(*_):
        calls.append(reads[:])
        reads.clear()

    model.register_forward_hook(end_call)
    reads.clear()
    for _ in range(2):
        model.generate(torch.tensor([[3, 4]], device=DEVICE), max_new_tokens=5, do_sample=True)
    return calls


check_as_on_a_gpu()
for reader in READERS:
    count(reader)
play(
    {
        "llama": lambda: training("llama", 2),
        "mixtral": lambda: training("mixtral", 2),
        "deep_mixtral": lambda: training("mixtral", 12),
        "llama_generation": lambda: generation("llama"),
        "mixtral_generation": lambda: generation("mixtral"),
    }
)

"""Seeded training jobs for the dry card: `random_jobs.py FIRST LAST`. Each prints a line of JSON."""

import gc
import json
import random
import re
import sys
import warnings

import cutline
import torch
from job_kit import LanguageModel


def describe(seed):
    draw = random.Random(seed)
    length = draw.choice([512, 1024, 1536])
    accumulate = draw.choice([1, 1, 2, 3])
    is_ragged = draw.random() < 0.3
    return {
        "model": {
            "layers": draw.randint(2, 6),
            "width": draw.choice([512, 1024, 2048]),
            "vocabulary": draw.choice([8192, 32000, 50257]),
            "tied": draw.random() < 0.5,
        },
        "rows": draw.choice([8, 16, 24]),
        "lengths": [length - 128 * draw.randrange(3) * is_ragged for _ in range(4 * accumulate - 1)]
        + [length],
        "accumulate": accumulate,
        "graphs": draw.choice(["whole", "whole", "breaks"]),
        "forwards": draw.choice([1, 1, 1, 2]),
        "retains": draw.random() < 0.15,
        "evaluates": draw.random() < 0.4,
        "optimizer": draw.choice(["AdamW", "AdamW", "SGD"]),
        "autocast": draw.random() < 0.7,
        "share": draw.uniform(0.2, 1.1),
    }


def train(job, memory):
    """The most that was reserved. Without `memory` it runs eagerly."""
    torch.compiler.reset()
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with torch.device("cuda"):
        model = LanguageModel(**job["model"])
    if job["graphs"] == "breaks":
        for block in model.blocks[1::2]:
            block.register_forward_hook(torch.compiler.disable(lambda *_: None))
    optimizer = getattr(torch.optim, job["optimizer"])(model.parameters(), fused=True)
    run = torch.compile(model, backend="cutline", options={"memory": memory}) if memory else model

    def loss_at(length):
        with torch.autocast("cuda", torch.bfloat16, enabled=job["autocast"]):
            return run(torch.zeros(job["rows"], length, dtype=torch.long, device="cuda"))[0]

    for count, length in enumerate(job["lengths"], 1):
        loss = sum(loss_at(length) for _ in range(job["forwards"]))
        if job["retains"]:
            loss.backward(retain_graph=True)
        loss.backward()
        if count % job["accumulate"] == 0:
            optimizer.step()
            optimizer.zero_grad()
            if job["evaluates"]:
                with torch.no_grad():
                    loss_at(length)
    return torch.cuda.max_memory_reserved()


def outcome(job, memory):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = {"peak": train(job, memory)}
        except cutline.BudgetError as error:
            result = {"least": int(re.search(r'memory="(\d+)MiB"', str(error))[1]) << 20}
    return result | {"memory": memory, "warned": any("outside Cutline" in str(one.message) for one in caught)}


if __name__ == "__main__":
    torch.backends.cuda.enable_cudnn_sdp(False)
    # cuBLAS's workspaces last, and must not be cut from a block that a job would leave behind.
    torch.nn.Linear(64, 64, device="cuda")(torch.ones(64, 64, device="cuda")).square().sum().backward()
    for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
        job = describe(seed)
        tries = [outcome(job, int(train(job, None) * job["share"]))]
        if "least" in tries[0]:
            tries.append(outcome(job, tries[0]["least"]))
        print(json.dumps({"seed": seed, "job": job, "tries": tries}), flush=True)

"""Times a fine-tuning job: an unmodified Hugging Face model under autocast, with clipping and AdamW.

usage: python -m gpu_kit jobs JOB MODE
"""

import statistics
import sys
import time
from typing import Any

import torch
from torch._dynamo.callback import on_compile_end

from . import models
from .results import IS_REHEARSAL, record
from .steps import kernels_of
from .turns import take_turn

# The model, a batch's rows and length, and Cutline's `memory`.
JOBS = {
    "gpt2": ("gpt2", (16, 1024), None),
    "llama1b": ("llama1b", (4, 2048), None),
    "offloading": ("llama1b", (8, 2048), "24GiB"),
}
STEPS = 12


def build(name: str) -> tuple[Any, torch.Tensor]:
    """The model and a batch of tokens."""
    kind, batch, _ = JOBS[name]
    if IS_REHEARSAL:
        torch.backends.cuda.enable_cudnn_sdp(False)
    model = models.on_card(kind, 1 if IS_REHEARSAL else None)
    return model, torch.randint(model.config.vocab_size, batch, device="cuda")


def compiled(model: Any, name: str, mode: str, plans: list[Any]) -> Any:
    if mode == "inductor":
        return torch.compile(model)
    options: dict[str, Any] = {
        "memory": JOBS[name][2],
        "host_memory": 0 if mode == "recomputing" else None,
        "on_plan": plans.append,
    }
    if IS_REHEARSAL and options["memory"]:
        options["memory"] = "min"
    return torch.compile(model, backend="cutline", options=options)


def train(name: str, mode: str) -> None:
    compiles = mode in ("cutline", "recomputing", "inductor")
    if compiles:
        # The first step then compiles both passes, and runs them only once it has the card's memory.
        torch._functorch.config.force_non_lazy_backward_lowering = True
        on_compile_end(lambda _: take_turn())
    else:
        take_turn()
    model, tokens = build(name)
    if mode == "checkpoint":
        model.gradient_checkpointing_enable({"use_reentrant": False})
    plans: list[Any] = []
    run = compiled(model, name, mode, plans) if compiles else model
    optimizer, losses, seconds = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True), [], []
    host_seconds = []

    def step() -> None:
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = run(input_ids=tokens, labels=tokens).loss
        loss.backward()
        host_seconds.append(time.perf_counter() - start)
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(round(loss.item(), 4))
        seconds.append(time.perf_counter() - start)

    for _ in range(STEPS):
        step()
    figures = {
        "late_step_ms": round(1e3 * statistics.median(seconds[STEPS // 2 :]), 1),
        "host_ms": round(1e3 * statistics.median(host_seconds[STEPS // 2 :]), 1),
        "reserved_mib": torch.cuda.max_memory_reserved() >> 20,
        "allocated_mib": torch.cuda.max_memory_allocated() >> 20,
        "losses": [*losses],
    }
    if plans:
        figures |= {
            key: plans[-1].summary[key] for key in ("host_bytes", "predicted_seconds", "unhidden_seconds")
        }
    record(kernels_of(step, 2), job=name, mode=mode, **figures)


if __name__ == "__main__":
    train(*sys.argv[1:])

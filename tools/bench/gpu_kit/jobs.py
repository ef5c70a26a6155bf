"""Times a fine-tuning job: an unmodified Hugging Face model under autocast, with clipping and AdamW.

usage: python -m gpu_kit jobs MODEL MODE
"""

import statistics
import sys
import time
from typing import Any

import torch
import transformers
from torch._dynamo.callback import on_compile_end

from .results import IS_REHEARSAL, record
from .steps import kernels_of
from .turns import take_turn

LLAMA_1B = {
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
# The kind, its settings, and a batch's rows and length.
MODELS: dict[str, tuple[str, dict[str, Any], tuple[int, int]]] = {
    "gpt2": ("gpt2", {}, (16, 1024)),
    "llama1b": ("llama", LLAMA_1B, (4, 2048)),
}
STEPS = 12


def build(name: str) -> tuple[Any, torch.Tensor]:
    """The model and a batch of tokens."""
    kind, settings, batch = MODELS[name]
    config = transformers.AutoConfig.for_model(kind, **settings)
    if IS_REHEARSAL:
        config.num_hidden_layers = 1
        torch.backends.cuda.enable_cudnn_sdp(False)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config).train()  # type: ignore[no-untyped-call]
        return model, torch.randint(config.vocab_size, batch)


def train(name: str, mode: str) -> None:
    compiles = mode in ("cutline", "inductor")
    if compiles:
        # The first step then compiles both passes, and runs them only once it has the card's memory.
        torch._functorch.config.force_non_lazy_backward_lowering = True
        on_compile_end(lambda _: take_turn())
    else:
        take_turn()
    model, tokens = build(name)
    if mode == "checkpoint":
        model.gradient_checkpointing_enable({"use_reentrant": False})
    run = torch.compile(model, backend=mode) if compiles else model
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
    record(kernels_of(step, 2), job=name, mode=mode, **figures)


if __name__ == "__main__":
    train(*sys.argv[1:])

"""Times a fine-tuning job: an unmodified Hugging Face model under autocast, with clipping and AdamW.

usage: python -m gpu_kit jobs MODEL MODE
"""

import statistics
import sys
import time
from typing import Any

import torch
import transformers

from .results import IS_REHEARSAL, record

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
STEPS = 8


def train(name: str, mode: str) -> None:
    kind, settings, batch = MODELS[name]
    config = transformers.AutoConfig.for_model(kind, **settings)
    if IS_REHEARSAL:
        config.num_hidden_layers = 1
        torch.backends.cuda.enable_cudnn_sdp(False)
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config).train()  # type: ignore[no-untyped-call]
        tokens = torch.randint(config.vocab_size, batch)
    if mode == "checkpoint":
        model.gradient_checkpointing_enable({"use_reentrant": False})
    run = model if mode in ("eager", "checkpoint") else torch.compile(model, backend=mode)
    optimizer, losses, seconds = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True), [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        with torch.autocast("cuda", torch.bfloat16):
            loss = run(input_ids=tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(round(loss.item(), 4))
        seconds.append(time.perf_counter() - start)
    record(
        job=name,
        mode=mode,
        first_step_s=round(seconds[0], 1),
        late_step_ms=round(1e3 * statistics.median(seconds[STEPS // 2 :]), 1),
        reserved_mib=torch.cuda.max_memory_reserved() >> 20,
        losses=losses,
    )


if __name__ == "__main__":
    train(*sys.argv[1:])

"""Fine-tuning on batches that each have their own length: speed on the CPU, and host time on the dry card.

Each job is an unmodified Hugging Face model with AdamW, in a process of its own with cold caches.
"""

import argparse
import ctypes
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

import cutline.torch
import torch
import transformers
from gpu_kit.models import LLAMA_1B
from memory_bench import RUN, SMALL

WRAPPERS: dict[str, Any] = {
    "eager": lambda model: model,
    "inductor": torch.compile,
    "whole": lambda model: torch.compile(model, backend="cutline"),
    "prepare": cutline.torch.prepare,
}


def modules_loaded() -> int:
    counts = ctypes.CDLL(None).dry_card_counts
    counts.restype = ctypes.c_char_p
    return int(json.loads(counts()).get("modules_loaded", 0))


def train(mode: str) -> dict[str, float]:
    """The longest batch comes last. On the card it is then repeated, for a step at a known length."""
    on_card = torch.cuda.is_available()
    sizes, rows, longest, steps = (LLAMA_1B, 8, 2048, 30) if on_card else (SMALL, 4, 256, 40)
    config, device = transformers.AutoConfig.for_model("llama", **sizes), "cuda" if on_card else "cpu"
    torch.backends.cuda.enable_cudnn_sdp(False)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config).train()  # type: ignore[no-untyped-call]
    run, optimizer = WRAPPERS[mode](model), torch.optim.AdamW(model.parameters(), fused=True)
    lengths = [*random.Random(0).sample(range(longest // 4, longest), steps - 1), longest]
    seconds, loaded = [], []
    for length in lengths + [longest] * 7 * on_card:
        tokens, mask = torch.randint(config.vocab_size, (rows, length)), torch.ones(rows, length).long()
        mask[1:, -length // 4 :] = 0
        batch = {"input_ids": tokens, "attention_mask": mask, "labels": tokens.masked_fill(mask == 0, -100)}
        start = time.perf_counter()
        with torch.autocast(device, torch.bfloat16, enabled=on_card):
            loss = run(**{name: one.to(device) for name, one in batch.items()}).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
        loaded.append(modules_loaded() if on_card else 0)
    return {
        "late": statistics.median(seconds[steps // 2 : steps]),
        "known": statistics.median(seconds[-7:]),
        "total": sum(seconds[:steps]),
        "loaded": loaded[steps - 1],
    }


def in_a_process(mode: str, on_card: bool) -> dict[str, float]:
    command = [*((str(RUN), "--dry") if on_card else ()), sys.executable, __file__, "--only", mode]
    with tempfile.TemporaryDirectory() as cache:
        cold = os.environ | {"CUTLINE_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        return dict(json.loads(subprocess.check_output(command, env=cold)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WRAPPERS, help="run one here, and print JSON")
    if only := parser.parse_args().only:
        print(json.dumps(train(only)))
        return
    print("| on the CPU | a late step, over eager's | the whole run, over eager's |\n|---|---|---|")
    runs = {mode: in_a_process(mode, False) for mode in WRAPPERS}
    for mode, one in runs.items():
        late, total = (one[key] / runs["eager"][key] for key in ("late", "total"))
        print(f"| {mode} | {late:.2f} | {total:.2f} |", flush=True)
    print("\n| on the dry card | a known length, ms | a new one adds | modules loaded in the last step |")
    print("|---|---|---|---|")
    for mode in "whole", "prepare":
        one = in_a_process(mode, True)
        known, added = 1e3 * one["known"], 1e3 * (one["late"] - one["known"])
        print(f"| {mode} | {known:.0f} | {added:.0f} | {one['loaded']} |", flush=True)


if __name__ == "__main__":
    main()

"""Long contexts and tight budgets on the dry card, with offloading and without.

Memory and FLOPs are counted, and times are predicted for an H100. Each job is a process of its own.
"""

import argparse
import ctypes
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

import cutline
import torch
from gpu_kit import models

RUN = Path(__file__).resolve().parents[2] / "build/gpusim/run"
# The model, a batch's rows and length, `memory` and `host_memory`.
JOBS = [
    *(("llama1b", 8, 2048, "24GiB", host) for host in ("0", "128GiB")),
    *(("llama8b_lora", 1, 32768, "40GiB", host) for host in ("0", "128GiB")),
    *(("llama8b_lora", 1, length, None, host) for length in (1 << 17, 1 << 19) for host in ("0", "128GiB")),
    ("llama8b_lora", 1, 1 << 20, None, "128GiB"),
]
_STEPS = 3


def train(name: str, rows: int, length: int, memory: str | None, host_memory: str) -> list[str]:
    """The cells of its last step."""
    counts = ctypes.CDLL(None).dry_card_counts
    counts.restype = ctypes.c_char_p
    torch.backends.cuda.enable_cudnn_sdp(False)
    model, plans = models.on_card(name), list[cutline.Plan]()
    options: dict[str, Any] = {"memory": memory, "host_memory": host_memory, "on_plan": plans.append}
    run = torch.compile(model, backend="cutline", options=options)
    optimizer = torch.optim.AdamW([one for one in model.parameters() if one.requires_grad], fused=True)
    tokens = torch.randint(model.config.vocab_size, (rows, length), device="cuda")
    for _ in range(_STEPS):
        counts()
        with torch.autocast("cuda", torch.bfloat16, enabled=model.dtype == torch.float32):
            loss = run(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    last, plan = json.loads(counts()), plans[-1].summary
    return [
        f"{torch.cuda.max_memory_reserved() >> 20:,}",
        f"{last.get('pinned_bytes', 0) >> 20:,}",
        f"{last['matmul_flops'] / 1e12:,.0f}",
        f"{plan['predicted_seconds']:,.3f}",
        f"{plan['unhidden_seconds']:.3f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=int, metavar="ROW", help="run one here, and print its cells")
    if (only := parser.parse_args().only) is not None:
        try:
            print(" | ".join(train(*JOBS[only])))
        except cutline.BudgetError:
            print("does not fit | | | |")
        return
    titles = ["model", "tokens", "`memory`", "`host_memory`", "reserved, MiB", "pinned, MiB", "matmul TFLOPs"]
    titles += ["step, s", "not hidden, s"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for row, (name, rows, length, memory, host) in enumerate(JOBS):
        command = [str(RUN), "--dry", sys.executable, __file__, "--only", str(row)]
        cells = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
        print(f"| {name} | {rows} x {length:,} | {memory or ''} | {host} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

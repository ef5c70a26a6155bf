"""Fine-tuning jobs under `memory`, beside checkpointing by hand: on the dry card, and one on the CPU.

Each is an unmodified Hugging Face model with clipping and AdamW, in a process of its own.
"""

import argparse
import ctypes
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cutline
import torch
import transformers
from gpu_kit.models import LLAMA_1B

RUN = Path(__file__).resolve().parents[2] / "build/gpusim/run"
SMALL = LLAMA_1B | {
    "num_hidden_layers": 6,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 16384,
}


@dataclass(frozen=True)
class Job:
    memory: str | None = None
    card_mib: int = 81920
    rows: int = 8
    lengths: tuple[int, ...] = (2048,) * 4
    accumulate: int = 1
    graphs: str = "whole"
    on_cpu: bool = False


JOBS = {
    "16 rows": Job(rows=16),
    "36GiB": Job("36GiB"),
    "a 24 GiB card": Job(card_mib=24576),
    "26GiB, accumulating": Job("26GiB", accumulate=2),
    "26GiB, changing lengths": Job("26GiB", lengths=(1300, 1400, 600, 2048)),
    "28GiB, graph breaks": Job("28GiB", graphs="breaks"),
    "48GiB, block by block": Job("48GiB", graphs="blocks"),
    "1400MiB, on the CPU": Job("1400MiB", lengths=(512,) * 8, on_cpu=True),
}


def prepared(model: Any, job: Job, mode: str) -> Any:
    if mode == "checkpoint":
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if mode != "cutline":
        return model
    # The default would depend on the machine.
    how: dict[str, Any] = {"backend": "cutline", "options": {"memory": job.memory, "host_memory": 0}}
    if job.graphs == "blocks":
        for block in model.model.layers:
            block.compile(**how)
        return model
    for block in model.model.layers[1::2] if job.graphs == "breaks" else ():
        block.register_forward_hook(torch.compiler.disable(lambda *_: None))  # type: ignore[no-untyped-call]
    return torch.compile(model, **how)


def train(job: Job, mode: str) -> dict[str, float]:
    """The peak, and the last step's matmul FLOPs or a late step's seconds."""
    config = transformers.AutoConfig.for_model("llama", **(SMALL if job.on_cpu else LLAMA_1B))
    torch.set_default_device("cpu" if job.on_cpu else "cuda")
    torch.backends.cuda.enable_cudnn_sdp(False)
    model = transformers.AutoModelForCausalLM.from_config(config).train()  # type: ignore[no-untyped-call]
    batches = [torch.randint(config.vocab_size, (job.rows, length)) for length in job.lengths]
    torch.set_default_device(None)
    run, optimizer, costs = prepared(model, job, mode), torch.optim.AdamW(model.parameters(), fused=True), []
    for tokens in batches:
        start = time.perf_counter()
        for _ in range(job.accumulate):
            with torch.autocast("cuda", torch.bfloat16, enabled=not job.on_cpu):
                loss = run(input_ids=tokens, labels=tokens).loss
            loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        costs.append(time.perf_counter() - start if job.on_cpu else flops_since_last_asked())
    if job.on_cpu:
        return {
            "mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
            "cost": statistics.median(costs[3:]),
        }
    return {"mib": torch.cuda.max_memory_reserved() >> 20, "cost": costs[-1]}


def flops_since_last_asked() -> float:
    counts = ctypes.CDLL(None).dry_card_counts
    counts.restype = ctypes.c_char_p
    return float(json.loads(counts())["matmul_flops"])


def in_a_process(name: str, mode: str) -> dict[str, float]:
    """Eager is the measure of the work, so it gets a card that it fits."""
    job = JOBS[name]
    command = [*(() if job.on_cpu else (str(RUN), "--dry")), sys.executable, __file__, "--only", name, mode]
    card = {"DRY_CARD_MIB": str(999_999 if mode == "eager" else job.card_mib)}
    done = subprocess.run(command, env=os.environ | card, stdout=subprocess.PIPE, text=True, check=True)
    return dict(json.loads(done.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs=2, metavar=("JOB", "MODE"), help="run one here, and print JSON")
    if only := parser.parse_args().only:
        try:
            print(json.dumps(train(JOBS[only[0]], only[1])))
        except (torch.OutOfMemoryError, cutline.BudgetError):
            print("{}")
        return
    print("| job | checkpointing, MiB | cost | Cutline, MiB | cost |\n|---|---|---|---|---|")
    for name in JOBS:
        eager, *others = (in_a_process(name, mode) for mode in ("eager", "checkpoint", "cutline"))
        cells = [
            f"{one['mib']:,} | {one['cost'] / eager['cost']:.2f}" if one else "does not fit | "
            for one in others
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

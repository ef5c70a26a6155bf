"""What share of an H100's bandwidth each kernel's machine code allows. All figures are counted, none timed.

The row steps and a fine-tuning step of GPT-2 and of Llama 1B run on the dry card, which samples each kernel.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from commands import ROOT, assemble_one
from gpu_kit import jobs, kernels, steps
from gpu_kit.loss import loss_arguments
from memory_bound_steps import STEPS
from sass import bytes_in_flight, disassemble, issued

ARCH, PROCESSORS = "sm_90", 132
BYTES_PER_SECOND = 3.0e12
# Four schedulers each, at 1.755 GHz.
WARP_INSTRUCTIONS_PER_SECOND = PROCESSORS * 4 * 1.755e9
# What a load takes while memory is busy.
LATENCY_SECONDS = 600e-9
SHARED_BYTES = 228 << 10
SIZE_IN_NAME = re.compile(r"_(\d+)x(\d+)_")
CHUNKED_LOSS = "chunked_loss"
JOBS = ["gpt2", "llama1b"]
SMALLEST_SHARE_OF_TRAFFIC = 0.01


def run_step(name: str) -> None:
    """In a child, on the dry card."""
    torch.backends.cuda.enable_cudnn_sdp(False)
    if name in JOBS:
        model, tokens = jobs.build(name)
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.compile(model, backend="cutline")(input_ids=tokens, labels=tokens).loss
        loss.backward()
        return
    if name == CHUNKED_LOSS:
        chunked = torch.compile(steps.linear_loss, backend="cutline", options={"peak_memory": "1GiB"})
        return torch.autograd.backward(chunked(*loss_arguments()))
    step = torch.compile(steps.FUNCTIONS[name], backend="cutline", dynamic=False)
    for case in kernels.CASES:
        output = step(*kernels.arguments_for(name, *case))
        torch.autograd.backward(output, torch.empty_like(output))


def describe(ptx: Path, opcodes: bool) -> tuple[float, str]:
    """The bytes that one launch moves, and its cells of the table."""
    sample = json.loads(ptx.with_suffix(".json").read_text())
    runs = {int(line): count for line, count in sample["issues"].items()}
    listing, scale = disassemble(ptx, ARCH), sample["blocks"] / sample["sampled_blocks"]
    counts, moved = issued(listing, runs), 32 * sample["sectors"] * scale
    if not moved:
        # A copy that lies where its source did compiles to nothing.
        return 0, ""
    rows, columns = map(int, SIZE_IN_NAME.findall(ptx.name)[0])
    each = 32 * scale / (rows * columns)
    block_warps = sample["threads"] // 32
    by_shared_memory = SHARED_BYTES // (sample["shared_bytes"] + 1024) * block_warps
    by_grid = sample["blocks"] * block_warps / PROCESSORS
    warps = min(assemble_one(ptx, ARCH).resident_warps, by_shared_memory, by_grid)
    by_issue = moved / BYTES_PER_SECOND / (counts.total() * scale / WARP_INSTRUCTIONS_PER_SECOND)
    by_latency = PROCESSORS * warps * 32 * bytes_in_flight(listing, runs) / LATENCY_SECONDS / BYTES_PER_SECOND
    reads_nothing = not any(opcode.startswith("LDG") for opcode in counts)
    # A block computes only once its loads have come, so meanwhile other blocks must keep memory busy.
    block_moving = moved / sample["blocks"] * PROCESSORS / BYTES_PER_SECOND
    by_overlap = warps / block_warps * block_moving / (block_moving / by_issue + LATENCY_SECONDS)
    share = min(1, by_issue, by_overlap, 1 if reads_nothing else by_latency)
    cells = f"{moved / rows / columns:.1f} | {counts.total() * each:.1f} | {sample['blocks']} "
    cells += f"| {warps:.0f} | {share:.0%} |"
    commonest = ", ".join(f"{opcode} {count * each:.1f}" for opcode, count in counts.most_common(12))
    return moved, cells + (f" {commonest}" if opcodes else "")


def measure(name: str, opcodes: bool) -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = [str(ROOT / "build/gpusim/run"), "--dry", sys.executable, __file__, "--child", name]
        subprocess.run(command, env=os.environ | {"CUTLINE_GPUSIM_SAMPLES": folder}, check=True)
        launches = collections.Counter(Path(folder, "launches.txt").read_text().split())
        # The runtime has a few kernels of its own, each of one thread.
        generated = filter(SIZE_IN_NAME.search, launches)
        kernels = {kernel: describe(Path(folder, f"{kernel}.ptx"), opcodes) for kernel in generated}
    traffic = sum(launches[kernel] * moved for kernel, (moved, _) in kernels.items())
    for kernel, (moved, cells) in kernels.items():
        if (share := launches[kernel] * moved / traffic) >= SMALLEST_SHARE_OF_TRAFFIC:
            print(f"| {name} | {kernel[:-12]} | {launches[kernel]} | {share:.0%} | {cells}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=", ".join([*STEPS, CHUNKED_LOSS, *JOBS]))
    parser.add_argument("--opcodes", action="store_true", help="also give each kernel's commonest opcodes")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return run_step(options.child)
    print(
        "| step | kernel | launches | share of the traffic | bytes an element | instructions an element "
        "| blocks | resident warps | share of the bandwidth allowed |"
    )
    print("|---" * 9 + "|")
    for name in options.steps or [*STEPS, CHUNKED_LOSS, *JOBS]:
        measure(name, options.opcodes)


if __name__ == "__main__":
    main()

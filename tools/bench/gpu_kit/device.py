"""Fits a device file to the card."""

import json
import subprocess
import sys
from typing import Any

import torch
from commands import ROOT
from torch import Tensor

from .results import RESULTS, record
from .steps import copy_bytes_per_second, seconds_of
from .turns import take_turn

_CHAIN = 128


def matrix_rate(dtype: torch.dtype, precision: Any = "highest") -> float:
    torch.set_float32_matmul_precision(precision)
    size = 8192 if dtype == torch.bfloat16 else 4096
    a, b = torch.randn(2, size, size, dtype=dtype, device="cuda")
    return 2 * size**3 / seconds_of(lambda: a @ b)


def arithmetic(x: Tensor) -> Tensor:
    """Far too much for memory to limit it."""
    y = x
    for _ in range(_CHAIN):
        y = y * x + 0.25
    return y


def scalar_rate() -> float:
    x, fused = torch.rand(2**26, device="cuda"), torch.compile(arithmetic, backend="cutline")
    return 2 * _CHAIN * x.numel() / seconds_of(lambda: fused(x))


def link_rates() -> dict[str, float]:
    """Bytes a second between the card and pinned memory."""
    on_card = torch.empty(1 << 28, dtype=torch.uint8, device="cuda")
    on_host = torch.empty_like(on_card, device="cpu", pin_memory=True)
    return {
        "to_host": on_card.nbytes / seconds_of(lambda: on_host.copy_(on_card, non_blocking=True)),
        "to_card": on_card.nbytes / seconds_of(lambda: on_card.copy_(on_host, non_blocking=True)),
    }


def launch_seconds() -> float:
    """From a graph, so that Python's time is not in it."""
    x, graph, launches = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(), 1000
    with torch.cuda.graph(graph):
        for _ in range(launches):
            x.add_(1)
    return seconds_of(graph.replay) / launches


if __name__ == "__main__":
    take_turn()
    card, link = torch.cuda.get_device_properties(), link_rates()
    device = {
        "name": card.name,
        "kind": "gpu",
        "bytes_per_second": copy_bytes_per_second(),
        "link_bytes_per_second": min(link.values()),
        "matrix_flops_per_second": {
            "16": matrix_rate(torch.bfloat16),
            "tf32": matrix_rate(torch.float32, "high"),
            "32": matrix_rate(torch.float32),
            "64": matrix_rate(torch.float64),
        },
        "scalar_ops_per_second": scalar_rate(),
        "launch_seconds": launch_seconds(),
        "processors": card.multi_processor_count,
        "threads_per_processor": card.max_threads_per_multi_processor,
    }
    path = RESULTS.with_name("device.json")
    path.write_text(json.dumps(device, indent=2) + "\n")
    record(device=device, link=link, pytorch=torch.__version__)
    trial = ["partition", str(ROOT / "docs/examples/linear_ce.json"), f"--device={path}"]
    subprocess.run([sys.executable, "-m", "cutline", *trial], check=True, stdout=subprocess.DEVNULL)

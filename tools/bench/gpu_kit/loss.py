"""Times the linear + cross-entropy step at GPT-2's sizes."""

import functools
from collections.abc import Callable

import torch
from torch.utils.checkpoint import checkpoint

from .results import record
from .steps import linear_loss, step_seconds

TOKENS, WIDTH, CLASSES = 32768, 768, 50257

if __name__ == "__main__":
    x, w = (
        torch.randn(rows, WIDTH, dtype=torch.bfloat16, device="cuda", requires_grad=True)
        for rows in (TOKENS, CLASSES)
    )
    arguments = [x, w, torch.randint(CLASSES, (TOKENS,), device="cuda")]
    modes: dict[str, Callable[..., torch.Tensor]] = {
        "cutline": torch.compile(linear_loss, backend="cutline"),
        "cutline in 1 GiB": torch.compile(linear_loss, backend="cutline", options={"peak_memory": "1GiB"}),
        "eager": linear_loss,
        "checkpoint": functools.partial(checkpoint, linear_loss, use_reentrant=False),
        "inductor": torch.compile(linear_loss),
    }
    for mode, function in modes.items():
        torch.cuda.reset_peak_memory_stats()
        milliseconds = round(1e3 * step_seconds(function, arguments), 2)
        record(
            step="linear_loss", mode=mode, ms=milliseconds, peak_mib=torch.cuda.max_memory_allocated() >> 20
        )

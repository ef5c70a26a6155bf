"""Times the linear + cross-entropy step at GPT-2's sizes."""

import functools
from collections.abc import Callable

import torch
from torch.utils.checkpoint import checkpoint

from .results import TIMES_PEERS, record
from .steps import kernels_of, linear_loss, seconds_of, step_of
from .turns import take_turn

TOKENS, WIDTH, CLASSES = 32768, 768, 50257


def loss_arguments() -> list[torch.Tensor]:
    x, w = (
        torch.randn(rows, WIDTH, dtype=torch.bfloat16, device="cuda", requires_grad=True)
        for rows in (TOKENS, CLASSES)
    )
    return [x, w, torch.randint(CLASSES, (TOKENS,), device="cuda")]


if __name__ == "__main__":
    arguments = loss_arguments()
    modes: dict[str, Callable[..., torch.Tensor]] = {
        "cutline": torch.compile(linear_loss, backend="cutline"),
        "cutline in 1 GiB": torch.compile(linear_loss, backend="cutline", options={"peak_memory": "1GiB"}),
    }
    if TIMES_PEERS:
        modes |= {
            "eager": linear_loss,
            "checkpoint": functools.partial(checkpoint, linear_loss, use_reentrant=False),
            "inductor": torch.compile(linear_loss),
        }
    for mode in modes.keys() - {"eager", "checkpoint"}:
        step_of(modes[mode], arguments)()
        torch.cuda.empty_cache()
    take_turn()
    for mode, function in modes.items():
        torch.cuda.reset_peak_memory_stats()
        step = step_of(function, arguments)
        milliseconds, peak = round(1e3 * seconds_of(step), 2), torch.cuda.max_memory_allocated() >> 20
        record(kernels_of(step), step="linear_loss", mode=mode, ms=milliseconds, peak_mib=peak)

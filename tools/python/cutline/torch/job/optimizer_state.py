"""An optimizer makes its state while the first gradients are alive. Lodged between them, it would keep their
memory in small pieces for the rest of the job."""

from __future__ import annotations

from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

from .budget import MIB
from .meters import Meter


class StateKeptApart:
    """Until it is closed, an optimizer's first step finds no holes in what the allocator has reserved."""

    def __init__(self, device: torch.device, meter: Meter, limit: int) -> None:
        self._device, self._meter, self._limit = device, meter, limit
        self.has_served = False
        self._plugs: list[torch.Tensor] = []
        self._hooks = [
            register_optimizer_step_pre_hook(self._before),
            register_optimizer_step_post_hook(self._after),
        ]

    def close(self) -> None:
        self._plugs = []
        for hook in self._hooks:
            hook.remove()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _before(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self.has_served = True
        if optimizer.state:
            return
        self._meter.release()
        now = self._meter.read()
        # The level is that of the weights and their gradients, which is about what Adam adds.
        if now.reserved + now.level <= self._limit:
            sizes = sorted((size for size in self._meter.holes() if size > MIB), reverse=True)
            self._plugs = [torch.empty(size, dtype=torch.uint8, device=self._device) for size in sizes]

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _after(self, *_: Any) -> None:
        self._plugs = []

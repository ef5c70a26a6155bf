"""`mode="reduce-overhead"`: each pass is captured once and then replayed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from cutline import _core
from cutline.torch import _private

Pass = Callable[[list[Any]], list[Any]]


class CudaGraphs:
    def __init__(self, gpu: int) -> None:
        self._gpu = gpu
        self._graphs: dict[Hashable, Pass] = {}
        # A pass is run to warm up and again to be captured, each time as the latest call has it.
        self._latest: Pass | None = None

    def run(
        self,
        key: Hashable,
        run: Pass,
        tensors: list[Any],
        *,
        kind: str,
        lasting: Sequence[int],
        updated: Sequence[int] = (),
    ) -> list[Any]:
        if key not in self._graphs:
            self._graphs[key] = _private.as_cuda_graph(
                self._run_latest, tensors, self._gpu, kind=kind, lasting=lasting, updated=updated
            )
        # A replay runs none of the code that would look.
        _core.check_queued_faults(self._gpu)
        self._latest = run
        try:
            return self._graphs[key](tensors)
        finally:
            self._latest = None

    def _run_latest(self, tensors: list[Any]) -> list[Any]:
        assert self._latest
        return self._latest(tensors)

"""Memory for gradients that later passes will add to.

Allocated as backward goes, they would lie scattered, and leave those passes no room in one piece.
Weights go by their ids, since `torch.utils.swap_tensors` refuses one that has a weak reference.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

from cutline.torch.job.rounds import Round

from .accumulation import is_plain_leaf


class Unclaimed(dict[int, torch.Tensor]):
    """For the graphs that are yet to come. The round's calls hold it, so a failed step leaves none behind."""


class _Gradient(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    storage: weakref.ref[torch.UntypedStorage]
    # A new weight may have the id of one that is gone.
    weights_storage: weakref.ref[torch.UntypedStorage]

    def is_missed(self) -> bool:
        return self.storage() is None and self.weights_storage() is not None


class Homes:
    """A round's graphs get theirs together, as the first of them begins."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # For each weight whose gradient a call has added to, all of that call's. Only a round's first call
        # foretells the rest, so its weights have all of the round's.
        self._fellows: dict[int, dict[int, _Gradient]] = {}
        self._latest: tuple[weakref.ref[Round], dict[int, _Gradient]] | None = None
        self._unclaimed = weakref.ref(Unclaimed())

    def note_added_to(self, weights: Iterable[Any], in_round: Round) -> None:
        fellows: dict[int, _Gradient] = {}
        if not self._latest or self._latest[0]() is not in_round:
            self._latest = weakref.ref(in_round), fellows
        of_round = self._latest[1]
        for weight in weights:
            if id(weight) in of_round:
                continue
            total = weight.grad
            storages = weakref.ref(total.untyped_storage()), weakref.ref(weight.untyped_storage())
            like = _Gradient(total.shape, total.stride(), total.dtype, *storages)
            fellows[id(weight)] = of_round[id(weight)] = like
            self._fellows[id(weight)] = fellows

    def claim(self, inputs: Mapping[str, Any]) -> tuple[dict[str, torch.Tensor], Unclaimed]:
        """The homes of those inputs that have one, and the rest."""
        rest = self._unclaimed() or Unclaimed()
        if not rest and not self._fellows:
            return {}, rest
        self._unclaimed, homes = weakref.ref(rest), {}
        for name, one in inputs.items():
            if not is_plain_leaf(one) or one.grad is not None:
                continue
            for key, like in self._fellows_of(one):
                # Until a pass is seen to add to it again.
                if self._fellows.pop(key, None) and like.is_missed():
                    rest[key] = torch.empty_strided(
                        like.shape, like.strides, dtype=like.dtype, device=self._device
                    )
            home = rest.pop(id(one), None)
            if home is not None and (home.shape, home.dtype) == (one.shape, one.dtype):
                homes[name] = home
        return homes, rest

    def _fellows_of(self, weight: torch.Tensor) -> list[tuple[int, _Gradient]]:
        fellows = self._fellows.get(id(weight))
        return [*fellows.items()] if fellows and fellows[id(weight)].is_missed() else []


@functools.cache
def homes_on(device: torch.device) -> Homes:
    return Homes(device)

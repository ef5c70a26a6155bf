"""Proves what an attention mask allows, from the index arithmetic that makes it in Dynamo's graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from cutline.torch import _private, _private_sizes

from .formulas import Formula, Formulas, index_symbol, never_falls, where_zero
from .writes import Writes

# Functions of other modules, such as those that enter a vmap, may not be called out of their turn.
_PURE_MODULES = ("torch", "torch._ops.aten", "_operator", "torch._C._nn")
# A longer history is a network's, and no index arithmetic.
_DEEPEST = 40


@dataclass(frozen=True)
class Structure:
    # No query sees a later key.
    is_causal: bool = False
    # Nor one that lies this far back.
    window: int | None = None
    # Some keys are hidden from all queries alike, as padding is.
    hides_keys: bool = False
    # The row is cut into runs, and no query sees beyond its own.
    has_documents: bool = False


class MaskProver:
    def __init__(self, writes: Writes, outer: Mapping[fx.Node, fx.Node] = {}) -> None:
        """`outer` has what a region's placeholders stand for."""
        self._writes, self._outer = writes, outer
        self._formulas = Formulas()
        self._made: dict[fx.Node, Any] = {}

    def structure_of(self, mask: fx.Node) -> Structure | None:
        """None if the mask may do anything else."""
        example = _private.example_of(mask)
        if not 2 <= example.dim() <= 4 or example.requires_grad:
            return None
        with example.fake_mode, self._formulas:
            remade = self._remake(mask, _DEEPEST)
        index = [*map(index_symbol, ("batch", "head", "query", "key"))]
        element = self._formulas.at(remade, index)
        allowed = element if example.dtype == torch.bool else where_zero(element)
        return None if allowed is None else _classify(allowed, *index[2:], *example.shape[-2:])

    def _remake(self, node: fx.Node, depth: int) -> Any:
        if node in self._outer:
            return self._remake(self._outer[node], depth)
        if node not in self._made:
            self._made[node] = (
                self._repeat(node, depth) if depth and self._can_repeat(node) else _private.example_of(node)
            )
        return self._made[node]

    def _repeat(self, node: fx.Node, depth: int) -> Any:
        args, kwargs = fx.map_arg((node.args, node.kwargs), lambda one: self._remake(one, depth - 1))
        if isinstance(node.target, str):
            return getattr(args[0], node.target)(*args[1:], **kwargs)
        return node.target(*args, **kwargs)

    def _can_repeat(self, node: fx.Node) -> bool:
        examples = [_private.example_of(one) for one in (node, *node.all_input_nodes)]
        is_pure = node.target is getattr or getattr(node.target, "__module__", None) in _PURE_MODULES
        return (
            (node.op == "call_method" or is_pure)
            and isinstance(examples[0], torch.Tensor)
            and all(
                isinstance(one, torch.SymInt | int) or (self._writes.spare(one) and not one.requires_grad)
                for one in examples
            )
            and not any(map(_private_sizes.depends_on_data, examples))
        )


def _classify(allowed: Formula, query: Formula, key: Formula, queries: Any, keys: Any) -> Structure | None:
    is_causal, window, hides_keys, has_documents = False, None, False, False
    for term in () if allowed == sympy.true else sympy.And.make_args(allowed):
        if not term.has(query):
            hides_keys = True
        elif _is_same_document(term, query, key):
            has_documents = True
        elif (slack := _slack_of(term)) is None:
            return None
        elif (ahead := sympy.expand(slack - query + key)).is_Integer:
            if ahead != 0 and not _private_sizes.holds(int(ahead) >= keys - 1):
                return None
            is_causal |= ahead == 0
        elif (behind := sympy.expand(slack + query - key)).is_Integer and behind >= 0:
            # With a length that changes, this guards on which side of the window it lies.
            if not _private_sizes.holds(int(behind) >= queries - 1):
                window = min(int(behind) + 1, window or int(behind) + 1)
        else:
            return None
    if (window or has_documents or (is_causal and hides_keys)) and not (
        is_causal and _private_sizes.are_equal(queries, keys)
    ):
        return None
    return Structure(bool(is_causal), window, hides_keys, has_documents)


def _is_same_document(term: Formula, query: Formula, key: Formula) -> bool:
    return isinstance(term, sympy.Eq) and any(
        never_falls(ours, query) and not ours.has(key) and ours.subs(query, key) == theirs
        for ours, theirs in (term.args, reversed(term.args))
    )


def _slack_of(term: Formula) -> Formula | None:
    """An integer that is not negative exactly where the term holds."""
    if isinstance(term, sympy.Ge | sympy.Le):
        return term.gts - term.lts
    return term.gts - term.lts - 1 if isinstance(term, sympy.Gt | sympy.Lt) else None

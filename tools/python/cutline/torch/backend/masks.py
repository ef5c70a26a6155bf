"""Proves what an attention mask allows, from the index arithmetic that makes it in Dynamo's graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import sympy
import torch
from torch import fx

from cutline.torch import _private

from .formulas import Formula, Formulas, index_symbol, where_zero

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


def structure_of(mask: fx.Node, outer: Mapping[fx.Node, fx.Node]) -> Structure | None:
    """None if the mask may do anything else. `outer` has what a region's placeholders stand for."""
    example, formulas = _private.example_of(mask), Formulas()
    if not 2 <= example.dim() <= 4 or example.requires_grad:
        return None
    with example.fake_mode, formulas:
        # The formulas know a tensor by its identity, so all must outlive them.
        made: dict[fx.Node, Any] = {}
        remade = _remake(mask, outer, made, _DEEPEST)
    index = [*map(index_symbol, ("batch", "head", "query", "key"))]
    element = formulas.at(remade, index)
    allowed = element if example.dtype == torch.bool else where_zero(element)
    return None if allowed is None else _classify(allowed, *index[2:], *example.shape[-2:])


def _remake(node: fx.Node, outer: Mapping[fx.Node, fx.Node], made: dict[fx.Node, Any], depth: int) -> Any:
    if node in outer:
        return _remake(outer[node], outer, made, depth)
    if node not in made:
        if depth and _can_repeat(node):
            args, kwargs = fx.map_arg(
                (node.args, node.kwargs), lambda one: _remake(one, outer, made, depth - 1)
            )
            target: Any = node.target
            is_method = node.op == "call_method"
            made[node] = (
                getattr(args[0], target)(*args[1:], **kwargs) if is_method else target(*args, **kwargs)
            )
        else:
            made[node] = _private.example_of(node)
    return made[node]


def _can_repeat(node: fx.Node) -> bool:
    """A tensor that is ever written holds different values at different times, so none is looked into."""
    examples = [_private.example_of(one) for one in (node, *node.all_input_nodes)]
    module = getattr(node.target, "__module__", None)
    is_pure = node.op == "call_method" or module in _PURE_MODULES
    return (
        is_pure
        and isinstance(examples[0], torch.Tensor)
        and all(
            isinstance(one, torch.SymInt | int)
            or (_private.is_plain_example(one) and not one.requires_grad and not _private.may_be_written(one))
            for one in examples
        )
        and not any(map(_private.depends_on_data, examples))
    )


def _classify(allowed: Formula, query: Formula, key: Formula, queries: Any, keys: Any) -> Structure | None:
    is_causal, window, hides_keys = False, None, False
    for term in () if allowed == sympy.true else sympy.And.make_args(allowed):
        if not term.has(query):
            hides_keys = True
        elif (slack := _slack_of(term)) is None:
            return None
        elif (ahead := sympy.expand(slack - query + key)).is_Integer:
            if ahead != 0 and int(ahead) < keys - 1:
                return None
            is_causal |= ahead == 0
        elif (behind := sympy.expand(slack + query - key)).is_Integer and behind >= 0:
            # With a length that changes, this guards on which side of the window it lies.
            if int(behind) < queries - 1:
                window = min(int(behind) + 1, window or int(behind) + 1)
        else:
            return None
    if (window and not is_causal) or ((window or (is_causal and hides_keys)) and queries != keys):
        return None
    return Structure(bool(is_causal), window, hides_keys)


def _slack_of(term: Formula) -> Formula | None:
    """An integer that is not negative exactly where the term holds."""
    if isinstance(term, sympy.Ge | sympy.Le):
        return term.gts - term.lts
    return term.gts - term.lts - 1 if isinstance(term, sympy.Gt | sympy.Lt) else None

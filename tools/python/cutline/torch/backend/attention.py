"""Gives attention the kernel that its mask's structure allows, and keys that are not repeated.

It is done on Dynamo's graph, so that PyTorch differentiates the new call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx

from cutline.torch import _private, _private_sizes

from .attention_kernels import Call
from .formulas import sizes_of
from .layouts import copy_in_order, memory_order_of
from .masked_attention import attend
from .masks import MaskProver, Structure
from .writes import Writes

_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale", "enable_gqa")


def choose_kernels(module: fx.GraphModule) -> None:
    _choose_in(module, functools.cache(lambda: Writes(module)), {})


def _choose_in(
    module: fx.GraphModule, writes: Callable[[], Writes], outer: Mapping[fx.Node, fx.Node]
) -> None:
    """`outer` has what the placeholders stand for, if the module is a region of another."""
    prove = functools.cache(lambda mask: MaskProver(writes(), outer).structure_of(mask))
    is_changed = False
    for node in module.graph.find_nodes(op="call_function", target=F.scaled_dot_product_attention):
        given: dict[str, Any] = dict(zip(_PARAMETERS, node.args, strict=False)) | node.kwargs
        if not _is_ordinary(given):
            continue
        mask, compact = given.get("attn_mask"), _before_repeats(given["key"], given["value"], writes())
        structure = prove(mask) if mask else Structure(given.get("is_causal", False))
        if compact or (mask and structure):
            order = memory_order_of(_private.example_of(node))
            node.target, node.args, node.kwargs = _traced_attention, (given, compact, structure, order), {}
            is_changed = True
    if is_changed:
        module.recompile()
    for region, arguments in _private.plain_checkpoint_regions(module):
        inner = zip(region.graph.find_nodes(op="placeholder"), arguments, strict=True)
        _choose_in(region, writes, {**outer, **dict(inner)})


def _is_ordinary(given: Mapping[str, Any]) -> bool:
    """Four dimensions, none empty, no broadcast of the queries, and a mask with whole rows and columns."""
    examples = [_private.example_of(given[name]) for name in _PARAMETERS[:4] if given.get(name)]
    if not all(
        _private.is_plain_example(one) and not _private_sizes.depends_on_data(one) for one in examples
    ):
        return False
    query, key, value, *mask = (one.shape for one in examples)
    is_causal = given.get("is_causal", False)
    return (
        len(query) == len(key) == len(value) == 4
        and 0 not in (*query, *key, *value)
        and _agree(key[:3], value[:3])
        and _private_sizes.are_equal(key[0], query[0])
        and (
            _private_sizes.holds(query[1] % key[1] == 0)
            if given.get("enable_gqa") is True
            else key[1] == 1 or _private_sizes.are_equal(key[1], query[1])
        )
        and isinstance(is_causal, bool)
        and (not mask or (not is_causal and _agree(mask[0][-2:], [query[2], key[2]])))
    )


def _agree(sizes: Sequence[Any], others: Sequence[Any]) -> bool:
    return len(sizes) == len(others) and all(map(_private_sizes.are_equal, sizes, others))


def _before_repeats(key: fx.Node, value: fx.Node, writes: Writes) -> list[fx.Node] | None:
    compact = [one for node in (key, value) if (one := _before_repeat(node, writes))]
    heads = [_shape_of(one)[1] for one in compact]
    return compact if len(heads) == 2 and heads[0] == heads[1] else None


def _before_repeat(node: fx.Node, writes: Writes) -> fx.Node | None:
    """The [B, H, S, D] or [B, H, 1, S, D] each of whose heads this one has several times in a row."""
    name, source = _call_of(node, writes)
    if source is None:
        return None
    if name == "contiguous":
        return _before_repeat(source, writes)
    after, before = _shape_of(node), _shape_of(source)
    if name == "repeat_interleave":
        given = dict(zip(("repeats", "dim"), node.args[1:], strict=False)) | node.kwargs
        return source if isinstance(given.get("repeats"), int) and given.get("dim") in (1, -3) else None
    inner_name, inner = _call_of(source, writes)
    if name not in ("reshape", "flatten") or inner_name != "expand" or inner is None or len(before) != 5:
        return None
    batch, heads, repeats, *rest = before
    is_repeat = after == [batch, heads * repeats, *rest] and _shape_of(inner) == [batch, heads, 1, *rest]
    return inner if is_repeat else None


def _call_of(node: fx.Node, writes: Writes) -> tuple[str, fx.Node | None]:
    """The name of PyTorch's method or function, and its first operand if that may be read in its place."""
    is_pytorchs = node.op == "call_method" or getattr(node.target, "__module__", None) == "torch"
    source = node.args[0] if is_pytorchs and node.args else None
    if not isinstance(source, fx.Node):
        return "", None
    after, before = map(_private.example_of, (node, source))
    # Under no_grad the call also stops the gradient.
    is_same = writes.spare(after) and writes.spare(before) and after.requires_grad == before.requires_grad
    return getattr(node.target, "__name__", str(node.target)), source if is_same else None


def _shape_of(node: fx.Node) -> list[Any]:
    return sizes_of(_private.example_of(node))


def _traced_attention(
    given: Mapping[str, Any], compact: Sequence[Tensor] | None, structure: Structure | None, order: list[int]
) -> Tensor:
    """The result has its dimensions in that order in memory, as the script's own call had."""
    query, key, value, mask = map(given.get, _PARAMETERS[:4])
    if compact:
        key, value = (one.squeeze(2) if one.dim() == 5 else one for one in compact)
    assert query is not None and key is not None and value is not None
    if not all(map(_private.is_plain_tensor, (query, key, value))):
        return F.scaled_dot_product_attention(**given)
    device = query.device.type
    if torch.is_autocast_enabled(device) and query.dtype != torch.float64:
        query, key, value = (one.to(torch.get_autocast_dtype(device)) for one in (query, key, value))
    output = attend(Call(query, key, value, given.get("dropout_p", 0.0), given.get("scale")), mask, structure)
    return output if output.permute(order).is_contiguous() else copy_in_order(output, order)

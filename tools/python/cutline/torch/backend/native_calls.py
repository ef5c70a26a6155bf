"""Describes attention and grouped matmuls to the native step, which then runs them with no Python."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping
from typing import Any

import torch

from cutline import _core
from cutline.torch import _private, _private_dispatcher, _private_sizes, fx_nodes

from . import workspaces
from .external import ExternalCall, Operand
from .layouts import layout_of

_Kind = _core.ArgumentKind
_ON_CPU = "_scaled_dot_product_flash_attention_for_cpu"
_CALLED_DIRECTLY = ("_scaled_dot_product_flash_attention", "_scaled_dot_product_cudnn_attention")
# In the order of NativeCall::Attention's places.
_OWN_OPERANDS = ("grad_out", "query", "key", "value", "out", "logsumexp", "attn_mask")
# Below these the kernel's blocks are mostly idle, and above that they leave the cache.
_LEAST_QUERIES, _LEAST_KEYS, _MOST_WIDTH = 8, 8, 256

# Gives the description at a call's sizes, given what the call allocates.
Describe = Callable[[ExternalCall, Mapping[str, int], int], _core.NativeCall]


def describer(call: ExternalCall) -> Describe | None:
    """Nothing if the call needs Python. All that does not depend on sizes is done once, here."""
    node, name = call.node, fx_nodes.op_name(call.node)
    if not fx_nodes.is_builtin(node) or not (workspaces.is_attention(node) or name == "_grouped_mm"):
        return None
    op, overload, parameters, returned = _private_dispatcher.signature_of(node.target)
    given = _private.arguments_by_name(node.target, *call.arguments)
    # The memory-efficient kernel gives its seed on the CPU, where its backward must find it.
    keeps_seed = "efficient" in name and given.get("dropout_p") != 0
    converts = any(
        one.is_number or one.device or one.dtype not in (None, torch.uint64)
        for one in (*call.boundaries, *call.result_boundaries)
    )
    is_plain = all(map(_has_word, given.values())) and ({*returned} == {"Tensor"} or name in _CALLED_DIRECTLY)
    if (
        keeps_seed
        or converts
        or not is_plain
        or not (_private_dispatcher.REPORTS_ERRORS or name.startswith(_ON_CPU))
    ):
        return None
    fixed = [
        None if isinstance(value := given[one.name], torch.SymInt) else _argument(call, one, value)
        for one in parameters
    ]
    results = [int(path[0]) if path else 0 for path in call.paths.values()]

    def describe(sized: ExternalCall, symbols: Mapping[str, int], size: int) -> _core.NativeCall:
        arguments = [
            known or _argument(call, one, _private_sizes.hint(given[one.name], symbols))
            for known, one in zip(fixed, parameters, strict=True)
        ]
        strides = [one or [] for one in sized.strides]
        own = _own_attention(call, given, symbols) if name.startswith(_ON_CPU) else None
        return _core.NativeCall(op, overload, arguments, len(returned), results, strides, size, own)

    return describe


def _has_word(value: object) -> bool:
    items = value if isinstance(value, list | tuple) else [value]
    return isinstance(value, Operand | torch.SymInt | None) or all(
        isinstance(one, int | float) for one in items
    )


def _argument(
    call: ExternalCall, parameter: _private_dispatcher.Parameter, value: Any
) -> _core.NativeArgument:
    kind, words = _Kind.WORD, []
    if value is None:
        kind = _Kind.NONE if parameter.is_optional else _Kind.UNDEFINED_TENSOR
    elif isinstance(value, Operand):
        kind = _Kind.UNSIGNED_OPERAND if call.boundaries[value.position].dtype else _Kind.OPERAND
        words = [value.position]
    elif isinstance(value, list | tuple):
        kind, words = _Kind.LIST, [*map(int, value)]
    elif parameter.kind == "float":
        words = [*struct.unpack("Q", struct.pack("d", value))]
    else:
        words = [int(value) % 2**64]
    return _core.NativeArgument(kind, parameter.is_optional, words)


def _own_attention(
    call: ExternalCall, given: Mapping[str, Any], symbols: Mapping[str, int]
) -> _core.OwnAttention | None:
    examples = {name: call.examples[one.position] for name in _OWN_OPERANDS if (one := given.get(name))}
    query, key, value = (layout_of(examples[name], symbols).shape for name in _OWN_OPERANDS[1:4])
    is_suited = (
        all(one.dtype == torch.float32 for one in examples.values())
        and not given.get("dropout_p")
        and key == value
        and (query[0], query[3]) == (key[0], key[3])
        and 0 not in (*query, *key)
        and query[1] % key[1] == 0
        and query[2] >= _LEAST_QUERIES
        and key[2] >= _LEAST_KEYS
        and query[3] <= _MOST_WIDTH
    )
    if not is_suited:
        return None
    places = [given[name].position if name in examples else -1 for name in _OWN_OPERANDS]
    scale = query[3] ** -0.5 if given.get("scale") is None else given["scale"]
    return _core.OwnAttention(places, bool(given.get("is_causal")), scale)

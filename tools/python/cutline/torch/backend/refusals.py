"""Calls that trace, but that eager's kernel may refuse. Each is left to that kernel."""

from __future__ import annotations

import math

import torch
from torch import fx

from cutline.torch import _private, fx_nodes

# Numbers that a kernel converts to its own type. An operand of arithmetic is kept wide.
_CONVERTED = ("value", "fill_value", "min", "max", "min_val", "max_val", "alpha", "threshold")


def may_be_refused(node: fx.Node) -> bool:
    result = fx_nodes.value_of(node)
    if not _private.is_operator(node.target) or not isinstance(result, torch.Tensor):
        return _has_wrong_target_type(node)
    if any(_overflows(_private.argument_named(node, name), result.dtype) for name in _CONVERTED):
        return True
    match fx_nodes.op_family(node):
        case "relu":
            return result.dtype == torch.bool
        case "index_put":
            return bool(fx_nodes.value_of(_private.argument_named(node, "values")).dtype != result.dtype)
        case "smooth_l1_loss":
            beta = _private.argument_named(node, "beta")
            return isinstance(beta, int | float) and beta < 0
    return False


def _has_wrong_target_type(node: fx.Node) -> bool:
    if not fx_nodes.op_name(node).startswith(("nll_loss_forward", "nll_loss2d_forward")):
        return False
    return fx_nodes.value_of(_private.argument_named(node, "target")).dtype not in (torch.int64, torch.uint8)


def _overflows(number: object, dtype: torch.dtype) -> bool:
    if not isinstance(number, int | float) or dtype == torch.bool or dtype.is_complex:
        return False
    if dtype.is_floating_point:
        return math.isfinite(number) and abs(number) > torch.finfo(dtype).max
    return not torch.iinfo(dtype).min <= number <= torch.iinfo(dtype).max

"""Runs a graph's convolutions and pools with the channels innermost, as cuDNN's and oneDNN's kernels do.

They would otherwise transpose around each call. Each result is traced as a copy in eager's layout, which is
made only where it leaves the graph.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx

from cutline.torch import _private, _private_sizes

from .layouts import layout_of

_NAMES = """
    convolution convolution_backward max_pool2d_with_indices max_pool2d_with_indices_backward avg_pool2d
    avg_pool2d_backward _adaptive_avg_pool2d _adaptive_avg_pool2d_backward
"""


def suits(module: fx.GraphModule) -> bool:
    """Whether Dynamo's graph has several convolutions, all of which gain."""
    calls = [
        node
        for part in module.modules()
        if isinstance(part, fx.GraphModule)
        for target in (torch.conv2d, torch.conv_transpose2d)
        for node in part.graph.find_nodes(op="call_function", target=target)
    ]
    return len(calls) > 1 and all(_gains(_private.example_of(one)) for one in calls)


def _gains(result: Tensor) -> bool:
    if not _private.is_plain_example(result) or _private_sizes.depends_on_data(result):
        return False
    if result.is_cpu:
        return result.dtype == torch.float32 and bool(torch.backends.mkldnn.enabled)
    cudnn: Any = torch.backends.cudnn
    is_tf32 = result.dtype == torch.float32 and cudnn.conv.fp32_precision == "tf32"
    return result.is_cuda and cudnn.enabled and (result.itemsize == 2 or is_tf32)


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    ops = [getattr(torch.ops.aten, name).default for name in _NAMES.split()]
    return {op: functools.partial(_turned, op) for op in ops}


def has_channels_last(example: Tensor) -> bool:
    shape, strides, _ = layout_of(example)
    return len(shape) == 4 and shape[1] > 1 and strides[1] == 1 and shape[2] * shape[3] > 1


def _turned(op: Any, *args: Any, **kwargs: Any) -> Any:
    given = dict(_private.arguments_by_name(op, args, kwargs))
    images = [
        name for name, one in given.items() if isinstance(one, Tensor) and name not in ("weight", "bias")
    ]
    # These decide the layout of eager's results.
    deciding = [given[name] for name in ("input", "self", "weight") if name in given]
    if not all(map(_is_row_major_image, deciding)):
        return NotImplemented
    # A single channel or pixel has both layouts at once, which the kernel takes for eager's.
    if deciding[0].is_contiguous(memory_format=torch.channels_last):
        return NotImplemented
    given |= {name: given[name].contiguous(memory_format=torch.channels_last) for name in images}
    results = op(*given.values())
    return _private.tree_map(_row_major, results)


def _is_row_major_image(image: Tensor) -> bool:
    """The strides of dimensions of size 1 count too, since kernels read a layout from them."""
    shape, strides, _ = layout_of(image)
    return len(shape) == 4 and strides == [math.prod(shape[dim + 1 :]) for dim in range(4)]


def _row_major(result: Tensor | None) -> Tensor | None:
    return None if result is None else result.clone(memory_format=torch.contiguous_format)

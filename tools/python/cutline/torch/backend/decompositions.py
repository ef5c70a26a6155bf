"""Ops that Cutline lacks, and that PyTorch can write in ops which fuse. The rest run as PyTorch's kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from cutline import _core
from cutline.torch import _private

from . import eager_layouts, foreach

_NAMES = """
    _native_batch_norm_legit _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
    _batch_norm_no_update _batch_norm_with_update_functional batch_norm_backward cudnn_batch_norm
    cudnn_batch_norm_backward native_batch_norm native_batch_norm_backward
    _prelu_kernel _prelu_kernel_backward glu_backward hardshrink log_sigmoid_backward log_sigmoid_forward
    logit_backward softshrink
    binary_cross_entropy_backward huber_loss_backward smooth_l1_loss_backward soft_margin_loss
    soft_margin_loss_backward
    _weight_norm_interface heaviside logaddexp2 trace unfold_backward unsafe_split unsafe_split_with_sizes
"""


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    table = _private.decompositions_of(_NAMES.split())
    lacking = {op: rule for op, rule in table.items() if not _core.knows_op(str(op))}
    return eager_layouts.corrected(lacking) | foreach.decompositions()

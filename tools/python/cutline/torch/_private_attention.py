"""PyTorch's attention kernels under their private names. Operands are [batch, heads, length, width]."""

from __future__ import annotations

from typing import cast

import torch
from torch import Tensor

aten = torch.ops.aten


def causal_on_cpu(query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float | None) -> Tensor:
    kernel = aten._scaled_dot_product_flash_attention_for_cpu
    return cast(Tensor, kernel(query, key, value, 0.0, True, attn_mask=bias, scale=scale)[0])


def causal_cudnn(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, scale: float | None, bias: Tensor
) -> Tensor:
    kernel = aten._scaled_dot_product_cudnn_attention
    return cast(Tensor, kernel(query, key, value, bias, True, dropout, True, scale=scale)[0])


def flash_in_window(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, scale: float | None, window: int
) -> Tensor:
    length, operands = query.shape[2], [one.transpose(1, 2) for one in (query, key, value)]
    band = {"window_size_left": window - 1, "window_size_right": 0}
    results = aten._flash_attention_forward(
        *operands, None, None, length, length, dropout, False, False, scale=scale, **band
    )
    return cast(Tensor, results[0].transpose(1, 2))


def causal_efficient(
    query: Tensor, key: Tensor, value: Tensor, dropout: float, scale: float | None, bias: Tensor
) -> Tensor:
    kernel = aten._scaled_dot_product_efficient_attention
    return cast(Tensor, kernel(query, key, value, bias, True, dropout, True, scale=scale)[0])

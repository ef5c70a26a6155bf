"""PyTorch's attention kernels, by the structure that each can do without a mask."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends import cuda

from cutline.torch import _private_attention as kernels
from cutline.torch import _private_sizes

# The memory-efficient kernel wants a bias's rows to start at multiples of this.
_BIAS_ALIGNMENT = 16


class Call(NamedTuple):
    query: Tensor
    # With the query's heads, or one for each group of them.
    key: Tensor
    value: Tensor
    dropout: float
    scale: float | None

    @property
    def is_grouped(self) -> bool:
        return bool(self.key.shape[1] != self.query.shape[1])

    def repeated(self) -> Call:
        if not self.is_grouped:
            return self
        count = self.query.shape[1] // self.key.shape[1]
        key, value = (one.unsqueeze(2).expand(-1, -1, count, -1, -1).flatten(1, 2) for one in self[1:3])
        return self._replace(key=key, value=value)

    def for_card(self, mask: Tensor | None = None, is_causal: bool = False) -> cuda.SDPAParams:
        return cuda.SDPAParams(*self[:3], mask, self.dropout, is_causal, self.is_grouped)


def as_pytorch_chooses(call: Call, mask: Tensor | None, is_causal: bool) -> Tensor:
    """With grouped keys that no fused kernel takes, it would choose to make all the scores."""
    if (
        call.query.is_cuda
        and call.is_grouped
        and not cuda.can_use_flash_attention(call.for_card(mask, is_causal))
    ):
        call = call.repeated()
    return F.scaled_dot_product_attention(
        *call[:3], mask, call.dropout, is_causal, scale=call.scale, enable_gqa=call.is_grouped
    )


def causal(call: Call, window: int | None) -> Tensor | None:
    if not window:
        return as_pytorch_chooses(call, None, True)
    if call.query.is_cpu:
        return _window_on_cpu(call, window)
    # PyTorch pads other widths before it calls this kernel.
    is_suited = call.query.is_cuda and call.query.shape[3] % 8 == 0
    can_slide = is_suited and cuda.can_use_flash_attention(call.for_card(is_causal=True))
    return kernels.flash_in_window(*call, window) if can_slide else None


def causal_padded(call: Call, shown: Tensor) -> Tensor | None:
    return _padded_on_card(call, shown) if call.query.is_cuda else _padded_on_cpu(call, shown)


def _window_on_cpu(call: Call, window: int) -> Tensor | None:
    """With the keys reversed, each row of the mask is the last one shifted, so all are views of one line."""
    if not _fuses_on_cpu(call):
        return None
    length = call.query.shape[2]
    behind = torch.arange(1 - length, length, device=call.query.device)
    line = _bias_of((behind >= 0) & (behind < window), call.query)
    reversed_keys = call._replace(key=call.key.flip(2), value=call.value.flip(2))
    return as_pytorch_chooses(reversed_keys, line.as_strided((length, length), (1, 1)), False)


def _suits_cudnn(wanted: cuda.SDPAParams) -> bool:
    """It is the fastest from Hopper on. At some lengths a wholly masked row gives it NaN gradients."""
    is_fastest = torch.cuda.get_device_capability(wanted.query.device)[0] >= 9
    return (
        is_fastest
        and cuda.can_use_cudnn_attention(wanted)
        and _private_sizes.holds(wanted.query.shape[2] % 128 != 64)
    )


def _bias_of(shown: Tensor, like: Tensor, hidden: float = -math.inf) -> Tensor:
    return like.new_zeros(shown.shape).masked_fill(~shown, hidden)


def _fuses_on_cpu(call: Call) -> bool:
    is_allowed = call.query.is_cpu and cuda.flash_sdp_enabled()  # type: ignore[no-untyped-call]
    is_suited = not call.dropout and call.query.shape[3] == call.value.shape[3]
    return bool(is_allowed and is_suited) and all(one.stride(3) == 1 for one in call[:3])


def _padded_on_cpu(call: Call, shown: Tensor) -> Tensor | None:
    if not _fuses_on_cpu(call):
        return None
    return kernels.causal_on_cpu(*call[:3], _bias_of(shown, call.query), call.scale)


def _padded_on_card(call: Call, shown: Tensor) -> Tensor | None:
    # PyTorch pads other widths before it calls these kernels.
    if call.query.shape[3] % 8 != 0:
        return None
    if _suits_cudnn(call.for_card(shown)):
        # It gives NaN for a row of infinities. As in PyTorch's other kernels, such a row is to give zeros.
        bias = _bias_of(shown, call.query, torch.finfo(torch.float16).min)
        sees_nothing = (shown.cumsum(3) == 0).transpose(2, 3)
        return kernels.causal_cudnn(*call, bias).masked_fill(sees_nothing, 0)
    call = call.repeated()
    if not cuda.can_use_efficient_attention(call.for_card(is_causal=True)):
        return None
    return kernels.causal_efficient(*call, _whole_bias(shown, call))


def _whole_bias(shown: Tensor, call: Call) -> Tensor:
    """A view of one row for each batch."""
    keys = shown.shape[3]
    padded = F.pad(_bias_of(shown, call.query), (0, _BIAS_ALIGNMENT - keys % _BIAS_ALIGNMENT))
    return padded[..., :keys].expand(*call.query.shape[:3], keys)

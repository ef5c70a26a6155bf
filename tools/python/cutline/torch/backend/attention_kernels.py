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

from .masks import Structure

# The memory-efficient kernel wants a bias's rows to start at multiples of this.
_BIAS_ALIGNMENT = 16
# What a pair that is kept apart loses from its score, at which size f32 rounds scores to halves. Far more
# would overflow in a kernel that scales a score and its row's maximum with different roundings.
_PENALTY = 2.0**22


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


def attend(call: Call, mask: Tensor | None, structure: Structure | None) -> Tensor:
    """The mask is read only along a line, so a fused kernel never makes the rest."""
    if mask is None:
        return _as_pytorch_chooses(call, None, bool(structure and structure.is_causal))
    mask = mask[(None,) * (4 - mask.dim())]
    if structure is None:
        return _as_pytorch_chooses(call, mask, False)
    if not structure.is_causal:
        return _as_pytorch_chooses(call, mask[:, :, :1] if structure.hides_keys else None, False)
    if structure == Structure(is_causal=True):
        return _as_pytorch_chooses(call, None, True)
    if structure.has_documents:
        output = _in_documents(call, mask, structure.window)
    elif structure.window:
        output = _in_window(
            call, _allows(mask.diagonal(0, 2, 3)) if structure.hides_keys else None, structure.window
        )
    else:
        kernel = _padded_on_card if call.query.is_cuda else _padded_on_cpu
        output = kernel(call, _allows(mask.diagonal(0, 2, 3)).unsqueeze(2))
    return _as_pytorch_chooses(call, mask, False) if output is None else output


def _allows(elements: Tensor) -> Tensor:
    return elements if elements.dtype == torch.bool else elements == 0


def _causal(call: Call, window: int | None) -> Tensor | None:
    if not window:
        return _as_pytorch_chooses(call, None, True)
    # PyTorch pads other widths before it calls this kernel.
    is_suited = call.query.is_cuda and call.query.shape[3] % 8 == 0
    can_slide = is_suited and cuda.can_use_flash_attention(call.for_card(is_causal=True))
    return kernels.flash_in_window(*call, window) if can_slide else None


def _causal_apart(call: Call, window: int | None, of_queries: Tensor, of_keys: Tensor) -> Tensor | None:
    """No query sees a key with which it shares a flag. These are [batch, 1, length, a multiple of 8].

    They become more columns of the operands, which add exactly nothing to any other pair's score.
    """
    scale = int(call.query.shape[3]) ** -0.5 if call.scale is None else float(call.scale)
    is_representable = scale * torch.finfo(torch.float16).max ** 2 >= _PENALTY
    if not is_representable or of_keys.shape[1] != 1:
        return None
    size = (_PENALTY / scale) ** 0.5
    query, key = (
        torch.cat([one, (flags.to(one.dtype) * factor).expand(*one.shape[:3], -1)], 3)
        for one, flags, factor in ((call.query, of_queries, size), (call.key, of_keys, -size))
    )
    output = _causal(Call(query, key, F.pad(call.value, (0, of_keys.shape[3])), call.dropout, scale), window)
    return None if output is None else output[..., : call.value.shape[3]]


def _in_documents(call: Call, mask: Tensor, window: int | None) -> Tensor | None:
    """A later document's number has a bit that an earlier one's lacks."""
    places = torch.arange(mask.shape[2], device=mask.device)
    numbers = (~_allows(mask[:, :, places, (places - 1).clamp(min=0)])).cumsum(2).unsqueeze(3)
    bits = torch.arange(16 if _private_sizes.is_surely(mask.shape[2] <= 1 << 16) else 32, device=mask.device)
    is_set = (numbers >> bits) & 1 == 1
    return _causal_apart(call, window, is_set, ~is_set)


def _in_window(call: Call, shown: Tensor | None, window: int) -> Tensor | None:
    if shown is None:
        return _causal(call, window)
    is_first = torch.arange(8, device=shown.device) == 0
    output = _causal_apart(call, window, is_first, is_first & ~shown.unsqueeze(3))
    if output is None:
        return None
    so_far = shown.cumsum(2)
    sees_nothing = so_far == F.pad(so_far, (window, 0))[..., : shown.shape[2]]
    return output.masked_fill(sees_nothing.unsqueeze(3), 0)


def _as_pytorch_chooses(call: Call, mask: Tensor | None, is_causal: bool) -> Tensor:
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


def _suits_cudnn(wanted: cuda.SDPAParams) -> bool:
    """It is the fastest from Hopper on. At some lengths a wholly masked row gives it NaN gradients."""
    is_fastest = torch.cuda.get_device_capability(wanted.query.device)[0] >= 9
    return is_fastest and cuda.can_use_cudnn_attention(wanted) and bool(wanted.query.shape[2] % 128 != 64)


def _bias_of(shown: Tensor, like: Tensor, hidden: float = -math.inf) -> Tensor:
    return like.new_zeros(shown.shape).masked_fill(~shown, hidden)


def _padded_on_cpu(call: Call, shown: Tensor) -> Tensor | None:
    query, key, value = call[:3]
    is_allowed = query.is_cpu and cuda.flash_sdp_enabled()  # type: ignore[no-untyped-call]
    can_fuse = is_allowed and not call.dropout and query.shape[3] == value.shape[3]
    if not can_fuse or any(one.stride(3) != 1 for one in call[:3]):
        return None
    return kernels.causal_on_cpu(query, key, value, _bias_of(shown, query), call.scale)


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

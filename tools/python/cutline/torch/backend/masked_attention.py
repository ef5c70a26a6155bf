"""Attention under a proven mask, as calls that need no tensor of queries by keys."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from cutline.torch import _private_sizes

from .attention_kernels import Call, as_pytorch_chooses, causal, causal_padded
from .masks import Structure

# What a pair that is kept apart loses from its score, at which size f32 rounds scores to halves. Far more
# would overflow in a kernel that scales a score and its row's maximum with different roundings.
_PENALTY = 2.0**22
# Of queries. The kernels' tiles are this long.
_SHORTEST_BLOCK = 128
# Bands copy the queries and the output, and hold keys and values twice, as they do their gradients.
_COPIES_FOR_BANDS = 8


def attend(call: Call, mask: Tensor | None, structure: Structure | None) -> Tensor:
    """The mask is read only along a line, so a fused kernel never makes the rest."""
    if mask is None:
        return as_pytorch_chooses(call, None, bool(structure and structure.is_causal))
    mask = mask[(None,) * (4 - mask.dim())]
    if structure is None:
        return as_pytorch_chooses(call, mask, False)
    if not structure.is_causal:
        return as_pytorch_chooses(call, mask[:, :, :1] if structure.hides_keys else None, False)
    if structure == Structure(is_causal=True):
        return as_pytorch_chooses(call, None, True)
    if structure.has_documents:
        output = _in_documents(call, mask, structure)
    elif structure.window:
        output = _in_window(
            call, _allows(mask.diagonal(0, 2, 3)) if structure.hides_keys else None, structure.window
        )
    else:
        output = causal_padded(call, _allows(mask.diagonal(0, 2, 3)).unsqueeze(2))
    if output is None and structure.window:
        output = _in_bands(call, mask, structure.window)
    return as_pytorch_chooses(call, mask, False) if output is None else output


def _allows(elements: Tensor) -> Tensor:
    return elements if elements.dtype == torch.bool else elements == 0


def _in_window(call: Call, shown: Tensor | None, window: int) -> Tensor | None:
    if shown is None:
        return causal(call, window)
    output = _causal_apart(call, window, *_flags_that_hide(shown.unsqueeze(3)))
    if output is None:
        return None
    so_far = shown.cumsum(2)
    sees_nothing = so_far == F.pad(so_far, (window, 0))[..., : shown.shape[2]]
    return output.masked_fill(sees_nothing.unsqueeze(3), 0)


def _in_documents(call: Call, mask: Tensor, structure: Structure) -> Tensor | None:
    """A document starts at a query that does not see the last shown key before it.

    A later document's number has a bit that an earlier one's lacks.
    """
    places = torch.arange(mask.shape[2], device=mask.device).unsqueeze(1).expand(*mask.shape[:3], 1)
    shown = _allows(mask.gather(3, places))
    latest = _latest_shown(shown, places) if structure.hides_keys else places
    starts = ~_allows(mask.gather(3, latest.gather(2, (places - 1).clamp(min=0)))) & (places > 0)
    bits = torch.arange(16 if _private_sizes.is_surely(mask.shape[2] <= 1 << 16) else 32, device=mask.device)
    is_set = (starts.cumsum(2) >> bits) & 1 == 1
    if not structure.hides_keys:
        return _causal_apart(call, structure.window, is_set, ~is_set)
    of_queries, of_keys = _flags_that_hide(shown)
    output = _causal_apart(
        call, structure.window, torch.cat([is_set, of_queries], 3), torch.cat([~is_set, of_keys], 3)
    )
    return None if output is None else output.masked_fill(~_allows(mask.gather(3, latest)), 0)


def _latest_shown(shown: Tensor, places: Tensor) -> Tensor:
    """Up to each place, or 0. It is where the count of shown keys first reached its value there."""
    counts, length = shown.cumsum(2), shown.shape[2]
    first_places = counts.new_full((*shown.shape[:2], length + 1, 1), length)
    return first_places.scatter_reduce(2, counts, places, "amin").gather(2, counts)


def _flags_that_hide(shown: Tensor) -> tuple[Tensor, Tensor]:
    is_first = torch.arange(8, device=shown.device) == 0
    return is_first.expand(*shown.shape[:3], 8), is_first & ~shown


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
    output = causal(Call(query, key, F.pad(call.value, (0, of_keys.shape[3])), call.dropout, scale), window)
    return None if output is None else output[..., : call.value.shape[3]]


def _in_bands(call: Call, mask: Tensor, window: int) -> Tensor | None:
    """For any kernel: each block of queries is a batch of its own, with its keys and the block's before."""
    batch, heads, length, width = call.query.shape
    size = math.ceil(window / _SHORTEST_BLOCK) * _SHORTEST_BLOCK
    # A query's two blocks of the mask are held as flags and as a bias.
    for_each_query = batch * (4 * size * mask.shape[1] + _COPIES_FOR_BANDS * heads * width)
    takes_less_memory = for_each_query < mask.shape[0] * mask.shape[1] * length
    if not (_private_sizes.may_guard(takes_less_memory) and takes_less_memory):
        return None
    # The last block is never full, so one trace serves every length.
    count = length // size + 1

    def in_blocks(rows: Tensor) -> Tensor:
        """The first is empty."""
        return torch.unflatten(F.pad(rows, (0, 0, size, count * size - length)), 2, (count + 1, size))

    def as_batch(blocks: Tensor) -> Tensor:
        return blocks.expand(batch, -1, -1, -1, -1).transpose(1, 2).flatten(0, 1)

    starts = torch.arange(count, device=mask.device)[:, None, None] * size
    queries = starts + torch.arange(size, device=mask.device).unsqueeze(1)
    keys = starts + torch.arange(-size, size, device=mask.device)
    allowed = _allows(mask[:, :, queries.clamp(max=length - 1), keys.clamp(0, length - 1)])
    allowed = as_batch(allowed & (keys >= 0) & (keys < length))
    query, *others = map(in_blocks, call[:3])
    key, value = (as_batch(torch.cat([one[:, :, :-1], one[:, :, 1:]], 3)) for one in others)
    bands = call._replace(query=as_batch(query[:, :, 1:]), key=key, value=value)
    # Under cuDNN a row that is wholly masked may not give zeros.
    output = as_pytorch_chooses(bands, allowed, False).masked_fill(~allowed.any(3, keepdim=True), 0)
    return torch.unflatten(output, 0, (batch, count)).transpose(1, 2).flatten(2, 3)[:, :, :length]

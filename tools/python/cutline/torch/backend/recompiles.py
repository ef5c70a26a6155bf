"""Dynamo compiles a function eight times at most, and then runs it eagerly, where no budget holds.

Blocks that are compiled one by one share a function, and a key-value cache gives each a graph of its own.
"""

from __future__ import annotations

import torch

from cutline.torch import _private

# The limits that the user has not chosen: PyTorch's own, and those set here.
_unchosen = {_private.default_recompile_limit()}


def allow_one_more() -> None:
    """For the function being compiled. Dynamo's limit for all its variants together still holds."""
    frame, config = _private.current_frame(), torch.compiler.config
    if frame and config.recompile_limit in _unchosen and frame[1] + 1 >= config.recompile_limit:
        config.recompile_limit = frame[1] + 2
        _unchosen.add(config.recompile_limit)

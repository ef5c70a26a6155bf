"""The device that a graph of PyTorch's is planned for."""

import os

import torch

from cutline.graph import StrPath

_TF32 = "+tf32"


def _uses_tf32() -> bool:
    # Unlike `allow_tf32`, this can be read whichever of PyTorch's switches was set.
    return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


def device_option(tensors_on: torch.device, chosen: StrPath | None) -> str:
    """The user's choice, or else the card that holds the tensors, with PyTorch's choice of TF32."""
    name = os.fspath(chosen) if chosen else _name_of(tensors_on)
    return name.removesuffix(_TF32) + _TF32 if tensors_on.type == "cuda" and _uses_tf32() else name


def card_settings() -> object:
    """What else `device_option` makes a plan depend on, for the keys of caches."""
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0  # type: ignore[no-untyped-call]
    return _uses_tf32(), [torch.cuda.get_device_name(index) for index in range(count)]


def file_of(chosen: StrPath) -> str:
    return os.fspath(chosen).removesuffix(_TF32)


def is_present(device: torch.device) -> bool:
    """Fake tensors may name a card that this machine lacks."""
    is_nvidia = device.type == "cuda" and not torch.version.hip and torch.cuda.is_available()
    return device.type == "cpu" or (is_nvidia and (device.index or 0) < torch.cuda.device_count())


def _name_of(device: torch.device) -> str:
    if device.type == "cpu":
        return "cpu"
    return str(device) if is_present(device) else "h100"

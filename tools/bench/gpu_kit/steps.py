"""Small training steps in PyTorch, and how they are timed."""

import collections
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from memory_bound_steps import STEPS
from torch import Tensor

from .results import IS_REHEARSAL

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "softmax": lambda x: x.softmax(1),
    "cross_entropy": F.cross_entropy,
    "layer_norm": lambda x, w, b: F.layer_norm(x, w.shape, w, b),
    "rms_norm": lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
    "bias_gelu_dropout": lambda x, b: F.dropout(F.gelu(x + b), 0.1),
    "transpose": lambda x: x.t().contiguous(),
}


def linear_loss(x: Tensor, w: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(x, w), labels)


def arguments_of(name: str, rows: int, columns: int, dtype: torch.dtype, device: str) -> list[Tensor]:
    shapes = [(rows, columns), *[(columns,)] * len(STEPS[name].weights)]
    floats = [torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in shapes]
    return floats + ([torch.randint(columns, (rows,), device=device)] if STEPS[name].labelled else [])


def seconds_of(action: Callable[[], object]) -> float:
    """The median of five runs of ten calls, after a run that is not timed."""

    def mean_of(calls: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            action()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls

    mean_of(3)
    return statistics.median(mean_of(1 if IS_REHEARSAL else 10) for _ in range(5))


def kernels_of(action: Callable[[], object], calls: int = 5) -> list[tuple[str, float, float]]:
    """Each kernel's name, launches and microseconds in one call, slowest first."""
    # The simulator has no profiler.
    if IS_REHEARSAL:
        return []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for _ in range(calls):
            action()
        torch.cuda.synchronize()
    times = collections.defaultdict(list)
    for event in profile.events() or ():
        if event.device_type.name == "CUDA":
            times[event.name[:160]].append(event.device_time)
    found = [(name, len(each) / calls, round(sum(each) / calls, 1)) for name, each in times.items()]
    return sorted(found, key=lambda kernel: -kernel[2])


def step_of(function: Callable[..., Tensor], arguments: list[Tensor]) -> Callable[[], object]:
    leaves = [one for one in arguments if one.requires_grad]
    tangent = torch.rand_like(function(*arguments))
    # A transposed view of the tangent would otherwise pass for a gradient.
    return lambda: [one.contiguous() for one in torch.autograd.grad(function(*arguments), leaves, tangent)]


def copy_bytes_per_second() -> float:
    source = torch.rand(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / seconds_of(lambda: target.copy_(source))

"""Ways to compile a function with Cutline, and to compare and measure a step."""

from dataclasses import dataclass
from typing import Any

import pytest
import torch
from cutline.torch import Partitioner
from cutline.torch.backend import compile_graph
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._inductor.compile_fx import compile_fx
from torch._subclasses.fake_tensor import is_fake


def interpret(module, *_, **__):
    def run(args):
        # This empties the list, so that a saved tensor dies with its last reader.
        return torch.fx.Interpreter(module).boxed_run(args)

    run._boxed_call = True
    return run


def under_eager_kernels(fn, partitioner, **keywords):
    backend = aot_autograd(
        fw_compiler=interpret, partition_fn=partitioner, keep_inference_input_mutations=True
    )
    return torch.compile(fn, backend=backend, **keywords)


def under_inductor_passes(fn, partitioner, **keywords):
    """The graphs that Inductor would compile, run op by op, which spares the C++ compiler."""

    def backend(module, inputs):
        return compile_fx(module, inputs, interpret, config_patches={"custom_partitioner_fn": partitioner})

    return torch.compile(fn, backend=backend, **keywords)


def under_inductor(fn, partitioner, **keywords):
    return torch.compile(fn, options={"custom_partitioner_fn": partitioner}, **keywords)


def compile_through(entry, fn, **options):
    if entry == "backend":
        return torch.compile(fn, backend=compile_graph, options=options)
    return entry(fn, Partitioner(**options))


REAL_INDUCTOR = pytest.param(under_inductor, marks=pytest.mark.slow)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(*shape).to(dtype).requires_grad_()


def weight(rows, columns):
    return (torch.randn(rows, columns) / rows**0.5).requires_grad_()


class Gated(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gate, self.up = nn.Linear(width, 4 * width), nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x):
        h = nn.functional.rms_norm(x, x.shape[-1:])
        return x + self.down(nn.functional.silu(self.gate(h)) * self.up(h))


@dataclass
class Measured:
    # Outputs, then the inputs as forward left them, then gradients.
    values: list[Any]
    saved_bytes: int


def _inputs(fn, args):
    state = [*fn.parameters(), *fn.buffers()] if isinstance(fn, nn.Module) else []
    return [one for one in (*args, *state) if isinstance(one, torch.Tensor)]


def _gradients(outputs, inputs):
    outputs = [one for one in (outputs if isinstance(outputs, tuple) else [outputs]) if one.requires_grad]
    generator = torch.Generator().manual_seed(1)
    tangents = [torch.randn(one.shape, generator=generator).to(one.dtype) for one in outputs]
    return torch.autograd.grad(
        outputs, [one for one in inputs if one.requires_grad], tangents, allow_unused=True
    )


def run_step(fn, args):
    inputs, held = _inputs(fn, args), {}

    def pack(tensor):
        # Eager torch.cond traces its branches.
        if not is_fake(tensor):
            held[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        outputs = fn(*args)
    for one in inputs:
        held.pop(one.untyped_storage().data_ptr(), None)
    seen = [
        one.detach().clone() for one in (*(outputs if isinstance(outputs, tuple) else [outputs]), *inputs)
    ]
    return Measured([*seen, *_gradients(outputs, inputs)], sum(held.values()))


def profile_step(fn, args):
    """The allocator's peak and the number of matmuls, in a step after the first."""
    _gradients(fn(*args), _inputs(fn, args))
    with torch.profiler.profile(profile_memory=True) as profile:
        _gradients(fn(*args), _inputs(fn, args))
    live = peak = matmuls = 0
    for event in sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns()):
        live += event.nbytes() if event.name() == "[memory]" else 0
        peak, matmuls = max(peak, live), matmuls + (event.name() in ("aten::mm", "aten::addmm"))
    return peak, matmuls


def assert_matches_eager(build, compiler, tolerance=1e-4):
    """`build` makes a function and its arguments. Returns eager's step and the compiled one."""
    steps = []
    for wrap in (lambda fn: fn, compiler):
        torch.manual_seed(0)
        fn, args = build()
        steps.append(run_step(wrap(fn), args))
    for want, got in zip(steps[0].values, steps[1].values, strict=True):
        scale = 0 if want is None or not want.numel() else want.abs().max().item()
        # A gradient that is zero in theory, such as that of attention's key bias, holds only rounding noise.
        torch.testing.assert_close(got, want, rtol=0, atol=tolerance * max(scale, 0.01))
    return steps

"""Runs a function eagerly and through the back end, and measures both."""

import contextlib
import copy
import itertools
import os
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

RUN = Path(__file__).parents[2] / "build/gpusim/run"


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()
    torch.manual_seed(0)
    with warnings.catch_warnings():
        # A graph that silently ran as PyTorch's kernels would pass every comparison.
        warnings.filterwarnings("error", "Cutline leaves")
        yield


def leaf(*shape, dtype=torch.float32):
    return (torch.randn(shape) / shape[0] ** 0.25 if shape else torch.randn(())).to(dtype).requires_grad_()


def compiled(function, *, dynamic=None, fullgraph=True, **options):
    return torch.compile(function, backend="cutline", dynamic=dynamic, fullgraph=fullgraph, options=options)


def step(function, *args):
    """The outputs, the gradients, and the arguments as the step leaves them."""
    outputs = function(*args)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    everything = [*args, *(function.parameters() if isinstance(function, torch.nn.Module) else ())]
    leaves = [one for one in everything if torch.is_tensor(one) and one.requires_grad]
    roots = [one for one in outputs if torch.is_tensor(one) and one.requires_grad]
    generator = torch.Generator().manual_seed(1)
    tangents = [torch.randn(one.shape, generator=generator).to(one.dtype) for one in roots]
    return [*outputs, *(torch.autograd.grad(roots, leaves, tangents) if roots else ()), *args]


def assert_close(got, want, tolerance=1e-5):
    for ours, theirs in zip(got, want, strict=True):
        scale = (
            theirs.abs().max().item()
            if torch.is_tensor(theirs) and theirs.is_floating_point() and theirs.numel()
            else 1
        )
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance * scale)


def check(function, *args, tolerance=1e-5, **options):
    """Asserts that the back end matches eager, and gives its last plan."""
    plans = []
    want = step(copy.deepcopy(function), *copy.deepcopy(args))
    assert_close(step(compiled(function, on_plan=plans.append, **options), *args), want, tolerance)
    return plans[-1]


def saved_bytes(function, *args):
    """What autograd holds between the passes, arguments and parameters apart."""
    storages = {}

    def pack(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        outputs = function(*args)
    for one in [*args, *(function.parameters() if isinstance(function, torch.nn.Module) else ())]:
        storages.pop(one.untyped_storage().data_ptr(), None)
    del outputs
    return sum(storages.values())


@contextlib.contextmanager
def profiled():
    """Gives a dictionary that is then filled in from PyTorch's profiler."""
    figures = {}
    with torch.profiler.profile(
        profile_memory=True, activities=[torch.profiler.ProfilerActivity.CPU]
    ) as profile:
        yield figures
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    live = [0, *itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]")]
    figures["peak"], figures["left"] = max(live), live[-1]
    figures["matmuls"] = sum(event.name() in ("aten::mm", "aten::addmm", "aten::bmm") for event in events)


def output_of(*command, dry=False, **environment):
    """Of a Python process whose GPU is the simulator."""
    command = [RUN, *["--dry"] * dry, sys.executable, *command]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
    return done.stdout

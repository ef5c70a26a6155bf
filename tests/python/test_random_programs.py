"""Random programs against eager, with every tensor between guard pages."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from random_programs.generate import generate
from random_programs.judge import shrink

TESTS = Path(__file__).resolve().parents[1]

NARROW_ROWS = """
import torch
def function(x):
    return x.mT @ x.softmax(2)
x = torch.randn(2, 130, 33).bfloat16().requires_grad_()
torch.compile(function, backend="cutline", options={"saved_bytes": 0})(x).sum().backward()
for columns in (17, 25):
    def narrowed(x):
        casts = [x.to(dtype) for dtype in (torch.int8, torch.int16, torch.int32)]
        return [*casts, *(one.amax(1) for one in casts)]
    x = torch.randint(100, (3, columns))
    assert all(map(torch.equal, torch.compile(narrowed, backend="cutline", dynamic=False)(x), narrowed(x)))
"""

MASKED_TAIL = """
import torch
def function(x):
    steps = x.add_(x.sum(0, True)).repeat_interleave(2, 0).diff(dim=0)
    return torch.einsum("i,i->", steps, steps)
fast = torch.compile(function, backend="cutline", options={"peak_memory": "min"})
for _ in range(3):
    x = torch.randn(1026, requires_grad=True)
    got, want = (torch.autograd.grad(one(x.clone()[1:]), x) for one in (fast, function))
    torch.testing.assert_close(got, want, atol=1e-2, rtol=0)
"""


def run_guarded(*arguments):
    environment = os.environ | {
        "LD_PRELOAD": str(TESTS.parent / "build/libguard_pages.so"),
        "OMP_NUM_THREADS": "1",
    }
    return subprocess.run(
        [sys.executable, *arguments], cwd=TESTS, env=environment, capture_output=True, text=True
    )


@pytest.mark.parametrize("count", [20, pytest.param(2000, marks=pytest.mark.slow)])
def test_random_programs(count):
    workers = len(os.sched_getaffinity(0))
    done = run_guarded("-m", "random_programs", "0", str(count), f"--workers={workers}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(done.stdout.split(" hold")[0].split()[-1]) > 0.9 * count


@pytest.mark.parametrize("script", [NARROW_ROWS, MASKED_TAIL], ids=["store", "load"])
def test_a_rows_last_vector_stays_within_the_row(script):
    done = run_guarded("-c", script)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("offset", [10, 5000])
def test_guard_pages_see_a_write_past_a_tensor(offset):
    write = f"ctypes.memset(x.data_ptr() + {offset}, 0, 1)"
    script = f"import ctypes, torch; x = torch.empty(10, dtype=torch.uint8); {write}; del x"
    assert run_guarded("-c", script).returncode < 0


def test_a_failing_program_shrinks_to_its_cause():
    program = max(map(generate, range(5)), key=lambda one: len(one.body))
    cause = list(program.body)[len(program.body) // 2]
    assert list(shrink(program, lambda one: cause in one.body).body)[-1] == cause
    assert len(shrink(program, lambda one: cause in one.body).body) <= 3 < len(program.body)

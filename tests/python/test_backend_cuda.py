"""The back end under CUDA PyTorch. The simulator must be loaded before PyTorch, so each test is a process."""

import json
from pathlib import Path

import pytest
from backend_kit import output_of
from cutline.torch._private_dispatcher import REPORTS_ERRORS

HERE = Path(__file__).parent

JOB = """
import ctypes, sys, torch, transformers
counts = ctypes.CDLL(None).dry_card_counts
counts.restype = ctypes.c_char_p
torch.backends.cuda.enable_cudnn_sdp(False)
with torch.device("cuda"):
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=2)).train()
    tokens = torch.randint(50257, (16, 1024))
fast = torch.compile(model, backend="cutline", mode=sys.argv[1])
for _ in range(4):
    counts()
    with torch.autocast("cuda", torch.bfloat16):
        fast(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
    model.zero_grad()
print(counts().decode())
"""

MEMORY = """
import torch
free = torch.cuda.mem_get_info()[0]
assert free == 1000 << 20
held = [torch.empty(300 << 20, dtype=torch.uint8, device="cuda") for _ in range(3)]
assert torch.cuda.memory_snapshot()[0]["is_expandable"]
try:
    torch.empty(300 << 20, dtype=torch.uint8, device="cuda")
except torch.OutOfMemoryError:
    del held
    torch.cuda.empty_cache()
    print(torch.cuda.mem_get_info()[0] == free, torch.ones(2, device="cuda").tolist())
"""

# On one core, autograd's thread runs only when ours rests, and so is the last to hold the backward's context.
LAST_LINE_IS_BACKWARD = """
import contextvars, os, time, torch
class SlowToRelease:
    def __del__(self):
        time.sleep(2)
        print("released")
def yield_to_others(gradient):
    os.nice(19)
def backward(loss):
    contextvars.ContextVar("held").set(SlowToRelease())
    loss.backward()
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
x = torch.empty(8, device="cuda", requires_grad=True)
x.register_hook(yield_to_others)
contextvars.Context().run(backward, torch.compile(lambda x: x.sin().sum(), backend="cutline")(x))
"""

BACKWARD_NEVER_ENDS = """
import faulthandler, threading, torch
x, begun = torch.empty(8, device="cuda", requires_grad=True), threading.Event()
x.register_hook(lambda _: (begun.set(), threading.Event().wait()))
loss = torch.compile(lambda x: x.sin().sum(), backend="cutline")(x)
threading.Thread(target=loss.backward, daemon=True).start()
begun.wait()
faulthandler.dump_traceback_later(100, exit=True)
print("ending")
"""


def test_on_the_simulator():
    assert " passed" in output_of("-m", "pytest", "-p", "no:cacheprovider", HERE / "on_simulator.py")


@pytest.mark.skipif(not REPORTS_ERRORS, reason="this PyTorch's calls go through Python")
def test_calls_on_the_dry_card():
    assert " passed" in output_of(
        "-m", "pytest", "-p", "no:cacheprovider", HERE / "calls_on_dry_card.py", dry=True
    )


@pytest.mark.parametrize("mode", ["default", pytest.param("reduce-overhead", marks=pytest.mark.slow)])
def test_a_full_sized_step_never_waits(mode):
    counts = json.loads(output_of("-c", JOB, mode, dry=True))
    assert "waits" not in counts
    assert counts["matmuls" if mode == "default" else "graph_launches"] > 0


def test_a_program_may_end_with_backward():
    assert output_of("-c", LAST_LINE_IS_BACKWARD, dry=True) == "released\n"


@pytest.mark.slow
def test_a_daemon_threads_backward_does_not_hold_up_the_end():
    assert output_of("-c", BACKWARD_NEVER_ENDS, dry=True) == "ending\n"


@pytest.mark.parametrize("dry", [False, True])
def test_expandable_segments_take_and_return_the_cards_memory(dry):
    settings = {"DRY_CARD_MIB": "1000", "PYTORCH_ALLOC_CONF": "expandable_segments:True"}
    assert output_of("-c", MEMORY, dry=dry, **settings) == f"True {[0.0 if dry else 1.0] * 2}\n"

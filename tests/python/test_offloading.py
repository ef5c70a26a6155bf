"""Offloading under PyTorch. The simulator must be loaded before PyTorch, so each test is a process."""

import json
from pathlib import Path

import pytest
import torch
from backend_kit import compiled, fresh_compiler, output_of  # noqa: F401
from cutline import UserError
from cutline.torch import Partitioner
from cutline.torch.job import host
from cutline.torch.job.budget import Budget
from cutline.torch.job.meters import machine_memory

HERE = Path(__file__).parent
MIB = 1 << 20

JOB = """
import ctypes, json, sys, warnings, torch, transformers, cutline.torch
counts = ctypes.CDLL(None).dry_card_counts
counts.restype = ctypes.c_char_p
torch.backends.cuda.enable_cudnn_sdp(False)
how, layers, length, options = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), json.loads(sys.argv[4])
config = transformers.LlamaConfig(num_hidden_layers=layers, hidden_size=1024, intermediate_size=3072,
    num_attention_heads=16, num_key_value_heads=8, vocab_size=32000, use_cache=False)
with torch.device("cuda"):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).train()
    tokens = torch.randint(32000, (1, length))
if how == "prepare":
    run = cutline.torch.prepare(model, **options)
    # Eager code reads zeros from the dry card, and would take the batch for packed documents.
    transformers.masking_utils.find_packed_sequence_indices = lambda _: None
else:
    run = torch.compile(model, backend="cutline", options=options)
with warnings.catch_warnings(record=True) as caught:
    try:
        for _ in range(3):
            counts()
            run(input_ids=tokens, labels=tokens).loss.backward()
            model.zero_grad()
        result = json.loads(counts())
    except cutline.BudgetError as error:
        result = {"refusal": str(error)}
said = [str(one.message) for one in caught if "Cutline" in str(one.message)]
print(json.dumps(result | {"reserved": torch.cuda.max_memory_reserved(), "warnings": said}))
"""


ODD_STRIDES = """
import torch, torch.nn.functional as F
def attend(x, w):
    *parts, gate = (x @ w).split([768, 768, 768, 12], -1)
    q, k, v = (one.contiguous().unflatten(-1, (12, 64)).transpose(1, 2) for one in parts)
    return F.scaled_dot_product_attention(q, k, v, is_causal=True).sum() + gate.sum()
like = {"dtype": torch.bfloat16, "device": "cuda", "requires_grad": True}
x, w = torch.empty(1, 32768, 64, **like), torch.empty(64, 2316, **like)
plans = []
with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION):
    fast = torch.compile(attend, backend="cutline", options={"memory": "min", "on_plan": plans.append})
    fast(x, w).backward()
print(len(plans[-1].summary["in_pieces"]))
"""


def job(how, layers, length, pinned_mib=None, **options):
    limit = {} if pinned_mib is None else {"CUTLINE_GPUSIM_PINNED_MIB": str(pinned_mib)}
    return json.loads(
        output_of("-c", JOB, how, str(layers), str(length), json.dumps(options), dry=True, **limit)
    )


def test_on_the_simulator():
    assert " passed" in output_of(
        "-m", "pytest", "-p", "no:cacheprovider", HERE / "offloading_on_simulator.py"
    )


@pytest.mark.parametrize(("how", "layers", "mib"), [("whole", 6, 5632), ("prepare", 16, 10752)])
def test_a_long_context_fits_in_a_few_hidden_tensors(how, layers, mib):
    """Each takes 512 MiB. Under `prepare` the last norm is eager, and takes nine."""
    last = job(how, layers, 1 << 18, memory=mib * MIB, host_memory=mib * MIB)
    assert last["reserved"] <= mib * MIB
    assert 0 < last["bytes_to_host"] <= last["pinned_bytes"] <= mib * MIB
    assert not {"waits", "frees"} & last.keys()
    assert not last["warnings"]


def test_a_job_that_fits_pins_nothing():
    assert job("whole", 2, 1 << 18).get("pinned_bytes", 0) < MIB


def test_a_job_offloads_less_where_pinning_fails():
    last = job("whole", 4, 1 << 18, pinned_mib=1100, memory="8GiB", host_memory="16GiB")
    assert last["reserved"] <= 8192 * MIB
    assert 0 < last["bytes_to_host"] <= 1100 * MIB
    assert {*last["warnings"]} == {"Cutline will offload less, since it cannot pin more host memory."}


@pytest.mark.slow
def test_a_refusal_says_that_pinning_failed():
    last = job("prepare", 16, 1 << 18, pinned_mib=1, memory="10752MiB", host_memory="9GiB")
    assert "failed to pin" in last["refusal"]


def test_a_kernel_gets_aligned_pieces():
    assert output_of("-c", ODD_STRIDES, dry=True) == "2\n"


def test_the_default_pins_no_more_than_the_machine_has_free(monkeypatch):
    card = host.HostMemory(torch.device("cuda", 0))
    monkeypatch.setattr(host._core, "available_memory_bytes", lambda: 64 * MIB)
    with pytest.warns(UserWarning, match="will offload less"):
        assert not card.pin(60 * MIB, Budget())
    assert card.room(Budget()) <= 30 * MIB
    assert "only 64 MiB free" in card.explanation()


def test_local_ranks_share_half_of_the_machine(monkeypatch):
    card = host.HostMemory(torch.device("cuda", 0))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert card.limit_of(Budget()) == pytest.approx(machine_memory() / 8, abs=MIB)
    assert card.limit_of(Budget.parse(None, 0)) == 0
    assert host.HostMemory(torch.device("cpu")).limit_of(Budget.parse(None, "1GiB")) == 0


def test_bad_options():
    with pytest.raises(Exception, match="host_memory must be a size"):
        compiled(torch.sin, host_memory="min")(torch.ones(2))
    with pytest.raises(UserError, match="a partitioner cannot offload"):
        Partitioner(host_memory="1GiB")

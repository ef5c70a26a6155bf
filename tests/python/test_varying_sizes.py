"""One set of kernels serves a step at many sizes."""

import copy
import json
import os
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from backend_kit import assert_close, compiled, fresh_compiler, leaf, output_of, step  # noqa: F401
from job_kit import HERE, LanguageModel
from varying_steps import STEPS, compare


@pytest.mark.parametrize("name", STEPS)
def test_every_size_matches_eager(name):
    compare(name, "cpu", [(3, 37), (3, 48), (5, 2), (2, 301), (8, 64), (7, 17), (3, 4100)])


def test_every_size_matches_eager_on_the_simulator():
    assert output_of(HERE / "varying_steps.py").split() == [*STEPS]


def kernels_in(cache):
    return {one for one in Path(cache).rglob("*") if one.is_file()}


@pytest.mark.parametrize("options", [{}, {"memory": "min"}])
def test_a_new_length_compiles_nothing(options, tmp_path, monkeypatch):
    monkeypatch.setenv("CUTLINE_CACHE_DIR", os.fspath(tmp_path))
    # As wide as a length is long, and unlike any other test's, whose kernels the process would remember.
    model = LanguageModel(width=96, vocabulary=2000 + len(options))
    fast = compiled(copy.deepcopy(model), **options)
    for number, length in enumerate((70, 83, 101, 119, 67, 96, 112, 128, 77)):
        before, tokens = kernels_in(tmp_path), torch.randint(2000, (3, length))
        ours, theirs = (torch.autograd.grad(one(tokens)[0], [*one.parameters()]) for one in (fast, model))
        assert_close(ours, theirs, 1e-4)
        if number == 1:
            assert kernels_in(tmp_path) > before
        elif number > 4:
            assert kernels_in(tmp_path) == before, length


def test_a_changing_integer_compiles_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTLINE_CACHE_DIR", os.fspath(tmp_path))

    def function(x, count, rate):
        return (x[count : count + 5] * count + x[:5].cos() / (count + 2)).sum(1) * rate + torch.arange(
            5
        ) % count

    fast, x = compiled(function), leaf(80, 19)
    for number, count in enumerate((3, 4, 7, 16, 19, 64, 71)):
        before = kernels_in(tmp_path)
        assert_close(step(fast, x, count, 0.3 * count), step(function, x, count, 0.3 * count))
        assert number < 3 or kernels_in(tmp_path) == before, count


def test_a_sums_bits_depend_on_its_length_alone():
    def function(x, w):
        return F.layer_norm(x * w, x.shape[1:]).softmax(1).square().sum(1), x.mean(0)

    arguments = [(leaf(rows, columns), leaf(columns)) for rows, columns in ((70, 45), (300, 256), (9, 1001))]
    generic = compiled(function, dynamic=True)
    results = [step(generic, *one) for one in arguments]
    torch.compiler.reset()
    for one, result in zip(arguments, results, strict=True):
        assert all(map(torch.equal, result, step(compiled(function, dynamic=False), *one)))


def test_a_ragged_job_loads_no_module_for_its_longest_batch():
    """Nor does it warn when its blocks of many sizes fill the allocator's cache."""
    script = f"""
import ctypes, random, sys, torch, warnings
sys.path.insert(0, {os.fspath(HERE)!r})
from job_kit import LanguageModel
warnings.filterwarnings("error", "Cutline")
torch.backends.cuda.enable_cudnn_sdp(False)
counts = ctypes.CDLL(None).dry_card_counts
counts.restype = ctypes.c_char_p
model = LanguageModel(layers=1, width=1024, vocabulary=32000).cuda()
fast = torch.compile(model, backend="cutline")
for length in [*random.Random(0).sample(range(513, 1024), 12), 1024]:
    counts()
    tokens = torch.zeros(8, length, dtype=torch.int64, device="cuda")
    torch._dynamo.mark_dynamic(tokens, 1)
    with torch.autocast("cuda", torch.bfloat16):
        loss = fast(tokens)[0]
    loss.backward()
print(counts().decode())
"""
    counts = json.loads(output_of("-c", script, dry=True, DRY_CARD_MIB="7000"))
    assert counts["launches"] > 0
    assert counts.get("modules_loaded", 0) == 0

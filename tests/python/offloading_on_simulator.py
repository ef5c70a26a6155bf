"""Offloading under CUDA PyTorch on the simulator. test_offloading.py runs these under it."""

import copy
import ctypes
import functools
import json

import cutline.torch
import pytest
import torch
from backend_kit import compiled, fresh_compiler  # noqa: F401
from cutline import BudgetError, UserError, _core
from on_simulator import Transformer, batch_for, counts, train
from torch import nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

# So that plans differ only in what they keep, and sums keep their order.
SAME_SUMS = {"no_rewrite": True}


def assert_same_bits(got, want):
    for ours, theirs in zip(got, want, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


def pinned():
    read = ctypes.CDLL(None).dry_card_counts
    read.restype = ctypes.c_char_p
    return json.loads(read()).get("pinned_bytes", 0)


@pytest.fixture(autouse=True)
def empty_pool():
    _core.trim_pinned(0)


@pytest.mark.parametrize("on_side_stream", [False, True])
@pytest.mark.parametrize("budget", ["memory", "peak_memory"])
def test_training_gives_the_same_bits(budget, on_side_stream):
    model = Transformer()
    batches, results = [batch_for(model) for _ in range(3)], []
    for host in (0, "1MiB"):
        ours = copy.deepcopy(model).cuda()
        torch.cuda.synchronize()
        counts()
        with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
            results.append(
                train(ours, compiled(ours, host_memory=host, **{budget: "min"}, **SAME_SUMS), batches)
            )
        assert bool(_core.pinned_bytes()) == bool(host)
    assert_same_bits(*results)


def layers(x, weights):
    for weight in weights:
        x = (x @ weight).sin()
    return x


def leaves():
    return [(torch.randn(shape) / 4).cuda().requires_grad_() for shape in [(256, 16), *[(16, 16)] * 4]]


def gradients(outputs, given, **how):
    tangents = [torch.ones(one.shape).cuda() for one in outputs]
    return [one.cpu() for one in torch.autograd.grad(outputs, given, tangents, **how)]


def marked(policy):
    def choose(_, op, *__, **___):
        return policy if op is torch.ops.aten.mm.default else CheckpointPolicy.PREFER_RECOMPUTE

    contexts = functools.partial(create_selective_checkpoint_contexts, choose)
    return lambda x, *weights: checkpoint(layers, x, weights, use_reentrant=False, context_fn=contexts)


@pytest.mark.parametrize("policy", [CheckpointPolicy.MUST_CPU_OFFLOAD, CheckpointPolicy.PREFER_CPU_OFFLOAD])
def test_marks_are_obeyed_with_no_option(policy):
    given, plans = leaves(), []
    want = gradients([compiled(marked(CheckpointPolicy.MUST_SAVE))(*given)], given)
    before = torch.cuda.memory_allocated()
    output = compiled(marked(policy), on_plan=plans.append)(*given)
    assert len(plans[-1].offloaded) == 4
    assert torch.cuda.memory_allocated() - before == output.nbytes
    assert_same_bits(gradients([output], given), want)


def test_only_a_preference_yields_to_host_memory():
    given, plans = leaves(), []
    compiled(marked(CheckpointPolicy.PREFER_CPU_OFFLOAD), host_memory="40KiB", on_plan=plans.append)(*given)
    assert len(plans[-1].offloaded) == 2
    with pytest.raises(Exception, match="offload=must"):
        compiled(marked(CheckpointPolicy.MUST_CPU_OFFLOAD), host_memory=0)(*given)


def test_waiting_calls_share_the_limit_and_give_their_memory_back():
    given, limit = leaves(), 140 << 10
    run, before = compiled(marked(CheckpointPolicy.MUST_CPU_OFFLOAD), host_memory=limit), pinned()
    first, second = run(*given), run(*given)
    with pytest.raises(BudgetError, match="host_memory"):
        run(*given)
    want = gradients([first], given, retain_graph=True)
    del second
    third = run(*given)
    assert_same_bits(gradients([first], given), want)
    assert_same_bits(gradients([run(*given)], given), want)
    assert_same_bits(gradients([third], given), want)
    assert pinned() - before <= limit
    assert _core.unused_pinned_bytes(0) == _core.pinned_bytes()


def test_a_call_that_waits_long_keeps_no_other_room_from_reuse():
    given = leaves()
    run = compiled(marked(CheckpointPolicy.MUST_CPU_OFFLOAD), host_memory="140KiB")
    # One piece of pinned memory, which both calls then share.
    _core.reserve_pinned(0, 128 << 10, 1 << 20)
    kept = run(*given)
    results = [gradients([run(*given)], given) for _ in range(3)]
    assert_same_bits(gradients([kept], given), results[-1])
    assert _core.pinned_bytes() == 128 << 10


def test_preferences_of_several_graphs_yield_to_the_limit_that_one_states():
    step, given, results = marked(CheckpointPolicy.PREFER_CPU_OFFLOAD), leaves(), []
    first, second = compiled(step), compiled(lambda *all_given: step(*all_given), host_memory="100KiB")
    for _ in range(3):
        output = second(second(first(*given), *given[1:]), *given[1:])
        results.append(gradients([output], given))
    assert 0 < _core.pinned_bytes() <= 100 << 10
    assert_same_bits(results[0], results[-1])
    plans = []
    compiled(lambda *all_given: step(*all_given) + 1, on_plan=plans.append)(*given)
    assert len(plans[-1].offloaded) == 4


def test_a_backward_that_lacks_a_tangent():
    def two(step, x, *weights):
        return step(x, *weights[:2]), step(x, *weights[2:])

    given, results = leaves(), []
    for policy in (CheckpointPolicy.MUST_SAVE, CheckpointPolicy.MUST_CPU_OFFLOAD):
        _, second = compiled(functools.partial(two, marked(policy)))(*given)
        results.append(gradients([second], given[3:]))
    assert_same_bits(*results)


def test_blocks_let_their_inputs_go():
    class Trunk(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(
                nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.Tanh()) for _ in range(6)
            )

        def forward(self, x):
            for block in self.blocks:
                x = block(x)
            return x

    model, x, results, held = nn.Sequential(Trunk()), torch.randn(512, 16).cuda().requires_grad_(), [], []
    for host in (0, "1MiB"):
        ours = cutline.torch.prepare(copy.deepcopy(model).cuda(), memory="min", host_memory=host)
        for _ in range(2):
            before = torch.cuda.memory_allocated()
            output = ours(x)
            held.append(torch.cuda.memory_allocated() - before)
            results.append(gradients([output], [x, *ours.parameters()]))
            del output
    assert held[1] >= 6 * x.nbytes
    assert held[3] < 2 * x.nbytes
    torch.testing.assert_close(results[3], results[1])


def test_a_graph_that_offloads_is_not_captured():
    given = leaves()
    run = compiled(marked(CheckpointPolicy.MUST_CPU_OFFLOAD), **{"triton.cudagraphs": True})
    with pytest.warns(UserWarning, match="since it offloads"):
        gradients([run(*given)], given)
    with pytest.raises(UserError, match="cannot be captured"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        run(*given)

"""Scripts that use CUDA PyTorch on the simulator. test_backend_cuda.py runs them under it."""

import copy
import ctypes
import json

import pytest
import torch
import torch.nn.functional as F
from backend_kit import assert_close, compiled, fresh_compiler, leaf  # noqa: F401
from cutline import BudgetError, UserError
from torch import nn


def counts():
    read = ctypes.CDLL(None).dry_card_counts
    read.restype = ctypes.c_char_p
    return json.loads(read())


class Head(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 600)

    def forward(self, x, labels):
        return F.cross_entropy(self.linear(x), labels)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList([nn.LayerNorm(16), nn.LayerNorm(16)])
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)
        self.mlp = nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 16))

    def forward(self, x):
        q, k, v = self.qkv(self.norms[0](x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        weights = (q @ k.mT / 8**0.5).masked_fill(future, -torch.inf).softmax(-1)
        x = x + self.out((weights @ v).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.blocks, self.head = (
            nn.Embedding(600, 16),
            nn.Sequential(Block(), Block()),
            Head(),
        )

    def forward(self, tokens, labels):
        return self.head(self.blocks(self.embedding(tokens)).flatten(0, 1), labels)


def batch_for(model):
    data = torch.randn(64, 16) if isinstance(model, Head) else torch.randint(600, (4, 16))
    return data, torch.randint(600, (64,))


def train(model, run, batches):
    """The loss and the gradients of each step."""
    parameter = next(model.parameters())
    optimizer, found = torch.optim.SGD(model.parameters(), lr=0.1, foreach=False), []
    for batch in batches:
        optimizer.zero_grad()
        loss = run(*(one.to(parameter if one.is_floating_point() else parameter.device) for one in batch))
        loss.backward()
        optimizer.step()
        found += [one.detach().cpu().double() for one in (loss, *(p.grad for p in model.parameters()))]
    return found


@pytest.mark.parametrize(
    ("kind", "dtype", "options", "on_side_stream"),
    [
        *(
            (kind, torch.float32, options, on_side_stream)
            for kind in (Head, Transformer)
            for options in ({}, {"peak_memory": "min"})
            for on_side_stream in (False, True)
        ),
        (Head, torch.bfloat16, {"peak_memory": "min"}, False),
        (Transformer, torch.bfloat16, {}, False),
    ],
)
def test_training_matches_float64(kind, dtype, options, on_side_stream):
    model = kind().to(dtype)
    batches = [
        [one.to(dtype) if one.is_floating_point() else one for one in batch_for(model)] for _ in range(3)
    ]
    exact, eager = (
        train(twin, twin, batches) for twin in (copy.deepcopy(model).double(), copy.deepcopy(model))
    )
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        ours = train(model.cuda(), compiled(model, **options), batches)
    for got, usual, want in zip(ours, eager, exact, strict=True):
        room = 3 * max((usual - want).abs().max(), torch.finfo(dtype).eps * want.abs().max())
        assert (got - want).abs().max() <= room


def layers_of_dropout(x):
    return torch.stack([F.dropout(x, 0.5) for _ in range(8)])


def test_masks_differ_between_layers_steps_and_seeds():
    fast, x, masks = compiled(layers_of_dropout), torch.ones(4096, device="cuda"), []
    for seed in range(4):
        torch.manual_seed(seed)
        masks += [fast(x).cpu() for _ in range(8)]
    assert (torch.cat(masks).corrcoef() - torch.eye(256)).abs().max() < 5.5 / 4096**0.5
    torch.manual_seed(0)
    assert torch.equal(fast(x).cpu(), masks[0])


def dropped(x, w, rows):
    return F.dropout(x[rows] @ w, 0.5)


def dropped_arguments():
    return (
        torch.ones(4, 8, device="cuda"),
        torch.ones(8, 64, device="cuda", requires_grad=True),
        torch.arange(4).cuda(),
    )


def assert_fresh_masks(steps):
    """Each step is an output and the weight's gradient for the sum of it."""
    for output, gradient in steps:
        assert torch.equal(gradient, (output / 8).sum(0).expand(8, 64))
    assert len({tuple(output.flatten().tolist()) for output, _ in steps}) == len(steps)


def test_a_captured_step_draws_anew_at_each_replay():
    fast, (x, w, rows) = compiled(dropped), dropped_arguments()
    tangent, graph = torch.ones(4, 64, device="cuda"), torch.cuda.CUDAGraph()
    torch.autograd.grad(fast(x, w, rows), w, tangent)
    with torch.cuda.graph(graph):
        output = fast(x, w, rows)
        (gradient,) = torch.autograd.grad(output, w, tangent)
    assert_fresh_masks([(graph.replay(), output.detach().cpu(), gradient.cpu())[1:] for _ in range(4)])
    rows.fill_(9)
    graph.replay()
    with pytest.raises(Exception, match="index 9 is out of range"):
        fast(x, w, rows.zero_())


def test_reduce_overhead_replays_graphs():
    fast, (x, w, rows) = (
        torch.compile(dropped, backend="cutline", mode="reduce-overhead"),
        dropped_arguments(),
    )
    tangent, steps = torch.ones(4, 64, device="cuda"), []
    for _ in range(6):
        counts()
        output = fast(x, w, rows)
        (gradient,) = torch.autograd.grad(output, w, tangent)
        last = counts()
        steps.append((output.detach().cpu(), gradient.cpu()))
        del output, gradient
    assert_fresh_masks(steps)
    assert last["graph_launches"] == 2
    assert "matmuls" not in last
    assert "waits" not in last


@torch.library.custom_op("on_simulator::copied", mutates_args=())
def copied(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


@torch.library.custom_op("on_simulator::read", mutates_args=(), tags=[torch.Tag.cudagraph_unsafe])
def read_on_host(x: torch.Tensor) -> torch.Tensor:
    return x.cpu().to(x.device)


copied.register_fake(torch.empty_like)
read_on_host.register_fake(torch.empty_like)


def replayed(function):
    return torch.compile(function, backend="cutline", mode="reduce-overhead")


def test_reduce_overhead_gives_a_result_in_a_buffer_of_another_type():
    fast = replayed(lambda x: (copied(x) * 2).to(torch.int32))
    for step in range(4):
        output = fast(torch.full((64,), float(step)).cuda()).detach()
        assert output.tolist() == [2 * step] * 64


def test_reduce_overhead_leaves_an_op_that_cannot_be_replayed():
    fast = replayed(lambda x: read_on_host(x + 1) * 2)
    with pytest.warns(match="cannot be replayed"):
        outputs = [fast(torch.full((4,), float(step)).cuda()).tolist()[0] for step in range(4)]
    assert outputs == [2, 4, 6, 8]


def test_reduce_overhead_updates_an_input_that_is_off_its_boundary():
    fast, store = replayed(lambda total, x: total.add_(x) * 2), torch.zeros(9).cuda()
    for _ in range(4):
        fast(store[1:], torch.ones(8).cuda())
    assert store.tolist() == [0] + [4] * 8


def test_a_pinned_input_is_copied_without_a_wait():
    fast, x = compiled(lambda x, batch: x * batch.to("cuda", non_blocking=True)), torch.ones(8).cuda()
    batch = torch.arange(8.0).pin_memory()
    fast(x, batch)
    counts()
    output = fast(x, batch)
    assert "waits" not in counts()
    assert output.tolist() == batch.tolist()


def test_an_update_at_a_bad_index_leaves_the_other_rows():
    fast, cache = compiled(lambda cache, at, new: cache.index_copy_(0, at, new)), torch.zeros(4, 8).cuda()
    new = torch.ones(2, 8).cuda()
    fast(cache, torch.tensor([3, 4]).cuda(), new)
    with pytest.raises(UserError, match="index 4"):
        fast(cache, torch.tensor([1, 2]).cuda(), new)
    assert cache.cpu().sum(1).tolist() == [0, 0, 0, 8]


@pytest.mark.parametrize("rows", [4, 1000])
def test_a_long_update_at_a_bad_index_leaves_the_other_rows(rows):
    fast, totals = (
        compiled(lambda totals, at, new: totals.index_add_(0, at, new)),
        torch.zeros(rows, 8).cuda(),
    )
    at, new = torch.tensor([rows, 1, rows - 1] * 100).cuda(), torch.ones(300, 8).cuda()
    fast(totals, at, new)
    with pytest.raises(UserError, match=f"index {rows}"):
        fast(totals, at, new)
    assert totals.cpu()[:, 0].tolist() == [0, 100, *[0] * (rows - 3), 100]


def test_long_updates_of_a_large_table_at_changing_lengths():
    fast = compiled(lambda table, at, new: table.index_add_(0, at, new), dynamic=True)
    table, expected = torch.zeros(2000, 8).cuda(), torch.zeros(2000, 8)
    for length in (300, 333, 512, 700):
        at, new = torch.randint(150, (length,)) * 13, torch.randint(9, (length, 8)).float()
        fast(table, at.cuda(), new.cuda())
        assert torch.equal(table.cpu(), expected.index_add_(0, at, new))


def test_a_bad_index_is_reported_by_the_next_call_without_a_wait():
    fast, table = compiled(lambda table, rows: F.embedding(rows, table) * 2), torch.ones(5, 4, device="cuda")
    good, bad = torch.tensor([1, 2]).cuda(), torch.tensor([1, 5 * 10**9]).cuda()
    fast(table, good)
    counts()
    fast(table, bad)
    with pytest.raises(Exception, match="index 5000000000 is out of range for size 5 in node 'embedding'"):
        fast(table, good)
    output = fast(table, good)
    assert "waits" not in counts()
    assert torch.equal(output.cpu(), torch.full((2, 4), 2.0))


def test_cpu_scalars_and_changing_floats_need_no_wait():
    def function(x, scale, shift, calls):
        calls += 1
        return (x * scale.exp() + shift).tanh() * calls, scale * 2

    x = leaf(4, 8)
    fast, on_gpu, calls = compiled(function), x.detach().cuda().requires_grad_(), torch.zeros(())
    tangent = torch.ones(4, 8, device="cuda")
    for step in range(4):
        scale, shift = torch.tensor(step / 4), step / 8
        want, twice = function(x, scale, shift, calls.clone())
        counts()
        got = fast(on_gpu, scale, shift, calls)
        (gradient,) = torch.autograd.grad(got[0], on_gpu, tangent)
        assert "waits" not in counts()
        assert_close(
            [got[0].cpu(), got[1], gradient.cpu()], [want, twice, *torch.autograd.grad(want.sum(), x)]
        )
        assert calls == step + 1


def test_an_unused_output_and_an_update_in_place():
    def function(x, cache, at):
        cache.index_copy_(0, at, x.detach()[None])
        return x.square().sum(), x.sqrt().mean()

    x, cache = torch.tensor([0.0, 1, 4]).cuda().requires_grad_(), torch.zeros(3, 3, device="cuda")
    compiled(function)(x, cache, torch.tensor([1]).cuda())[0].backward()
    assert x.grad.tolist() == [0, 2, 8]
    assert cache.tolist() == [[0, 0, 0], [0, 1, 4], [0, 0, 0]]


def test_a_failed_allocation_gives_the_allocators_message():
    x = torch.ones(1 << 18, device="cuda")
    # Before 2.13 the C ABI logs the message, unless Python code lies between it and the allocator.
    message = "Tried to allocate 16" + "|standard error" * (torch.__version__ < "2.13")
    with pytest.raises(BudgetError, match="does not fit"):
        compiled(lambda x: x[:, None] + x)(x)
    # As if another process had taken the card, which no plan may depend on.
    driver, taken = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
    torch.cuda.empty_cache()
    assert (
        driver.cuMemAlloc_v2(ctypes.byref(taken), ctypes.c_size_t(torch.cuda.mem_get_info()[0] - (1 << 30)))
        == 0
    )
    try:
        with pytest.raises(BudgetError, match=message):
            compiled(lambda x: x[:, None] + x)(x[: 1 << 16].clone())
    finally:
        driver.cuMemFree_v2(taken)


def test_pytorchs_fill_copy_and_add_are_emulated():
    a, b = torch.randn(3, 5), torch.randn(5, 3)
    x, y = a.cuda(), b.cuda()
    pairs = [
        (x.add(y.T, alpha=2), a.add(b.T, alpha=2)),
        (x + x[0] + 1.5, a + a[0] + 1.5),
        (x.T.contiguous(), a.T),
        (x.bfloat16().float().half(), a.bfloat16().half()),
        (x.T.to(torch.float64, memory_format=torch.contiguous_format), a.T.double()),
        (x.long(), a.long()),
        (x.clone()[:, ::2].fill_(3), torch.full((3, 3), 3.0)),
        (x @ y, a @ b),
    ]
    assert_close([got.cpu() for got, _ in pairs], [want for _, want in pairs])


def test_any_other_kernel_or_call_is_an_error_that_names_it():
    with pytest.raises(RuntimeError, match="sin_kernel"):
        torch.ones(4, device="cuda").sin()
    with pytest.raises(RuntimeError, match="cudaProfilerStart"):
        torch.cuda.check_error(torch.cuda.cudart().cudaProfilerStart())


def test_accumulation_near_the_budget():
    model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8))
    ours, batches = copy.deepcopy(model).cuda(), torch.randn(6, 4, 8)
    run = compiled(lambda x: ours(x).square().sum(), memory="min")
    for count, batch in enumerate(batches):
        if count % 2 == 0:
            ours.zero_grad()
            model.zero_grad()
        run(batch.cuda().requires_grad_()).backward()
        model(batch).square().sum().backward()
        assert_close([one.grad.cpu() for one in ours.parameters()], [one.grad for one in model.parameters()])

"""What the cut must get right under the back end, as PyTorch's allocator and autograd see it."""

import functools

import pytest
import torch
import torch.nn.functional as F
from backend_kit import check, compiled, fresh_compiler, leaf, profiled, saved_bytes, step  # noqa: F401
from torch import nn
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts


def measure(function, *args):
    step(function, *args)
    with profiled() as figures:
        step(function, *args)
    return figures


class Stack(nn.Module):
    def __init__(self, depth, run=lambda layer, x: layer(x)):
        super().__init__()
        self.run = run
        self.layers = nn.ModuleList(
            nn.Sequential(nn.Linear(8, 64), nn.SiLU(), nn.Linear(64, 8)) for _ in range(depth)
        )

    def forward(self, *streams):
        return sum(
            functools.reduce(lambda x, layer: x + self.run(layer, x), self.layers, x).mean() for x in streams
        )


def test_a_mask_that_is_not_saved_is_drawn_alike():
    ours, x = compiled(lambda x: F.dropout(x.exp(), 0.5), saved_bytes=0), leaf(32, 32)
    y = ours(x)
    assert 0.4 < y.ne(0).float().mean() < 0.6
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    assert saved_bytes(ours, x) == 0


def test_a_draw_by_pytorchs_kernel_is_never_repeated():
    def function(x):
        return checkpoint(lambda x: x.exp() * torch.poisson(torch.full_like(x, 3)), x, use_reentrant=False)

    x = leaf(64)
    y = compiled(function)(x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], y)


def test_a_recomputed_value_still_equals_its_rounded_maximum():
    check(lambda x: (x * 1.7 + 0.1).amax(1), leaf(16, 24, dtype=torch.bfloat16), tolerance=2e-2)


def test_smallest_peak_is_far_below_eagers():
    model, x = Stack(12), leaf(256, 8)
    assert measure(compiled(model, peak_memory="min"), x)["peak"] < 0.25 * measure(model, x)["peak"]


def test_a_mild_budget_repeats_no_matmul():
    layers = [layer for _ in range(3) for layer in (nn.LayerNorm(64), nn.Linear(64, 64))]
    model, x = nn.Sequential(*layers), leaf(64, 64)
    budget = saved_bytes(model, x) // 2
    ours = compiled(model, saved_bytes=budget)
    assert saved_bytes(ours, x) <= budget
    assert measure(ours, x)["matmuls"] == measure(model, x)["matmuls"]


def test_checkpointed_layers_used_twice_are_rebuilt_one_at_a_time():
    model, streams = (
        Stack(4, functools.partial(checkpoint, use_reentrant=False)),
        (leaf(256, 8), leaf(256, 8)),
    )
    assert measure(compiled(model), *streams)["peak"] <= 1.15 * measure(model, *streams)["peak"]


def test_a_policy_binds():
    def keep_products(context, op, *args, **kwargs):
        return (
            CheckpointPolicy.MUST_SAVE if op is torch.ops.aten.mm.default else CheckpointPolicy.MUST_RECOMPUTE
        )

    def function(x, w):
        contexts = functools.partial(create_selective_checkpoint_contexts, keep_products)
        return checkpoint(lambda: (x @ w).sin().sum(1).cos(), use_reentrant=False, context_fn=contexts)

    assert check(function, leaf(16, 4), leaf(4, 32)).saved_bytes == 16 * 32 * 4


def test_products_of_inputs_are_not_saved():
    arguments = leaf(32, 32), torch.randn(32, 32), torch.randn(32, 32)
    assert saved_bytes(compiled(lambda x, p, q: x * (p * q)), *arguments) == 0
    output = compiled(lambda x, p, q: x * (p * q))(*arguments)
    arguments[1].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        output.sum().backward()


def test_a_thin_slice_does_not_keep_its_base():
    def function(x, w):
        wide = x @ w
        return wide[:, :2].sin(), wide.sum(1)

    assert saved_bytes(compiled(function), leaf(64, 8), leaf(8, 256)) <= 64 * 2 * 4


def test_a_weight_that_the_user_rebuilds_is_not_saved():
    def coarse(w):
        return w.to(torch.float8_e4m3fn).float()

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(context, x, w):
            context.save_for_backward(x, w)
            return x @ coarse(w)

        @staticmethod
        def backward(context, gradient):
            x, w = context.saved_tensors
            return gradient @ coarse(w).T, x.T @ gradient

    assert saved_bytes(compiled(lambda x, w: Product.apply(x, w)), leaf(2, 64), leaf(64, 64)) == 0


def test_cross_entropy_with_every_option():
    def function(logits, target, weights):
        return F.cross_entropy(logits, target, weights, ignore_index=2, reduction="none", label_smoothing=0.1)

    check(function, leaf(12, 7), torch.arange(12) % 7, torch.rand(7))


def test_einsum_contracts_in_a_cheap_order():
    function = lambda a, b, c, d: torch.einsum("ab,cd,bc,bc->ad", a, b, c, d)  # noqa: E731
    assert check(function, *(leaf(24, 24) for _ in range(4))).peak_bytes < 24**3 * 4


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv3d(4, 8, 3, padding=1), (1, 4, 16, 32, 32)),
        (nn.Conv3d(4, 8, 3, padding=1).double(), (2, 4, 8, 32, 32)),
        (nn.Conv2d(3, 16, 3), (4, 3, 96, 96)),
        (nn.TransformerEncoderLayer(128, 4, 256, 0, batch_first=True), (4, 512, 128)),
    ],
    ids=["conv3d", "unfolded", "conv2d", "attention"],
)
def test_the_peak_covers_what_pytorchs_kernels_take(layer, shape):
    plans, x = [], leaf(*shape, dtype=next(layer.parameters()).dtype)
    run = compiled(lambda x: layer(x).tanh().sum(), on_plan=plans.append, peak_memory="min")
    torch.autograd.grad(run(x), [x, *layer.parameters()])
    with profiled() as figures:
        torch.autograd.grad(run(x), [x, *layer.parameters()])
    assert plans[0].peak_bytes / 2 < figures["peak"] <= plans[0].peak_bytes * 1.01


@pytest.mark.parametrize("tied", [False, True])
def test_an_embeddings_gradient_is_held_once(tied):
    table = leaf(20000, 128, dtype=torch.float32 if tied else torch.bfloat16)

    def loss(table, tokens):
        hidden = F.embedding(tokens, table, padding_idx=3).tanh()
        return (hidden[:4] @ table.T).square().mean() + hidden.sum() if tied else hidden.float().sum()

    tokens = torch.randint(40, (300,))
    assert check(loss, table, tokens, tolerance=1e-5 if tied else 2e-2).peak_bytes < 1.2 * table.nbytes

"""The partitioner on what real graphs have. Eager PyTorch gives the right values."""

import copy
import functools
import pickle

import cutline
import pytest
import torch
import torch.nn.functional as F
from cutline.torch import Partitioner
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts
from torch_kit import (
    REAL_INDUCTOR,
    Gated,
    assert_matches_eager,
    leaf,
    profile_step,
    run_step,
    under_eager_kernels,
    under_inductor_passes,
    weight,
)

calls = []


@torch.library.custom_op("cutline_test::noisy", mutates_args=())
def noisy(x: torch.Tensor) -> torch.Tensor:
    """Random, and not tagged as such."""
    return torch.rand_like(x)


noisy.register_fake(torch.empty_like)


@torch.library.custom_op("cutline_test::count_into", mutates_args=["counter"])
def count_into(x: torch.Tensor, counter: torch.Tensor) -> torch.Tensor:
    counter += 1
    return x * counter


count_into.register_fake(lambda x, counter: torch.empty_like(x))


@torch.library.custom_op("cutline_test::record", mutates_args=())
def record(x: torch.Tensor, word: str) -> None:
    calls.append(word)


record.register_fake(lambda x, word: None)
torch._higher_order_ops.effects._register_effectful_op(
    torch.ops.cutline_test.record.default, torch._higher_order_ops.effects._EffectType.ORDERED
)


class Recorded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        record(x, "%forward")
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        record(gradient, "backward")
        return gradient * 2


class ScalesInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(scale)
        return x.sin()

    @staticmethod
    def backward(ctx, gradient):
        (scale,) = ctx.saved_tensors
        result = gradient * scale
        scale.mul_(2)
        return result, None


def overwritten_state():
    def fn(x, state):
        y = torch.sin(x * (state + 1))
        with torch.no_grad():
            state.mul_(0.5).add_(x.mean(0))
        return y

    return fn, (leaf(32, 24), torch.rand(24))


def batch_norm():
    return nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)), (
        leaf(2, 3, 8, 8),
    )


def mutating_custom_op():
    return lambda x, counter: (x * count_into(x.detach(), counter)).sin(), (leaf(8), torch.ones(1))


def several_outputs():
    def fn(x, unused, w):
        h = (x @ w).tanh()
        return h, h[:2], h.argmax(1), x.detach() * torch.tensor([1.0, 2, 3, 4]), x

    return fn, (leaf(6, 4), leaf(3), weight(4, 4))


def gradient_without_tangent():
    class Constant(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.exp()

        @staticmethod
        def backward(ctx, _):
            return ctx.saved_tensors[0].exp()

    return lambda x: Constant.apply(x), (leaf(5),)


def foreign_types():
    return lambda x: torch.fft.rfft(x.sin()).abs() + torch.fft.rfft(x.double()).real.float(), (leaf(4, 8),)


def branches():
    def fn(x, w):
        return torch.cond(x.sum() > 0, lambda x: (x @ w).sin(), lambda x: x.cos(), (x.exp(),)).tanh()

    return fn, (leaf(4, 4), weight(4, 4))


def data_dependent():
    def fn(x, w):
        return (x[x[:, 0] > 0] @ w).sin().sum(0) * x.detach().abs().max().item()

    return fn, (leaf(16, 4), weight(4, 4))


def thin_slice():
    def fn(x, w):
        wide = x @ w
        return wide[:, :4].sin(), wide.sum(1)

    return fn, (leaf(16, 8), weight(8, 64))


def many_paths():
    def fn(x):
        a, b, c = x, x / 2, x / 4
        for _ in range(20):
            a, b, c = 0.4 * (a.sin() * b + c), a, b
        return a + b + c

    return fn, (leaf(4, 4),)


def weighted_cross_entropy():
    def fn(h, table, target, classes):
        logits = h @ table
        each = F.cross_entropy(logits, target, reduction="none", ignore_index=3)
        return each, F.cross_entropy(logits, target, classes, ignore_index=3, label_smoothing=0.1)

    return fn, (leaf(12, 6), weight(6, 7), torch.arange(12) % 7, torch.rand(7) + 0.5)


def contractions():
    def fn(a, b, w):
        return torch.einsum("pqk,pqk,kj->pj", a.expand(3, 4, 5), b.expand(3, 4, 5), w)

    return fn, (leaf(3, 1, 5), leaf(1, 4, 5), weight(5, 2))


def towers():
    def fn(x, *ws):
        return torch.cat([(part @ w).tanh() for part, w in zip(x.split(4, 1), ws, strict=True)], 1)

    return fn, (leaf(8, 12), *(weight(4, 4) for _ in range(3)))


def fp8_round_trip():
    return lambda x, w: x @ w.to(torch.float8_e4m3fn).float().detach() * w.sum(), (leaf(4, 8), weight(8, 8))


PROGRAMS = [
    overwritten_state,
    batch_norm,
    mutating_custom_op,
    several_outputs,
    gradient_without_tangent,
    foreign_types,
    branches,
    data_dependent,
    thin_slice,
    many_paths,
    weighted_cross_entropy,
    contractions,
    towers,
    fp8_round_trip,
]


@pytest.mark.parametrize("compiler", [under_eager_kernels, under_inductor_passes, REAL_INDUCTOR])
@pytest.mark.parametrize("build", PROGRAMS)
@torch._dynamo.config.patch(capture_scalar_outputs=True, capture_dynamic_output_shape_ops=True)
def test_matches_eager_at_the_smallest_peak(build, compiler):
    partitioner = Partitioner(peak_memory="min")
    assert_matches_eager(build, lambda fn: compiler(fn, partitioner, fullgraph=True))
    assert len(partitioner.plans) == 1


@pytest.mark.parametrize("options", [{}, {"model": "pytorch"}, {"saved_bytes": 24 * 4}])
def test_backward_sees_what_an_input_held_before_forward_overwrote_it(options):
    assert_matches_eager(overwritten_state, lambda fn: under_eager_kernels(fn, Partitioner(**options)))


def test_an_input_that_needs_a_gradient_may_be_overwritten():
    """AOTAutograd writes such an input itself, after the graph."""

    def fn(h):
        y = (h * 3).sin()
        h.add_(y)
        return y

    x, compiled = leaf(8), under_eager_kernels(fn, Partitioner(peak_memory="min"))
    want, got = run_step(lambda x: fn(x * 1), (x,)), run_step(lambda x: compiled(x * 1), (x,))
    torch.testing.assert_close(got.values, want.values)


@pytest.mark.parametrize("entry", ["partitioner", "backend"])
def test_backward_overwrites_an_input_once_and_last(entry):
    x, scale = leaf(8), torch.full((8,), 3.0)
    if entry == "backend":
        with pytest.warns(UserWarning, match="overwrites an input in backward"):
            y = torch.compile(ScalesInBackward.apply, backend="cutline", fullgraph=True)(x, scale)
    else:
        y = under_eager_kernels(ScalesInBackward.apply, Partitioner(saved_bytes=0), fullgraph=True)(x, scale)
    assert scale.eq(3).all()
    y.sum().backward()
    assert x.grad.eq(3).all() and scale.eq(6).all()


@pytest.mark.parametrize("draw", [torch.rand_like, noisy, lambda x: F.dropout(torch.ones_like(x))])
def test_a_draw_is_never_repeated(draw):
    def fn(x):
        return x.exp() * draw(x.detach())

    x = leaf(64)
    y = under_eager_kernels(fn, Partitioner(peak_memory="min"))(x)
    state = torch.get_rng_state()
    y.sum().backward()
    torch.testing.assert_close(x.grad, y)
    assert torch.equal(torch.get_rng_state(), state)
    torch.compiler.reset()
    with pytest.raises(Exception, match="no cut saves at most 0 bytes"):
        under_eager_kernels(fn, Partitioner(saved_bytes=0))(x)


def test_checkpointed_dropout_draws_what_eager_draws():
    def build():
        block = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5), nn.Tanh(), nn.Dropout(0.25))
        return lambda x: checkpoint(block, x, use_reentrant=False), (leaf(16, 8),)

    assert_matches_eager(build, lambda fn: under_eager_kernels(fn, Partitioner()))


def test_effects_run_once_in_their_own_pass():
    calls.clear()
    x = leaf(4)
    y = under_eager_kernels(
        lambda x: Recorded.apply(x.sin()).cos(), Partitioner(peak_memory="min"), fullgraph=True
    )(x)
    assert calls == ["%forward"]
    y.sum().backward()
    assert calls == ["%forward", "backward"]
    torch.testing.assert_close(x.grad, -(2 * x.sin()).sin() * 2 * x.cos())


@pytest.mark.parametrize("compiler", [under_eager_kernels, under_inductor_passes, REAL_INDUCTOR])
def test_one_plan_serves_every_size(compiler):
    model, partitioner = nn.Sequential(Gated(8), Gated(8), nn.Flatten(0, 1)), Partitioner(peak_memory="min")
    compiled = compiler(model, partitioner, dynamic=True)
    for x in leaf(3, 5, 8), leaf(4, 11, 8):
        torch.testing.assert_close(run_step(compiled, (x,)).values, run_step(model, (x,)).values)
    assert len(partitioner.plans) == 1 and partitioner.plans[0].recomputed


def test_tensor_subclasses():
    a, b = leaf(6, 6), leaf(6, 6)
    both = TwoTensor(a.detach(), b.detach()).requires_grad_()

    def fn(x):
        return (x @ x).sin().cos()

    under_eager_kernels(fn, Partitioner(saved_bytes=0))(both).sum().backward()
    (fn(a) + fn(b)).sum().backward()
    torch.testing.assert_close((both.grad.a, both.grad.b), (a.grad, b.grad))


def test_checkpoint_policies_bind():
    def policy(_, op, *args, **kwargs):
        return (
            CheckpointPolicy.MUST_SAVE if op is torch.ops.aten.mm.default else CheckpointPolicy.MUST_RECOMPUTE
        )

    # Later releases want to be told, since this test measures with hooks.
    hooks = {"respect_saved_tensors_hooks": False} if torch.__version__ >= "2.14" else {}

    def fn(x, u, v):
        contexts = functools.partial(create_selective_checkpoint_contexts, policy)
        return checkpoint(
            lambda x: (F.gelu(x @ u) @ v).tanh() * x, x, use_reentrant=False, context_fn=contexts, **hooks
        )

    def build():
        return fn, (leaf(32, 4), weight(4, 16), weight(16, 4))

    for options in {}, {"peak_memory": "min"}:
        torch.compiler.reset()
        _, got = assert_matches_eager(
            build, functools.partial(under_eager_kernels, partitioner=Partitioner(**options))
        )
        assert got.saved_bytes == 32 * (16 + 4) * 4


def test_a_chain_of_checkpoints_keeps_its_joints_and_eagers_peak():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(Gated(8) for _ in range(3))

        def forward(self, x):
            for block in (*self.blocks, *self.blocks):
                x = checkpoint(block, x, use_reentrant=False).view(-1, 8)
            return x

    model, args = Twice(), (leaf(256, 8),)
    compiled = under_eager_kernels(model, Partitioner())
    want, got = run_step(model, args), run_step(compiled, args)
    torch.testing.assert_close(got.values, want.values, rtol=1e-4, atol=1e-4)
    assert got.saved_bytes == 5 * args[0].nbytes
    assert profile_step(compiled, args)[0] <= 1.15 * profile_step(model, args)[0]


def test_a_budget_that_cheap_values_can_meet_repeats_no_matmul():
    def fn(x, *ws):
        for u, v in zip(ws[::2], ws[1::2], strict=True):
            x = x + F.rms_norm(x, (16,)) @ u @ v
        return x

    args = leaf(64, 16), *(weight(16, 16) for _ in range(8))
    want = run_step(fn, args)
    compiled = under_inductor_passes(fn, Partitioner(saved_bytes=int(0.7 * want.saved_bytes)))
    assert run_step(compiled, args).saved_bytes <= 0.7 * want.saved_bytes
    assert profile_step(compiled, args)[1] == profile_step(fn, args)[1]


def test_products_of_inputs_are_not_saved():
    def build():
        return lambda u, v, p, q: u * (p * q) - v * (q * q), (
            leaf(32, 32),
            leaf(32, 32),
            *torch.randn(2, 32, 32),
        )

    assert (
        assert_matches_eager(build, lambda fn: under_inductor_passes(fn, Partitioner()))[1].saved_bytes == 0
    )


def test_the_predicted_peak_holds_under_eager_kernels():
    model, args = nn.Sequential(*(Gated(16) for _ in range(6))), (leaf(512, 16),)
    partitioner = Partitioner(peak_memory="min")
    peak, _ = profile_step(under_eager_kernels(model, partitioner), args)
    tangent = args[0].nbytes
    assert peak - tangent <= 1.05 * partitioner.plans[0].peak_bytes
    assert peak < 0.4 * profile_step(model, args)[0]


def test_graph_breaks_warn_of_the_budget_and_number_the_reports(tmp_path):
    def fn(x):
        x = x.sin().exp()
        torch._dynamo.graph_break()
        return x.cos().exp()

    partitioner = Partitioner(peak_memory="1MiB", report=tmp_path / "cut.html")
    with pytest.warns(UserWarning, match="holds for each by itself"):
        assert_matches_eager(lambda: (fn, (leaf(8),)), lambda fn: under_eager_kernels(fn, partitioner))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.1.html", "cut.html"]


def test_equal_partitioners_share_a_compiled_graph():
    """Otherwise Dynamo gives up after eight blocks."""
    partitioners, x = [Partitioner(saved_bytes=0) for _ in range(10)], leaf(4, 8)
    for partitioner in partitioners:
        x = torch.compile(
            torch.nn.Linear(8, 8, bias=False), fullgraph=True, options={"custom_partitioner_fn": partitioner}
        )(x)
    assert sum(len(partitioner.plans) for partitioner in partitioners) == 1
    assert partitioners[0] != Partitioner(saved_bytes=1)
    assert Partitioner(saved_bytes=1, objective="flops") == Partitioner(objective="flops", saved_bytes=1)


def test_the_cache_key_of_a_budget_follows_symbolic_sizes():
    keys = []

    def note_key(module, _):
        keys.append(Partitioner(saved_bytes="1MiB").uuid())
        return module

    for rows in 4, 64, 4:
        torch.compiler.reset()
        torch.compile(lambda x: x.sin(), backend=note_key, dynamic=True)(leaf(rows))
    assert keys[0] == keys[2] != keys[1]


def test_the_cache_key_follows_the_options(tmp_path):
    device = tmp_path / "device.json"
    device.write_text("{}")
    keys = {Partitioner(**options).uuid() for options in ({}, {"saved_bytes": 0}, {"peak_memory": 0})}
    keys.add(Partitioner(device=device).uuid())
    device.write_text("{ }")
    keys.add(Partitioner(device=device).uuid())
    assert len(keys) == 5
    partitioner = Partitioner(saved_bytes=0, objective="flops")
    assert partitioner.uuid() == Partitioner(objective="flops", saved_bytes=0).uuid()
    assert partitioner.uuid() == pickle.loads(pickle.dumps(partitioner)).uuid()
    assert copy.deepcopy(partitioner).plans is partitioner.plans


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"peak": "1GiB"}, "no option 'peak'"),
        ({"peak_memory": "lots"}, "lots"),
        ({"rewrite": True}, "rewrite"),
    ],
)
def test_bad_options_are_refused_at_once(options, words):
    with pytest.raises(cutline.UserError, match=words):
        Partitioner(**options)

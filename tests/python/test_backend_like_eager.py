"""Ways in which a compiled step could differ from eager without a word."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from backend_kit import assert_close, check, compiled, fresh_compiler, leaf, profiled, step  # noqa: F401
from cutline.errors import UserError
from torch.utils.checkpoint import checkpoint

HALVES = [torch.bfloat16, torch.float16]


def like_eager(scenario, tolerance=1e-5, **options):
    """`scenario(wrap)` must give the same whether `wrap` compiles or does nothing."""
    results = []
    for wrap in (lambda function: function, lambda function: compiled(function, **options)):
        torch.manual_seed(3)
        results.append(scenario(wrap))
    assert_close(results[1], results[0], tolerance)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_a_step_sees_the_masks_that_forward_drew(reentrant, dynamic):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, dropout=0.5, batch_first=True)
    fast, x, found = compiled(layer, dynamic=dynamic), leaf(3, 5, 8), []
    for run in (fast, lambda x: checkpoint(fast, x, use_reentrant=reentrant)):
        torch.manual_seed(1)
        x.grad = None
        run(x)[..., 0].square().sum().backward()
        found.append(x.grad)
    assert_close(found[:1], found[1:])


@pytest.mark.parametrize("dtype", [*HALVES, torch.float32])
def test_samples_stay_in_their_support(dtype):
    def draw(x):
        narrow = x.clone().uniform_(1000, 1008), x.clone().uniform_(-2, -1)
        return *narrow, x.clone().exponential_(1e6), torch.randint_like(x, 2047, 2056)

    high, negative, tiny, whole = compiled(draw)(torch.empty(1 << 20, dtype=dtype))
    assert 1000 <= high.min() < high.max() < 1008
    assert -2 <= negative.min() < negative.max() < -1
    assert tiny.min() > 0
    assert 2047 <= whole.double().min() <= whole.double().max() < 2056


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("used", [(0,), (1,), (0, 2)])
def test_an_unused_output_adds_nothing(used, dynamic):
    def heads(x, a, b):
        hidden = x.relu()
        return (hidden @ a).tanh(), hidden @ b, hidden.square().sum(), hidden.sqrt().mean()

    def scenario(wrap):
        leaves = leaf(4, 6), leaf(6, 5), leaf(6, 3)
        outputs = wrap(heads)(*leaves)
        first = torch.autograd.grad(outputs[1].sum(), leaves, retain_graph=True, allow_unused=True)
        return [*first, *torch.autograd.grad(sum(outputs[i].sum() for i in used), leaves, allow_unused=True)]

    like_eager(scenario, dynamic=dynamic)


def test_an_unused_output_adds_nothing_where_pytorchs_kernels_run_the_graph():
    def function(x, w, other, mask):
        kept = x[mask] @ w
        return kept.tanh(), (kept * 0).sqrt() * other

    def scenario(wrap):
        leaves = leaf(9, 4), leaf(4, 3), leaf(3)
        return torch.autograd.grad(
            wrap(function)(*leaves, torch.rand(9) > 0.5)[0].sum(), leaves, allow_unused=True
        )

    with pytest.warns(match="Cutline leaves"):
        like_eager(scenario)


@pytest.mark.parametrize("budget", ["min", 10 << 20])
def test_returned_logits_get_no_tangent(budget):
    def function(h, w, labels):
        logits = h @ w.T
        return F.cross_entropy(logits, labels), logits

    plans, arguments = [], (leaf(512, 16), leaf(2048, 16), torch.randint(2048, (512,)))
    fast = compiled(function, peak_memory=budget, on_plan=plans.append)
    want = torch.autograd.grad(function(*arguments)[0], arguments[:2])
    with profiled() as figures:
        outputs = fast(*arguments)
        got = torch.autograd.grad(outputs[0], arguments[:2])
    assert_close(got, want)
    assert figures["peak"] <= plans[0].peak_bytes + 1024


@pytest.mark.parametrize("dtype", HALVES)
def test_backward_keeps_the_types_of_a_region_without_autocast(dtype):
    def island(x, w):
        with torch.autocast("cpu", enabled=False):
            return x @ w

    def scenario(wrap):
        x, w = leaf(16, 16), leaf(16, 16)
        with torch.autocast("cpu", dtype):
            y = wrap(island)(x, w)
        return torch.autograd.grad(y, (x, w), torch.randn(16, 16) * 65536)

    like_eager(scenario)


def test_forward_mode_is_refused():
    fast, forward_ad = compiled(torch.sin), torch.autograd.forward_ad
    fast(torch.zeros(2))
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
        fast(forward_ad.make_dual(torch.zeros(2), torch.ones(2)))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_second_derivative_where_no_input_is_saved(dynamic):
    def hessian(function):
        return [torch.autograd.functional.hessian(lambda x: function(x * 2, torch.eye(2)), torch.ones(2, 2))]

    function = lambda x, w: (x @ w).exp().sum()  # noqa: E731
    assert_close(hessian(compiled(function, dynamic=dynamic)), hessian(function))


@pytest.mark.parametrize("dynamic", [False, True])
def test_batched_tangents(dynamic):
    def scenario(wrap):
        function = wrap(lambda x: (x.sin() * x.sum(), x.exp()))
        return torch.autograd.functional.jacobian(function, torch.randn(5), vectorize=True)

    like_eager(scenario, dynamic=dynamic)


@pytest.mark.parametrize("order", [(0, 2, 3, 1), (0, 1, 3, 2), (3, 2, 1, 0)])
def test_results_are_laid_out_as_eagers(order):
    def function(x):
        plain = x.contiguous()
        elementwise = (
            torch.copysign(x, plain),
            x // 2,
            2**x,
            F.logsigmoid(x),
            torch.div(x, 2, rounding_mode="floor"),
            torch.xlogy(x, plain.abs()),
        )
        pads = (F.pad(x, (1, 1, 1, 1), mode) for mode in ("reflect", "replicate"))
        norms = F.group_norm(x, 2), F.batch_norm(x, None, None, training=True)
        return *elementwise, *pads, *norms, x.roll(1, 0), F.channel_shuffle(x, 2), F.pixel_shuffle(x, 2)

    x = torch.randn(2, 4, 3, 5).permute(order).contiguous().permute([order.index(dim) for dim in range(4)])
    got, want = compiled(function)(x), function(x)
    assert_close(got, want)
    assert [one.stride() for one in got] == [one.stride() for one in want]


@pytest.mark.parametrize("offset", [None, 0, 3])
def test_as_strided_follows_an_input_through_its_storage(offset):
    def function(x):
        return x.as_strided((3, 3), (2, 1), offset) * 2, x[:2].as_strided((5, 2), (6, 1)) * 2

    warnings.filterwarnings("ignore", "Cutline leaves")
    fast, store = compiled(function), torch.randn(99)
    for start in (0, 24, 7):
        x = store[start : start + 24].view(4, 6)
        assert_close(fast(x), function(x))


@pytest.mark.parametrize(
    "function",
    [
        lambda w, x: w * x.double(),
        lambda w, x: w * x.clone(),
        lambda w, x: w @ x.clone(),
        lambda w, x: w.masked_fill(x[:1] > 0, 0),
        lambda w, x: (w + x @ x.T).tanh() * 2,
        lambda w, x: (w + x[torch.arange(8).flip(0)]).sin(),
    ],
)
def test_an_input_that_eager_does_not_save_may_be_overwritten(function):
    def scenario(wrap):
        w, x = leaf(8, 8), torch.randn(8, 8)
        y = wrap(function)(w, x)
        x.zero_()
        return torch.autograd.grad(y.sum(), w)

    like_eager(scenario)


def test_an_output_that_eager_does_not_save_may_be_overwritten():
    def function(x, w):
        hidden = x @ w
        return hidden, (hidden + 1).sin()

    def scenario(wrap):
        leaves = leaf(8, 8), leaf(8, 8)
        hidden, wave = wrap(function)(*leaves)
        hidden /= 4
        return torch.autograd.grad(hidden.sum() + wave.sum(), leaves)

    like_eager(scenario)


UPDATES = {
    "rows": lambda cache, at, new: cache.index_copy_(0, at, new)[:8].sum(),
    "twice": lambda cache, at, new: cache.index_copy_(0, at, new).index_add_(0, at + 1, new)[0] * 2,
    "from itself": lambda cache, at, new: cache.index_put_((at,), cache[at.flip(0)] + new)[0] * 2,
    "slice": lambda cache, at, new: cache[3:5].copy_(new).sum(),
    "shifted": lambda cache, at, new: cache[3:5].copy_(cache[4:6] * new).sum(),
    "average": lambda cache, at, new: cache.mul_(0.9).add_(new[0])[0].sum(),
}


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("name", UPDATES)
def test_an_update_needs_no_copy_of_its_target(name, transposed):
    cache = torch.randn(64, 1024).T if transposed else torch.randn(1024, 64)
    arguments = cache, torch.tensor([1, 9]), torch.randn(2, 64)
    assert check(UPDATES[name], *arguments).peak_bytes < cache.nbytes // 8


def test_a_view_of_an_updated_target_may_be_returned():
    def function(cache, at, new):
        return cache.index_copy_(0, at, new)[:9]

    cache, others = torch.randn(1024, 64), (torch.tensor([1, 9]), torch.randn(2, 64))
    assert check(function, cache, *others).peak_bytes < cache.nbytes // 8
    # The view is traced with other strides than this target's, so here it takes a copy.
    check(function, torch.randn(64, 1024).T, *others)


@pytest.mark.parametrize("function", [lambda a, b: a.copy_(b * 2), lambda a, b: a.copy_(b.flip(0)) + b])
def test_an_updated_input_may_come_to_overlap_another(function):
    def scenario(wrap):
        fast, store = wrap(function), torch.arange(4160.0)
        fast(torch.zeros(4096), torch.ones(4096))
        return [fast(store[64:], store[:-64]), store]

    with pytest.warns(match="overlaps another input"):
        like_eager(scenario)


def test_updated_inputs_may_lie_apart_in_one_storage():
    def scenario(wrap):
        fast, store = wrap(lambda a, b: a.add_(b * 2).sum()), torch.arange(128.0)
        fast(torch.zeros(64), torch.ones(64))
        return [fast(store[:64], store[64:]), store]

    like_eager(scenario)


def test_an_updated_input_may_repeat_an_element():
    def scenario(wrap):
        store = leaf(1).clone()
        return [wrap(lambda x: x[7:].mul_(2) + 1)(store.expand(8)), store]

    with pytest.warns(match="share memory"):
        like_eager(scenario)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.unfold(0, 2, 1),
        lambda x: x.unfold(1, 3, 2).transpose(0, 2)[1:],
        lambda x: x.expand(3, 5, 7),
        lambda x: x.as_strided((4, 4), (1, 1)),
    ],
)
def test_an_output_whose_elements_overlap_takes_any_tangent(view, dynamic):
    check(lambda x: view(x.sin()), leaf(5, 7), dynamic=dynamic)
    check(lambda x: (view(x.sin()), x.argmax()), leaf(5, 7), dynamic=dynamic)


def test_as_strided_follows_an_updated_input():
    def scenario(wrap):
        fast, store = wrap(lambda x: x.add_(1).as_strided((3,), (2,), 1) * 2), torch.arange(48.0)
        return [fast(torch.arange(24.0)), fast(store[24:]), store]

    with pytest.warns(match="as_strided"):
        like_eager(scenario)


@pytest.mark.parametrize("columns", [1, 2, 37])
@pytest.mark.parametrize(
    "update",
    [
        lambda cache, at, new: cache.index_copy_(0, at, new),
        lambda cache, at, new: cache.index_add_(0, at, new),
        lambda cache, at, new: cache.index_put_((at,), cache[at] + new),
        lambda cache, at, new: cache.scatter_(0, at[:, None].repeat(1, new.shape[1]), new),
    ],
)
def test_an_update_at_a_bad_index_leaves_the_other_rows(update, columns):
    cache = torch.zeros(4, columns)
    with pytest.raises(UserError, match="out of range"):
        compiled(update)(cache, torch.tensor([3, 4]), torch.ones(2, columns))
    assert cache[:3].count_nonzero() == 0


def test_updates_that_read_each_other_see_the_old_contents():
    def function(a, b, c):
        old = a.clone()
        a.copy_(b.T * 2)
        b.copy_(old + b.flip(0))
        c.add_(c.sum(0))
        return old @ c

    check(function, *torch.randn(3, 33, 33).clone().unbind())


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_an_optimizer_updates_in_place(kind):
    def scenario(wrap):
        weights = [leaf(128, 128) for _ in range(4)]
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        update = wrap(kind(weights, lr=0.1, weight_decay=0.1, foreach=True).step)
        update()
        update()
        with profiled() as figures:
            update()
        peaks.append(figures["peak"])
        return weights

    peaks = []
    like_eager(scenario, fullgraph=False)
    assert peaks[1] < 128 * 128


def test_saved_tensors_have_their_own_types():
    def function(x, u, v):
        return F.dropout(F.gelu(x @ u), 0.1).softmax(1) @ v

    seen = []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda one: seen.append(one) or one.detach(), lambda one: one
    ):
        compiled(function)(leaf(32, 8), leaf(8, 1025), leaf(1025, 8))
    large = [one for one in seen if one.numel() > 10_000]
    assert large
    assert all(
        one.dtype == torch.float32 and one.shape == (32, 1025) and one.isfinite().all() for one in large
    )


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.long() // (x * 0).long(), "divided by zero"),
        (lambda x: x.int() % (x * 0).int(), "divided by zero"),
        (lambda x: x.long().fmod(0), "divided by zero"),
        (lambda x: torch.div(x.long(), x.long() - 1, rounding_mode="trunc"), "divided by zero"),
        (torch.bernoulli, "probability"),
        (lambda x: torch.bernoulli(x * torch.nan), "probability"),
        (lambda x: F.binary_cross_entropy(x, x * 0), "outside"),
        (lambda x: F.binary_cross_entropy(x * 0, x), "outside"),
        (lambda x: torch.normal(x, -x), "negative"),
    ],
)
def test_what_eager_refuses_is_refused(function, cause):
    x = torch.full((4,), 1.5)
    with pytest.raises(RuntimeError):
        function(x)
    with pytest.raises(UserError, match=cause):
        compiled(function)(x)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x.half().masked_fill(x > 0, -1e9), "overflow"),
        (lambda x: torch.full_like(x, 300, dtype=torch.int8), "overflow"),
        (lambda x: F.pad(x.half(), (1, 1), value=1e9), "overflow"),
        (lambda x: (x > 0).relu(), "Boolean"),
        (lambda x: x.index_put((x.long(),), x.half()), "dtypes match"),
        (lambda x: F.smooth_l1_loss(x, x * 2, beta=-1.0), "negative"),
        (lambda x: F.nll_loss(x[None], x[:1].int()), "Long"),
    ],
)
def test_an_argument_that_eagers_kernel_refuses_is_refused(function, cause):
    for one in function, compiled(function):
        with pytest.raises(RuntimeError, match=cause):
            one(torch.full((4,), 1.5))


def test_a_hook_meets_no_empty_float():
    def scenario(wrap):
        def pack(tensor):
            return tensor.clone(), tensor.abs().max() if tensor.is_floating_point() else None

        x, u = leaf(8, 8), leaf(8, 8)
        with torch.autograd.graph.saved_tensors_hooks(pack, lambda packed: packed[0]):
            y, _ = wrap(lambda x, u: ((x @ u).tanh() @ u, x.argmax()))(x, u)
        return torch.autograd.grad(y.sum(), (x, u))

    like_eager(scenario, dynamic=True)


def test_a_norm_of_each_tensor_takes_a_type():
    check(lambda x: torch._foreach_norm([x], 2, dtype=torch.float32)[0], torch.randn(40).bfloat16())


def test_a_tangent_that_has_a_tangent_is_refused():
    x, forward_ad = leaf(5), torch.autograd.forward_ad
    y = compiled(lambda x: x.sin())(x)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match="forward-mode"):
        torch.autograd.grad(y, x, forward_ad.make_dual(torch.ones(5), torch.ones(5)))


def test_a_second_derivative_where_pytorchs_kernels_run_the_graph():
    function = lambda x: (x.as_strided((2,), (1,), 0) * 2).exp().sum()  # noqa: E731
    with torch._functorch.config.patch(donated_buffer=False), pytest.warns(match="Cutline leaves"):
        ours = torch.autograd.functional.hessian(compiled(function), torch.ones(2))
    assert_close([ours], [torch.autograd.functional.hessian(function, torch.ones(2))])


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_tangents_of_nested_maps():
    def scenario(wrap):
        x = leaf(4)
        outputs = wrap(lambda x: (x.sin(), x.cos()))(x)

        def gradient(a, b):
            return torch.autograd.grad(outputs, x, (a, b), retain_graph=True)[0]

        inner, outer = torch.randn(3, 4), torch.randn(3, 4)
        return [torch.vmap(lambda a: torch.vmap(lambda b: gradient(a, b))(inner))(outer)]

    like_eager(scenario)


class Decayed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, u):
        ctx.save_for_backward(u)
        return x * 2, u * 3

    @staticmethod
    def backward(ctx, a, b):
        return a * 2, b * 3 + 0.1 * ctx.saved_tensors[0]


@pytest.mark.parametrize("falls_back", [False, True])
def test_a_function_gets_zeros_for_its_unused_output(falls_back):
    def function(x, u):
        return Decayed.apply(x.as_strided((2,), (1,), 0) if falls_back else x, u)

    def scenario(wrap):
        leaves = leaf(4), leaf(4)
        return torch.autograd.grad(wrap(function)(*leaves)[0].sum(), leaves)

    warnings.filterwarnings("ignore", "Cutline leaves")
    like_eager(scenario)


def test_a_leaf_that_the_step_casts_may_be_overwritten():
    def scenario(wrap):
        x, b = leaf(8), leaf(8)
        y = wrap(lambda x, b: x * b.double())(x, b)
        with torch.no_grad():
            b.add_(1)
        return torch.autograd.grad(y.sum(), (x, b))

    like_eager(scenario)


@pytest.mark.parametrize("used", [0, 1, 2])
def test_a_gradient_that_reads_no_tangent_is_absent_with_its_output(used):
    def function(a, b, c):
        twice = a * 2
        return torch.cat([twice, b[:0], twice]), twice, c**0

    def scenario(wrap):
        leaves = leaf(2), leaf(2), leaf(2)
        return torch.autograd.grad(wrap(function)(*leaves)[used].sum(), leaves, allow_unused=True)

    like_eager(scenario)


def test_an_operand_that_eagers_einsum_copies_may_be_overwritten():
    def function(x, a):
        hidden = x * 2
        product = torch.einsum("...i,ij->j...", hidden.transpose(2, 0), a)
        return product.sum() + hidden.tanh_().sum()

    def scenario(wrap):
        leaves = leaf(7, 5, 4), leaf(7, 3)
        return torch.autograd.grad(wrap(function)(*leaves), leaves)

    like_eager(scenario)


@pytest.mark.parametrize("options", [{}, {"peak_memory": "min"}])
def test_shifted_windows(options):
    def function(x, w):
        shifted = torch.roll(x.tanh() @ w, (-3, 2), (1, 2))
        return torch.roll(shifted.softmax(-1), 5, 1).transpose(1, 2) * shifted[:, :1].transpose(1, 2)

    check(function, leaf(2, 7, 6, 24), leaf(24, 40), **options)

import copy
import functools
import weakref

import pytest
import torch
from backend_kit import assert_close, compiled, fresh_compiler, leaf  # noqa: F401
from torch import nn


def penalty(critic, images):
    images = images.detach().requires_grad_()
    scores = critic(images)
    (slopes,) = torch.autograd.grad(scores, images, torch.ones_like(scores), create_graph=True)
    return (slopes.flatten(1).norm(dim=1) - 1).square().mean()


def train_gan(generator, critic, wrap):
    modules = generator, critic
    optimizers = [torch.optim.SGD(one.parameters(), lr=0.02) for one in modules]
    generator, critic = map(wrap, modules)
    torch.manual_seed(1)
    losses = []
    for _ in range(3):
        real, noise, share = torch.randn(6, 1, 8, 8), torch.randn(6, 5), torch.rand(6, 1, 1, 1)
        fake = generator(noise).detach()
        loss = critic(fake).mean() - critic(real).mean() + 10 * penalty(critic, torch.lerp(real, fake, share))
        for optimizer, each in zip(
            optimizers[::-1],
            (lambda one=loss: one, lambda z=noise: -critic(generator(z)).mean()),
            strict=True,
        ):
            optimizer.zero_grad()
            losses.append(each())
            losses[-1].backward()
            optimizer.step()
    return [*losses, *(one for module in modules for one in module.state_dict().values())]


MIDDLES = {
    "layer norm": lambda: nn.LayerNorm([4, 4, 4]),
    "batch norm": lambda: nn.BatchNorm2d(4),
    "spectral norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Conv2d(4, 4, 1)),
    "dropout": lambda: nn.Dropout(0.3),
}


@pytest.mark.parametrize("middle", MIDDLES)
@pytest.mark.parametrize("memory", [None, "min"])
def test_a_gradient_penalty_trains_as_in_eager(middle, memory):
    generator = nn.Sequential(nn.Linear(5, 64), nn.Tanh(), nn.Unflatten(1, (1, 8, 8)))
    critic = nn.Sequential(
        nn.Conv2d(1, 4, 4, 2, 1), MIDDLES[middle](), nn.LeakyReLU(0.2), nn.Flatten(), nn.Linear(64, 1)
    )
    want = train_gan(*copy.deepcopy((generator, critic)), lambda one: one)
    got = train_gan(generator, critic, functools.partial(compiled, memory=memory))
    for ours, theirs in zip(got, want, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def broken(x, w):
    hidden = (x * 2).tanh() @ w
    torch._dynamo.graph_break()
    both = (hidden + 1).sin()
    return both[:, :2], both[:, 2:], x.t()


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_third_derivatives_through_breaks_and_views(dynamic, autocast):
    x, w = leaf(4, 6), leaf(6, 5)

    def derivatives(function):
        with torch.autocast("cpu", enabled=autocast):
            found = [sum(one.float().square().sum() for one in function(x + 1, w))]
        for _ in range(3):
            found += torch.autograd.grad(found[-1].square().sum(), (x, w), create_graph=True)
        return found

    ours = derivatives(compiled(broken, dynamic=dynamic, fullgraph=False))
    assert_close(ours, derivatives(broken), 0.1 if autocast else 1e-4)


def unforeseen(output, x):
    """As code does whose keywords cannot be read."""
    return torch.autograd.grad(output.sum(), x, None, True, True)[0]


def test_inputs_that_the_script_holds_need_no_foresight():
    x, w, function = leaf(4, 6), leaf(6, 5), lambda x, w: (x @ w).tanh()
    ours, theirs = (unforeseen(one(x, w), x).square().sum() for one in (compiled(function), function))
    assert_close(torch.autograd.grad(ours, (x, w)), torch.autograd.grad(theirs, (x, w)))


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    @staticmethod
    def backward(ctx, tangent):
        return 3 * ctx.saved_tensors[0] ** 2 * tangent


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, w: (x @ w).exp(), "is gone"),
        (lambda x, w: nn.functional.dropout(x.sin() * x), "random numbers"),
        (lambda x, w: Cube.apply(x), "custom autograd function"),
    ],
)
def test_what_cannot_be_run_again_is_refused_with_its_cause(function, cause):
    x, w = leaf(4, 6), torch.randn(6, 5)
    slope = unforeseen(compiled(function)(x * 2 if cause == "is gone" else x, w), x)
    with pytest.raises(RuntimeError, match=f"double backward.*{cause}"):
        (slope.sum() + x.sum()).backward()


@pytest.mark.filterwarnings("ignore:Using backward.. with create_graph")
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_gradient_that_is_added_to_another_keeps_its_graph(dynamic):
    def second(function):
        x, w = torch.ones(4, 6), torch.linspace(-1, 1, 30).view(6, 5).requires_grad_()
        for _ in range(3):
            function(x, w).backward()
        function(x, w).backward(create_graph=True, retain_graph=function is plain)
        return torch.autograd.grad(w.grad.sum(), w)

    plain = lambda x, w: (x @ w).sin().sum()  # noqa: E731
    assert_close(second(compiled(plain, dynamic=dynamic, memory="min")), second(plain))


def twice(x, w):
    hidden = (x @ w).tanh()
    same = hidden.float()
    kept = hidden[hidden[:, 0] > 0].sum()
    return (hidden * same.sin() * kept,)


def slices(x, w):
    product = torch.einsum("ij,jk->ki", x.sin(), w)
    stacked = nn.functional.linear(x.cos().expand(2, -1, -1), w)
    return product[:2], product[1:], stacked[..., :2], stacked[..., 2:]


def turns_gradients_on(x, w):
    scale = x.sin()
    with torch.enable_grad():
        return ((x @ w).tanh() * scale,)


def attends(x, w):
    heads = (x @ w)[None, None]
    return (nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True),)


@pytest.mark.parametrize("function", [twice, slices, turns_gradients_on, attends])
@pytest.mark.parametrize("dynamic", [False, True])
def test_second_derivatives_of(function, dynamic):
    x, w = leaf(6, 6), leaf(6, 6)

    def second(run):
        with torch.set_grad_enabled(function is not turns_gradients_on):
            outputs = run(x, w)
        slopes = torch.autograd.grad(sum(one.sin().sum() for one in outputs), (x, w), create_graph=True)
        return torch.autograd.grad(sum(one.square().sum() for one in slopes), (x, w))

    with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
        want = second(function)
    assert_close(second(compiled(function, dynamic=dynamic)), want, 1e-4)


def test_an_input_that_eager_does_not_save_may_be_overwritten():
    def second(function):
        x, shift = torch.linspace(0, 1, 5).requires_grad_(), torch.ones(5)
        output = function(x, shift)
        shift.data.fill_(7)
        (slope,) = torch.autograd.grad(output, x, create_graph=True)
        return torch.autograd.grad(slope.sum(), x)

    function = lambda x, shift: (x + shift).sin().sum()  # noqa: E731
    assert_close(second(compiled(function)), second(function))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_alike_twice_beside_a_penalty(reentrant):
    x, fast = torch.ones(1000, requires_grad=True), compiled(lambda x: nn.functional.dropout(x * x))
    output = torch.utils.checkpoint.checkpoint(fast, x, use_reentrant=reentrant)
    output.sum().backward(create_graph=False)
    assert torch.equal(x.grad, 2 * output)


def test_kept_inputs_make_no_cycle():
    w, fast = leaf(4, 4), compiled(lambda x, w: (x + w).sin())
    hidden = leaf(4, 4) * 2
    hidden += fast(hidden, w)
    torch.autograd.grad(leaf().sin(), w, create_graph=True, allow_unused=True)
    reference = weakref.ref(hidden)
    del hidden
    assert reference() is None

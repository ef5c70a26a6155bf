"""How a compiled step sits in autograd's graph, whether it is called directly or through AOTAutograd."""

import gc
import weakref

import pytest
import torch
from backend_kit import assert_close, compiled, fresh_compiler, leaf, step  # noqa: F401
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.testing._internal.two_tensor import TwoTensor


def layer(x, w):
    return (x @ w).tanh() * 2


def is_direct(output):
    return output.grad_fn.name() == "CutlineStepBackward"


@pytest.fixture(params=["direct", "wrapped"])
def run(request):
    def run(x, w):
        output = function(x, w)
        assert is_direct(output) == (request.param == "direct")
        return output

    function = compiled(layer, dynamic=request.param == "wrapped")
    return run


def changes_an_input(x, state):
    state.add_(1)
    return x.sin(), x.cos()


@pytest.mark.parametrize(
    ("function", "direct"),
    [
        (lambda x, state: (x.sin(), (x * state).view(-1)), True),
        (changes_an_input, False),
        (lambda x, state: (x.sin(), x.t()), False),
        (lambda x, state: (y := x.sin(), y[0]), False),
        (lambda x, state: (x.sin(), state.cos()), False),
        (lambda x, state: (x.sin(), x.sort().values), False),
    ],
)
def test_only_plain_steps_are_called_directly(function, direct):
    x = leaf(4, 4)
    got = step(compiled(function), x, torch.ones(4, 4))
    assert is_direct(got[0]) == direct
    assert_close(got, step(function, x, torch.ones(4, 4)))


def test_backward_stops_at_an_input_that_has_no_gradient():
    x, spent = leaf(4), leaf(4).exp()
    spent.sum().backward()
    compiled(lambda x, y: x * y.detach())(x, spent).sum().backward()
    assert_close([x.grad], [spent])


def test_an_unused_output_adds_nothing():
    x = leaf(4)
    compiled(lambda x: (x.sin(), x.exp()))(x)[0].sum().backward()
    assert_close([x.grad], [x.cos()])


@pytest.mark.parametrize(
    "loss",
    [
        pytest.param(lambda y: y.sum(), id="expanded"),
        pytest.param(lambda y: (y.t() * torch.arange(4.0)).contiguous().square().sum(), id="transposed"),
        pytest.param(lambda y: y.sgn().sum(), id="zero without storage"),
        pytest.param(lambda y: (torch.complex(y.detach(), y).conj() * 2j).real.sum(), id="negated lazily"),
    ],
)
def test_tangents_of_every_kind(run, loss):
    x, w = leaf(4, 6), leaf(6, 5)
    assert_close(*(torch.autograd.grad(loss(one(x, w)), (x, w)) for one in (run, layer)))


def test_dense_tangent_that_is_negated_lazily(run):
    x, w, tangent = leaf(4, 6), leaf(6, 5), torch._neg_view(torch.randn(4, 5))
    assert_close(*(torch.autograd.grad(one(x, w), (x, w), tangent) for one in (run, layer)))


def test_tangent_of_a_subclass_is_unwrapped_or_refused(run):
    x, w, tangent = leaf(4, 6), leaf(6, 5), torch.randn(4, 5)
    got = torch.autograd.grad(run(x, w), (x, w), AsyncCollectiveTensor(tangent))
    assert_close(got, torch.autograd.grad(layer(x, w), (x, w), tangent))
    with pytest.raises(RuntimeError, match="TwoTensor"):
        run(x, w).backward(TwoTensor(tangent, tangent.clone()))


def test_batched_tangents_give_each_examples_gradient(run, request):
    x, w, tangents = leaf(4, 6), leaf(6, 5), torch.randn(3, 4, 5)
    want = torch.stack([torch.autograd.grad(run(x, w), x, one)[0] for one in tangents])
    torch.testing.assert_close(torch.autograd.grad(run(x, w), x, tangents, is_grads_batched=True)[0], want)
    output = run(x, w)
    mapped = torch.vmap(lambda one: torch.autograd.grad(output, x, one)[0])
    if request.node.callspec.id == "direct":
        torch.testing.assert_close(mapped(tangents), want)
    else:
        with pytest.raises(RuntimeError, match="within vmap"):
            mapped(tangents)


def test_double_backward(run):
    x, w = leaf(4, 6), leaf(6, 5)

    def penalised(function):
        (gradient,) = torch.autograd.grad(function(x, w).sum(), x, create_graph=True)
        return [gradient, *torch.autograd.grad(gradient.square().sum() + x.sum(), (x, w))]

    assert_close(penalised(run), penalised(layer))


def test_a_second_backward_needs_the_graph_retained(run):
    x, w = leaf(4, 6), leaf(6, 5)
    loss = run(x, w).sum()
    assert_close(torch.autograd.grad(loss, x, retain_graph=True), torch.autograd.grad(loss, x))
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_a_step_that_is_dropped_keeps_nothing(run):
    w = leaf(6, 5)
    run(leaf(4, 6), w)
    gc.disable()
    try:
        x = leaf(4, 6)
        output = run(x, w)
        references = [weakref.ref(x), weakref.ref(output)]
        del x, output
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_backward_inside_a_compiled_function_is_not_traced(run):
    graphs = []
    x, w = leaf(4, 6), leaf(6, 5)
    loss = run(x, w).sum()
    torch.compile(lambda: loss.backward(), backend=lambda graph, _: graphs.append(graph) or graph)()
    assert not graphs
    assert_close([x.grad], torch.autograd.grad(layer(x, w).sum(), x))
